"""Finds `name=value` and `"name": "value"` in text, where the name may be a secret's."""

from __future__ import annotations

import heapq
import re
import string
from collections.abc import Callable

from nb_durable.patterns import regex
from nb_durable.secrets.recognise import REDACTED

_TO_SEPARATOR = r"""\w{0,12}+(?=\\?["']?\]?[ \t]{0,16}[:=])"""
_NAMES = [
    (word, regex(word + (r"(?<=[\w-]key)" if word == "key" else "") + _TO_SEPARATOR))
    for word in ("token", "secret", "pass", "pwd", "credential", "auth", "key", "cookie")
]
_NAME_LETTERS = string.ascii_letters + string.digits + "_-"
_BARE = r"""[^\s"'`,;&()\[\]{}<>\\\x1b]"""
_VALUE = regex(
    r"""\\?["']?\]?[ \t]*[:=][ \t]{0,16}(?:b?"((?:[^"\\\n]|\\.){1,4096}+)"|b?'((?:[^'\\\n]|\\.){1,4096}+)'"""
    rf"""|\\"([^"\n]{{1,4096}}?)\\"|(?:Bearer |Basic |token )?(?!=)({_BARE}{{1,4096}}+)(?![(\[]))"""
)
_NOT_A_VALUE = regex(r"none|null|true|false|str|bearer|basic|token", re.IGNORECASE)


def without_values(text: str, is_secret: Callable[[str, str, str], bool]) -> str:
    """`is_secret` gets a name, what stands between it and its value, and the value."""
    if "=" not in text and ":" not in text:
        return text
    kept, done = [], 0
    lower = text.replace("İ", "I").lower()  # the one letter whose lower case is longer
    for key in heapq.merge(*(pattern.finditer(lower) for word, pattern in _NAMES if word in lower), key=re.Match.start):
        if key.start() >= done and (found := _VALUE.match(text, key.end())):
            before = text[max(key.start() - 40, 0) : key.end()]
            name = before[len(before.rstrip(_NAME_LETTERS)) :]
            start, end = found.span(found.lastindex or 0)
            if not _NOT_A_VALUE.fullmatch(value := text[start:end]) and is_secret(name, text[key.end() : start], value):
                kept.append(text[done:start])
                done = end
    return REDACTED.join([*kept, text[done:]])
