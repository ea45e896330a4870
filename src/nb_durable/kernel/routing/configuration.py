"""What a step does to the shell itself. That is in no variable, so a replay must do it again."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from IPython.utils.capture import capture_output

from nb_durable.patching import Patcher

_SETUP = re.compile(
    "aimport|(un)?alias|alias_magic|auto(await|call|magic|reload)|colors|config|gui|(re|un)?load_ext|matplotlib|pdb"
    "|pprint|precision|xmode"
)


@contextmanager
def noting(shell: Any, used: list[list[str]], watch: Callable[[str], None]) -> Iterator[None]:
    """Add the set-up magics to `used`, and `watch` what `%store -r` reads from IPython's own folder."""

    def find(kind: str, name: str) -> Any:
        magic = original(kind, name)
        if kind != "line" or not (_SETUP.fullmatch(name) or name == "store") or magic is None:
            return magic

        @functools.wraps(magic)
        def noted(line: str, **options: Any) -> Any:
            value = magic(line, **options)
            if name != "store":
                used.append([name, line])
            elif line.split()[:1] == ["-r"]:
                for variable in line.split()[1:] or [""]:
                    watch(os.path.join(shell.profile_dir.location, "db", "autorestore", variable))
            return value

        return noted

    patcher = Patcher()
    original = patcher.put(shell, "_find_with_lazy_load", find)
    try:
        yield
    finally:
        patcher.undo()


def apply(shell: Any, used: list[list[str]]) -> None:
    for name, line in used:
        with capture_output():  # what it printed is among the recorded outputs
            shell.run_line_magic(name, line)


class Registries:
    """The shell's formatters by type, such as a figure's, and the magics that the notebook defines."""

    def __init__(self, shell: Any) -> None:
        self._formatters = {mime: each.type_printers for mime, each in shell.display_formatter.formatters.items()}
        self._tables: dict[str, dict[Any, Any]] = self._formatters | shell.magics_manager.magics
        self._before = {name: dict(table) for name, table in self._tables.items()}

    def changes(self) -> list[tuple[str, Any, Any]]:
        """The entries to set, or to remove (None). A type is given whole, in all its formats."""
        changed = [
            (name, key)
            for name, table in self._tables.items()
            if table != (before := self._before[name])
            for key in before | table
            if table.get(key) is not before.get(key) and self._was_set_by_step(name, key)
        ]
        kinds = dict.fromkeys(key for name, key in changed if name in self._formatters)
        entries = dict.fromkeys([*changed, *((mime, kind) for kind in kinds for mime in self._formatters)])
        return [(name, key, self._tables[name].get(key)) for name, key in entries]

    def _was_set_by_step(self, name: str, key: object) -> bool:
        """As opposed to what IPython, an extension or matplotlib's start enters by itself."""
        entry = self._tables[name].get(key)
        module = getattr(entry, "__module__", "")
        if name not in self._formatters:
            return module == "__main__"
        default_figure = name == "image/png" and getattr(getattr(entry, "func", None), "__name__", "") == "print_figure"
        return module != "IPython.lib.pretty" and not (default_figure and key not in self._before[name])

    def apply(self, changes: Any) -> None:
        for name, key, value in changes:
            if value is None:
                self._tables[name].pop(key, None)
            else:
                self._tables[name][key] = value
