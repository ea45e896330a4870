"""Numbered errors, with one envelope for the kernel, the command line and the server."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import Any


class Problem(Enum):
    """What went wrong: a code that never changes, and its title."""

    USAGE = "NBD-0001", "Bad request or usage"
    NO_SUCH_RUN = "NBD-0002", "No such run"
    AMBIGUOUS_RUN = "NBD-0003", "Ambiguous run prefix"
    NOTEBOOK_CHANGED = "NBD-0010", "Notebook changed"
    FILES_CHANGED = "NBD-0011", "Input files or local modules changed"
    LIBRARIES_CHANGED = "NBD-0012", "Python or libraries changed"
    PARAMETERS_DIFFER = "NBD-0013", "Parameters differ or were redacted"
    MAY_REPEAT_WRITES = "NBD-0014", "May repeat writes"
    UNCONFIRMED_WRITE = "NBD-0015", "Write cannot be confirmed"
    ALREADY_COMPLETED = "NBD-0016", "Already completed"
    IN_USE = "NBD-0017", "In use"
    OLD_RUN_WITH_WRITES = "NBD-0018", "Old unfinished run with writes"
    BUDGET_PASSED = "NBD-0019", "Budget passed"
    DAMAGED = "NBD-0020", "Damaged journal"
    FORGED = "NBD-0021", "Fails authentication"
    ROLLED_BACK = "NBD-0022", "Rolled back"
    IMPOSSIBLE_SEQUENCE = "NBD-0023", "Impossible record sequence"
    KEY_MISSING = "NBD-0024", "Key missing"
    INSIDE_WORKSPACE = "NBD-0025", "State dir or journal inside the workspace"
    UNWRITABLE = "NBD-0026", "Journal cannot be written"
    NEWER_FORMAT = "NBD-0027", "Written by a newer format"
    NOT_ALLOWED = "NBD-0028", "Not allowed"
    COSTLY_STEP = "NBD-0029", "Costly step out of date"

    def __init__(self, code: str, title: str) -> None:
        self.code, self.title = code, title


class Refusal(BaseException):
    """The base of both kinds below; catch it where a request ends."""

    def __init__(self, problem: Problem, message: str, fields: Mapping[str, str] | None = None) -> None:
        super().__init__(problem, message, fields)
        self.problem, self.message, self.fields = problem, message, dict(fields or {})

    def __str__(self) -> str:
        return f"{self.problem.code} {self.problem.title}: {self.message}"

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback through our own code."""
        return [f"\x1b[31m{self.problem.code} {self.problem.title}:\x1b[0m {self.message}"]

    def envelope(self) -> dict[str, Any]:
        body = {"code": self.problem.code, "title": self.problem.title, "message": self.message}
        return {**body, "fields": self.fields} if self.fields else body


class DurableError(Refusal, Exception):
    """An error that the user's code may handle."""

    @classmethod
    def from_envelope(cls, envelope: Mapping[str, Any]) -> DurableError:
        """One that another process has raised."""
        problem = next(problem for problem in Problem if problem.code == envelope["code"])
        return cls(problem, envelope["message"], envelope.get("fields"))


class DurableStop(Refusal):
    """An error that `except Exception` must not swallow: going on could repeat a write or lose a record."""


def bad_input(field: str, message: str) -> DurableError:
    return DurableError(Problem.USAGE, message, {field: message})
