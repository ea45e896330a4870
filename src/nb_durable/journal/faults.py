"""The journal's refusals, each with the next thing to do."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from nb_durable.errors import DurableError, DurableStop, Problem

_START_AFRESH = "Put back a good copy of the run's folder, or start a fresh run with `%durable new` or `--new`."
_NEXT = {
    Problem.NEWER_FORMAT: "Upgrade nb_durable, or start a fresh run with `%durable new` or `--new`.",
    Problem.INSIDE_WORKSPACE: "Set NB_DURABLE_STATE_DIR to a folder outside the notebook's, with no symlink into it.",
}
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class NoRoom(Exception):
    """A blob was not stored, because it would have filled the disk. The journal is still usable."""

    def __init__(self, needed: int) -> None:
        super().__init__(needed)
        self.needed = needed

    def __str__(self) -> str:
        return f"the state dir needs room for {self.needed:,} bytes"


def refusal(problem: Problem, cause: str) -> DurableError:
    return DurableError(problem, f"{cause}. {_NEXT.get(problem, _START_AFRESH)}")


def unwritable(path: str, cause: object) -> DurableStop:
    return DurableStop(
        Problem.UNWRITABLE,
        f"{path}: {getattr(cause, 'strerror', None) or cause}. Make room or mend it there, "
        "or set NB_DURABLE_STATE_DIR to a folder that can be written, and run again.",
    )


def moved_on(where: str) -> DurableError:
    return DurableError(Problem.IN_USE, f"the run's owner rearranged {where} while it was being read. Try again.")


def is_inside(path: str, folder: str) -> bool:
    """By identity rather than by name, so symlinks, bind mounts and letter case hide nothing."""
    if not os.path.isdir(folder):
        return False
    path = os.path.realpath(path)
    while not (os.path.exists(path) and os.path.samefile(path, folder)):
        if path == (path := os.path.dirname(path)):
            return False
    return True


def symlinked(path: str, workspace: str) -> DurableError:
    if is_inside(path, workspace):
        return refusal(Problem.INSIDE_WORKSPACE, f"{path} is a symlink into the workspace")
    return refusal(Problem.DAMAGED, f"{path} is a symlink, and the journal follows none")


def unreadable(path: str, error: OSError, missing: Problem = Problem.DAMAGED) -> DurableError:
    if isinstance(error, FileNotFoundError):
        return refusal(missing, f"{path} is missing")
    return refusal(Problem.DAMAGED, f"{path} cannot be read: {error.strerror}")


@contextmanager
def reading(path: str, missing: Problem = Problem.DAMAGED) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unreadable(path, error, missing) from None


@contextmanager
def writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unwritable(path, error) from error
