"""What a piece of SQL does, from its text."""

from __future__ import annotations

import functools
import itertools
import re
from typing import NamedTuple

_TOKEN = re.compile(r"--[^\n]*|/\*.*?\*/|'([^']*+(?:''[^']*+)*+)'|\"([^\"]*)\"|(\w+|[;(])", re.DOTALL)
_HARMLESS = re.compile(
    "SELECT|FROM|VALUES|TABLE|SHOW|DESCRIBE|DESC|SUMMARIZE|EXPLAIN|PIVOT|UNPIVOT|PRAGMA|SET|RESET|USE|BEGIN|START|"
    "COMMIT|END|ROLLBACK|ABORT|SAVEPOINT|RELEASE|PREPARE|DEALLOCATE|DECLARE|FETCH|CLOSE|ATTACH|DETACH|INSTALL|LOAD|"
    "CHECKPOINT|ANALYZE|VACUUM|LISTEN|EXPORT"
)
_CHANGING = frozenset({"INSERT", "UPDATE", "DELETE", "MERGE", "INTO"})
_TEMPORARY = frozenset({"TEMP", "TEMPORARY"})
_LONGEST_CACHED = 2000


class Statement(NamedTuple):
    words: tuple[str, ...]  # upper case; a quoted piece is "'"
    quoted: tuple[tuple[str, str], ...]  # each quoted piece, with the word before it

    @property
    def verb(self) -> str | None:
        """What it does to the database, or None for a query."""
        words = [word for word in self.words if word != "("]
        first = words[0] if words else "SELECT"
        if first in ("WITH", "SELECT") or words[:2] == ["EXPLAIN", "ANALYZE"]:
            pairs = itertools.pairwise(words)
            return next((word for before, word in pairs if word in _CHANGING and before not in ("FOR", "KEY")), None)
        if first == "LOAD" and "INTO" in words:
            return first
        if first == "CREATE" and not _TEMPORARY.isdisjoint(words[1:4]):
            return None
        if first == "COPY" and "TO" in words:
            return None
        return None if _HARMLESS.fullmatch(first) else first


def parse(sql: str) -> list[Statement]:
    statements = []
    words: list[str] = []
    quoted: list[tuple[str, str]] = []
    for token in _TOKEN.finditer(sql + "\n;"):
        if token[3] == ";":
            statements.append(Statement(tuple(words), tuple(quoted)))
            words, quoted = [], []
        elif token[3]:
            words.append(token[3].upper())
        elif token.lastindex:
            quoted.append((words[-1] if words else "", token[token.lastindex].replace("''", "'")))
            words.append("'")
    return statements


def change_made_by(sql: str) -> str | None:
    """The verb of the first statement that is more than a query."""
    return _cached(sql) if len(sql) <= _LONGEST_CACHED else _change(sql)


def _change(sql: str) -> str | None:
    return next(filter(None, (statement.verb for statement in parse(sql))), None)


_cached = functools.lru_cache(maxsize=512)(_change)
