"""Splits the line after `%%step` or `%durable` into words."""

from __future__ import annotations

import io
import re
import shlex

_COMMENT = re.compile(r"\s*#(?![0-9a-f]{12}\.\d)")  # the key of an unnamed step begins with `#` too


def split(line: str) -> list[str]:
    """Raises ValueError for an open quote. A backslash is kept: it belongs to a Windows path or an expression."""
    lexer = shlex.shlex(stream := io.StringIO(line), posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    lexer.whitespace += "\xa0"
    words: list[str] = []
    while not _COMMENT.match(line, stream.tell()) and (word := lexer.get_token()) is not None:
        words.append(word)
    return words
