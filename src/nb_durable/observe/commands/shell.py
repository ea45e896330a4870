"""Splitting a POSIX shell script into simple commands, well enough to say what it runs on which words."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field

from nb_durable.patterns import regex

_HERE_DOCUMENT = regex(r"(?<!<)<<-?[ \t]*(['\"]?)(\w+)\1([^\n]*\n).*?^\s*\2$", re.DOTALL | re.MULTILINE)
_SUBSTITUTION = regex(r"^'[^']*'$|\\.|\$\(\([^()]*\)\)|\$\(((?:[^()]|\([^()]*\))*)\)|`([^`]*)`")
_TOKEN = regex(
    r"""(?P<comment>\#[^\n]*)
      | (?P<redirect>[0-9&]?(?:>>|>&|>\||>|<<<|<&|<))
      | (?P<operator>[;&|()\n])
      | (?P<word>(?:\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`|"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s;&|()<>])+)""",
    re.VERBOSE | re.DOTALL,
)
_KEYWORDS = frozenset({"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "{", "}", "!"})
ASSIGNMENT = regex(r"[A-Za-z_]\w*=")


@dataclass
class SimpleCommand:
    words: list[str] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)
    replaces: list[str] = field(default_factory=list)
    appends: list[str] = field(default_factory=list)

    def add(self, redirect: str, word: str) -> None:
        if redirect.endswith(">>"):
            self.appends.append(word)
        elif redirect.endswith((">", ">|")):
            self.replaces.append(word)
        elif redirect == "<":
            self.reads.append(word)
        elif not redirect and (self.words or not (word in _KEYWORDS or ASSIGNMENT.match(word))):
            self.words.append(word)


def split(script: str) -> list[SimpleCommand]:
    script = _HERE_DOCUMENT.sub(r"\3", script.replace("\\\n", " "))
    commands: list[SimpleCommand] = []
    current, redirect = SimpleCommand(), ""
    for token in _TOKEN.finditer(script + "\n"):
        if token["redirect"]:
            redirect = token[0]
        elif token["operator"]:
            commands.append(current)
            current = SimpleCommand()
        elif token["word"]:
            for inner in _substitutions(token[0]):
                commands += split(inner)
            current.add(redirect, _unquoted(token[0]))
            redirect = ""
    return [command for command in commands if command != SimpleCommand()]


def _substitutions(word: str) -> list[str]:
    return [inner for match in _SUBSTITUTION.finditer(word) if (inner := match[1] or match[2])]


def _unquoted(word: str) -> str:
    try:
        return "".join(shlex.split(word))
    except ValueError:  # the shell will refuse it too
        return word
