"""What IPython's magics and shell escapes do with the text that they are given."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum, auto

from nb_durable.analysis.strings import words_in
from nb_durable.patterns import regex

SHELL_CALLS = frozenset({"system", "getoutput"})
MAGIC_CALLS = frozenset({"run_line_magic", "run_cell_magic"})

_READ_EVERYTHING = frozenset({"who", "whos", "who_ls", "psearch", "rerun", "debug", "reset", "reset_selective", "xdel"})
_RUNS_IN_THE_NAMESPACE = regex(r"(^|\s)-[a-z]*i|\.ipy(nb)?\b|[{$]")
_TAKE_PLAIN_TEXT = regex(r"writefile|bash|sh|script|html|markdown|latex|svg|javascript|cd|pip|conda|run|load_ext")
_EXPANDED = regex(r"\{(.*)\}|\$(\w+)", re.DOTALL)
_OUTPUT_OPTION = regex(r"(?:^|\s)(?:--out|--err|--proc|-v)[\s=]+([^\W\d]\w*)")


class MagicScope(Enum):
    """What becomes of the names that a magic's Python body binds."""

    GLOBAL = auto()
    UNLESS_IT_FAILS = auto()  # the magic shows the error and carries on
    LOCAL = auto()


def _options(with_value: str, flags: str) -> re.Pattern[str]:
    return regex(rf"""(\s*(--[a-z-]+|-[{flags}]*[{with_value}]\s*("[^"]*"|'[^']*'|\S+)|-[{flags}]+)(?=\s|$))*""")


# For each magic that runs Python: its scope, and the options that stand before the code on its line.
_PYTHON = {
    "time": (MagicScope.GLOBAL, regex(r"(\s*--no-raise-error)?")),
    "timeit": (MagicScope.LOCAL, _options("nrpv", "tcqo")),
    "prun": (MagicScope.GLOBAL, _options("lsTD", "rq")),
    "lprun": (MagicScope.GLOBAL, _options("fmDTu", "rs")),
    "mprun": (MagicScope.GLOBAL, _options("fT", "rc")),
    "memit": (MagicScope.GLOBAL, _options("rti", "coq")),
    "capture": (MagicScope.UNLESS_IT_FAILS, regex(".*")),
}


@dataclass(frozen=True)
class Magic:
    """One call of a magic."""

    name: str
    line: str

    @property
    def scope(self) -> MagicScope | None:
        """None when the magic's text is not Python."""
        if self.name not in _PYTHON:
            return None
        return MagicScope.UNLESS_IT_FAILS if "--no-raise-error" in self.line else _PYTHON[self.name][0]

    @property
    def transforms_its_code(self) -> bool:
        """Whether its Python goes through the shell's AST transformers."""
        return self.name in ("time", "timeit", "capture")

    def split(self) -> tuple[str, str]:
        """The options and the code on the line of a magic that runs Python."""
        options = _PYTHON[self.name][1].match(self.line)
        end = options.end() if options else 0
        return self.line[:end].strip(), self.line[end:].strip()

    @property
    def outputs(self) -> list[str]:
        """The variables that it is told to put its results in."""
        if self.name == "capture":
            return [word for word in self.line.split() if word.isidentifier()]
        return _OUTPUT_OPTION.findall(self.line)

    @property
    def may_name_variables(self) -> bool:
        """Whether the words of its text can refer to variables, as in `%%sql` or `%store x`."""
        return not _TAKE_PLAIN_TEXT.fullmatch(self.name)

    @property
    def dynamic(self) -> bool:
        if self.name == "run":
            return bool(_RUNS_IN_THE_NAMESPACE.search(self.line))
        return self.name in _READ_EVERYTHING


def expanded_names(line: str) -> list[str]:
    """The names in `{expression}` and `$name`, which IPython fills in from the namespace."""
    return [word for braced, named in _EXPANDED.findall(line) for word in words_in(braced or named)]
