"""Splitting a command line of Windows, where a backslash is part of a path and only double quotes quote."""

from __future__ import annotations

import re

from nb_durable.observe.commands.shell import SimpleCommand
from nb_durable.patterns import regex

VARIABLE = regex(r"%([A-Za-z_]\w*)(?::[^%]*)?%")
_QUOTED = r'"(?:\\"(?=[^"]*")|[^"])*"?'
_ARGUMENT = regex(rf'(?:{_QUOTED}|[^\s"])+')
_TOKEN = regex(
    rf"""(?P<comment>(?i:^[ \t@]*(?:rem\b|::)[^\n]*))
      | (?P<redirect>[0-9]?(?:>>|>&|>|<))
      | (?P<operator>[&|()\n])
      | (?P<word>(?:{_QUOTED}|\^.|[^\s&|()<>"])+)""",
    re.VERBOSE | re.MULTILINE,
)
# cmd's own commands, as the POSIX programs that treat their files alike. Its `find` searches inside them.
_ALIKE = {"type": "cat", "find": "grep", "findstr": "grep", "fc": "cmp", "where": "which", "cls": "clear"}
_ALIKE |= {"copy": "cp", "move": "mv", "del": "rm", "md": "mkdir", "chdir": "cd", "ver": "uname"}
_SWITCH = regex(r"/[a-zA-Z](:\S*)?")


def arguments(line: str) -> list[str]:
    """Of a program that is started with no shell."""
    return [_unquoted(word) for word in _ARGUMENT.findall(line)]


def split(script: str) -> list[SimpleCommand]:
    commands, redirect = [SimpleCommand()], ""
    for token in _TOKEN.finditer(script.replace("^\n", "")):
        if token["redirect"]:
            redirect = token[0]
        elif token["operator"]:
            commands.append(SimpleCommand())
        elif token["word"]:
            commands[-1].add(redirect, _unquoted(re.sub(rf"({_QUOTED})|\^(.)", r"\1\2", token[0])))
            redirect = ""
    for command in commands:
        if command.words:
            command.words = _as_posix(command.words[0].lstrip("@"), command.words[1:])
    return [command for command in commands if command != SimpleCommand()]


def _as_posix(name: str, rest: list[str]) -> list[str]:
    if name.lower() == "call" and rest:
        return rest
    if name.lower() not in (*_ALIKE, "cd", "dir", "sort"):
        return [name, *rest]
    options = {"/s": "-R"} if name.lower() == "dir" else {}
    rest = [options.get(word.lower(), f"-{word[1:].lower()}") if _SWITCH.fullmatch(word) else word for word in rest]
    return [_ALIKE.get(name.lower(), name), *rest]


def _unquoted(word: str) -> str:
    return re.sub(r'\\(")(?!$)|"', r"\1", word)
