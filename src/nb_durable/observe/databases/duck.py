"""duckdb: its database files, and the data files that its SQL names."""

from __future__ import annotations

import glob
import os
import re
import sys
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from nb_durable.observe.databases.statements import change_made_by
from nb_durable.observe.events import EventHub, local_path
from nb_durable.observe.files.database_content import duckdb_connections
from nb_durable.observe.hooking import ALWAYS, After, Args, HookPatcher, Kwargs, argument, from_callers_frame
from nb_durable.patterns import regex

_RUNS_SQL = ("sql", "query", "execute", "executemany", "from_query")
_READERS = ("read_csv", "read_parquet", "read_json", "from_csv_auto", "from_parquet")
_EVALUATES = "df to_df fetchdf fetchall fetchone fetchmany fetchnumpy arrow to_arrow_table fetch_arrow_table pl show"
_WRITERS = ("to_csv", "write_csv", "to_parquet", "write_parquet")
_CHANGERS = {"create": "CREATE", "to_table": "CREATE", "insert_into": "INSERT", "insert": "INSERT", "update": "UPDATE"}
_DATA_FILE = regex(r"\.(csv|tsv|txt|parquet|pq|json|jsonl|ndjson|xlsx|arrow)(\.gz|\.zst)?$", re.IGNORECASE)
_TABLE = regex(r"\b(?:FROM|JOIN)\s+(\w+)(\.(?:csv|tsv|parquet|json)\b)?", re.IGNORECASE)
_TOKEN = regex(r"--[^\n]*|/\*.*?\*/|'([^']*+(?:''[^']*+)*+)'|\"([^\"]*)\"|(\w+|[;(])", re.DOTALL)
_SETTING = regex(r"\b(?:PRAGMA(?=\s+\w+\s*=)|(?:RE)?SET\s+GLOBAL\b)", re.IGNORECASE)  # none outlives the process


class Statement(NamedTuple):
    words: tuple[str, ...]  # upper case; a quoted piece is "'"
    quoted: tuple[tuple[str, str], ...]  # each quoted piece, with the word before it


def install(patcher: HookPatcher, events: EventHub) -> None:
    patcher.on_import("duckdb", partial(_DuckHooks, patcher, events))


