"""A step's header, `%%step` or `# durable: step`: finding it, hiding it from Python, and parsing its options."""

from __future__ import annotations

import argparse
import ast
import functools
import io
import re
import tokenize
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import Any, NoReturn

from IPython.core.inputtransformer2 import leading_indent

from nb_durable.analysis.cells import Options
from nb_durable.errors import DurableError, Problem
from nb_durable.kernel.notebook.words import split
from nb_durable.settings import parse_duration

_HEADER = re.compile(r"\s*(?:%%step|#\s*durable\s*:\s*step)(?=\s|$)")
# A comment that is meant as a header, however it is spelled. A sentence that begins with "Durable" is none.
_MEANT = re.compile(r"\s*#+\s*(?:durable\s*:|(?i:(?:nb.)?durable)\W+(?i:step)(?:\s+[\w.-]+)?\s*(?:$|--))")
# These run their body as Python or a script, so a header beneath one is meant as a header.
_TRANSPARENT = re.compile(r"\s*%%(?:time|capture|prun|bash|sh)(?:\s|$)")
_NAME = re.compile(r"\w[\w.-]*")


def find(lines: list[str]) -> int | None:
    """The header's line. Comments, blank lines and transparent cell magics may stand above it."""
    for index, line in enumerate(lines):
        if _HEADER.match(line):
            return index
        if _is_code(line) and not _TRANSPARENT.match(line):
            break
    return None


def _is_code(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith("#")


class Hider:
    """An input transformer. It decides nothing, since IPython calls it several times a cell."""

    has_side_effects = True  # keeps it out of the terminal's check for a complete input

    def __init__(self, is_automagic: Callable[[str], bool] = lambda line: False) -> None:
        self._is_automagic = is_automagic

    def __call__(self, lines: list[str]) -> list[str]:
        index = find(lines)
        if index is None:
            return lines
        rest = lines[:index] + lines[index + 1 :]
        code = [number for number, line in enumerate(rest) if _is_code(line)]
        # A cell magic must be the first line, and an automagic the only one.
        if code and rest[code[0]].lstrip().startswith("%%"):
            return rest[code[0] :]
        if len(code) == 1 and self._is_automagic(rest[code[0]]):
            return [rest[code[0]]]
        body = lines[index + 1 :]
        if body and body[0][:1] in " \t":  # IPython forgives this in a plain cell
            body = leading_indent(body)
        return [*lines[:index], f"# {lines[index].strip()}\n", *body]


def options_of(source: str) -> Options | None:
    """None for a plain cell."""
    if "%%step" not in source and "durable" not in source.lower():
        return None
    lines = source.splitlines()
    index = find(lines)
    header = "" if index is None else lines.pop(index)
    above = list(takewhile(lambda line: not _is_code(line), lines))
    if not header and (mistyped := next(filter(_MEANT.match, above), None)):
        _refuse(f"`{mistyped.strip()}` is no header: write `# durable: step NAME`")
    if stray := _stray_comment(lines):
        _refuse(f"`{stray}` is out of place: a cell has one header, on a line above its first statement")
    return _parse(_HEADER.sub("", header, count=1).strip()) if header else None


def _stray_comment(lines: list[str]) -> str | None:
    """A header among these lines. Text that looks like one, in a string or under `%%writefile`, is none."""
    first = next(filter(_is_code, lines), "")
    if first.lstrip().startswith("%%") and not _TRANSPARENT.match(first):
        lines = lines[: lines.index(first)]
    if any("durable" in line and _HEADER.search(line) for line in lines):
        with suppress(tokenize.TokenError, SyntaxError):  # `!` and magics need not be Python
            for token in tokenize.generate_tokens(io.StringIO("\n".join(lines)).readline):
                if _HEADER.match(token.string):
                    return token.string.strip()
    return None


def _parse(text: str) -> Options:
    try:
        words = split(text)
    except ValueError as error:
        _refuse(str(error).lower())
    if len(words) == 1 and _NAME.fullmatch(words[0]):
        return Options(words[0])
    values = vars(parser().parse_args(words))
    values.update((name, tuple(values[name])) for name in ("check", "watch", "drop"))
    return Options(**values)


def _refuse(why: str) -> NoReturn:
    raise DurableError(Problem.USAGE, f"%%step: {why}. Type `%%step?` for the options.", {"header": why})


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _refuse(message)


def _checked(convert: Callable[[str], Any]) -> Callable[[str], Any]:
    def checked(text: str) -> Any:
        try:
            return convert(text)
        except (ValueError, SyntaxError) as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def _name(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise ValueError(f"{text!r} is no name: use letters, digits, `_`, `-` and `.`")
    return text


def _expression(text: str) -> str:
    ast.parse(text.strip(), text, mode="eval")
    return text.strip()


def _variable(text: str) -> str:
    if not text.isidentifier():
        raise ValueError(f"{text!r} is no variable's name")
    return text


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


@functools.cache
def parser() -> argparse.ArgumentParser:
    made = _Parser("%%step", add_help=False, allow_abbrev=False, description="Record this cell, and replay it later.")
    add = made.add_argument
    expression, duration = _checked(_expression), _checked(parse_duration)
    many: dict[str, Any] = {"action": "append", "default": []}
    add("name", nargs="?", type=_checked(_name), help="optional; no two cells may share one")
    add("--when", type=expression, metavar="EXPR", help="skip the step if this is false")
    add("--check", type=expression, metavar="EXPR", help="must be true after the body; repeatable", **many)
    add("--allow-fail", action="store_true", help="show a failure, settle it and go on")
    add("--retries", type=_checked(_count), default=0, metavar="N", help="try again from the state it began with")
    add("--timeout", type=duration, metavar="10m", help="fail after that long")
    add("--ttl", type=duration, metavar="1h", help="the record is too old after that long")
    add("--watch", metavar="PATH", help="one more input: a file, folder, glob or URL; repeatable", **many)
    add("--drop", type=_checked(_variable), metavar="NAME", help="do not record that variable; repeatable", **many)
    effects = made.add_mutually_exclusive_group()
    effects.add_argument("--read-only", action="store_true", help="it changes nothing outside")
    effects.add_argument("--writes", action="store_true", help="it changes something outside: ask before repeating")
    return made
