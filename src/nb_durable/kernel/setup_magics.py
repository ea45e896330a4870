"""Magics that configure the kernel. Their effect is in no variable, so a replay applies them again."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from IPython.utils.capture import capture_output

from nb_durable.kernel.overrides import Overrides

_SETUP = re.compile(
    "aimport|(un)?alias|alias_magic|auto(await|call|magic|reload)|colors|config|gui|(re|un)?load_ext|matplotlib|pdb"
    "|pprint|precision|xmode"
)


@contextmanager
def noting(shell: Any, used: list[list[str]]) -> Iterator[None]:
    def find(kind: str, name: str) -> Any:
        magic = original(kind, name)
        if kind != "line" or not _SETUP.fullmatch(name) or magic is None:
            return magic

        @functools.wraps(magic)
        def noted(line: str, **options: Any) -> Any:
            value = magic(line, **options)
            used.append([name, line])
            return value

        return noted

    overrides = Overrides()
    original = overrides.put(shell, "_find_with_lazy_load", find)
    try:
        yield
    finally:
        overrides.undo()


def apply(shell: Any, used: list[list[str]]) -> None:
    for name, line in used:
        with capture_output():  # what it printed is among the recorded outputs
            shell.run_line_magic(name, line)