class _DuckHooks:
    def __init__(self, patcher: HookPatcher, events: EventHub, module: ModuleType) -> None:
        self._events, self._module = events, module
        # The files behind each connection or relation; the module stands for its default connection.
        self._databases: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary({module: set()})
        self._views: dict[str, list[str]] = {}  # the files that a view reads whenever it is used

        # Names in a query are looked up among the caller's variables.
        wrap = partial(patcher.wrap, module, through=partial(from_callers_frame, with_locals=True))
        wrap("connect", self._connecting, when=ALWAYS)
        for name in ("cursor", "duplicate", "table"):
            wrap(f"DuckDBPyConnection.{name}", self._deriving, when=ALWAYS)
        for name in _RUNS_SQL:
            wrap(f"DuckDBPyConnection.{name}", self._executing, when=ALWAYS)
            wrap(name, self._executing_on_default, when=ALWAYS)
        for name in _READERS:
            wrap(f"DuckDBPyConnection.{name}", lambda args, kwargs: events.native_read(args[1:2]))
            wrap(name, lambda args, kwargs: events.native_read(args[:1]))
        for name in _EVALUATES.split():
            wrap(f"DuckDBPyRelation.{name}", lambda args, kwargs: self._evaluate(args[0]))
        for name in _WRITERS:
            wrap(f"DuckDBPyRelation.{name}", self._writing)
        for name, verb in _CHANGERS.items():
            wrap(f"DuckDBPyRelation.{name}", partial(self._changing, verb))
        wrap("DuckDBPyConnection.append", lambda args, kwargs: self._use(args[0], "INSERT"))

    def _connecting(self, args: Args, kwargs: Kwargs) -> After:
        name = argument(args, kwargs, 0, "database", default="")
        path = None if str(name).startswith(":") else local_path(name)
        if path:
            self._events.use_database(path, None)

        def connected(connection: Any) -> None:
            self._databases[connection] = {path} if path else set()
            if path:
                duckdb_connections[connection] = path

        return connected

    def _deriving(self, args: Args, kwargs: Kwargs) -> After:
        self._use(args[0], None)

        def derived(result: Any) -> None:
            if result is not None and args[0] in self._databases:
                self._databases[result] = self._databases[args[0]]

        return derived

    def _executing_on_default(self, args: Args, kwargs: Kwargs) -> After | None:
        return self._executing((kwargs.get("connection") or self._module, *args), kwargs)

    def _executing(self, args: Args, kwargs: Kwargs) -> After | None:
        query = argument(args, kwargs, 1, "query")
        if not isinstance(query, str):
            return None
        parameters = argument(args, kwargs, 2, "parameters", "params")
        if isinstance(parameters, list | tuple | dict) and "read_" in query.lower():
            given = parameters.values() if isinstance(parameters, dict) else parameters
            self._events.native_read([name for name in given if isinstance(name, list) or _names_data(name)])
        self._tables(query)
        for statement in parse(query):
            self._statement(args[0], statement)
        self._use(args[0], change_made_by(_SETTING.sub("SET", query)))
        return self._deriving(args, kwargs)

    def _tables(self, query: str) -> None:
        """Unquoted names after FROM: a file, or a variable that holds a relation."""
        frame = self._events.places.library_frames()[-1].f_back or sys._getframe()
        for name, suffix in _TABLE.findall(query):
            value = frame.f_locals.get(name, frame.f_globals.get(name))
            if suffix:
                self._events.native_read(name + suffix)
            elif isinstance(value, self._module.DuckDBPyRelation):
                self._evaluate(value)

    def _statement(self, connection: object, statement: Statement) -> None:
        words = statement.words
        if words[:1] == ("ATTACH",) and statement.quoted and ":" not in (name := statement.quoted[0][1]):
            self._databases.setdefault(connection, set()).update(filter(None, [local_path(name)]))
        elif words[:1] in (("COPY",), ("EXPORT",)):
            for before, text in statement.quoted:
                if before in ("TO", "DATABASE"):
                    self._events.native_write(text)
        files = self._files(statement)
        if words[:1] == ("CREATE",) and "VIEW" in words[:5] and "AS" in words:
            self._views[words[words.index("AS") - 1]] = files
        self._events.native_read(files)

    def _files(self, statement: Statement) -> list[str]:
        if "FROM" not in statement.words:  # spares the values of a long INSERT
            return []
        names = [text for before, text in statement.quoted if before in ("FROM", "JOIN", "(", "'")]
        self._events.native_read([name for name in names if "://" in name])
        files = [path for name in names if _names_data(name) and (path := local_path(name))]
        return files + [file for word in self._views.keys() & statement.words for file in self._views[word]]

    def _evaluate(self, relation: Any, verb: str | None = None) -> None:
        with suppress(self._module.Error):
            for statement in parse(relation.sql_query()):
                self._events.native_read(self._files(statement))
        self._use(relation, verb)

    def _use(self, owner: object, verb: str | None) -> None:
        paths: Iterable[str] | None = self._databases.get(owner)
        if paths is None:  # a relation made from another: it may belong to any connection
            paths = set().union(*self._databases.values())
        for path in paths:
            self._events.use_database(path, verb)

    def _changing(self, verb: str, args: Args, kwargs: Kwargs) -> None:
        self._evaluate(args[0], verb)

    def _writing(self, args: Args, kwargs: Kwargs) -> None:
        self._evaluate(args[0])
        self._events.native_write(argument(args, kwargs, 1, "file_name"))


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


def _names_data(text: object) -> bool:
    """Most strings in a query are values, so this asks for a file that exists or a data file's suffix."""
    path = local_path(text)
    return bool(path and (_DATA_FILE.search(path) or os.path.isfile(path) or (os.sep in str(text) and glob.glob(path))))
