"""duckdb: its database files, and the data files that its SQL names."""

from __future__ import annotations

import glob
import os
import re
from functools import partial
from types import ModuleType
from typing import Any

from nb_durable.observe.events import Events, local_path
from nb_durable.observe.patches import After, Args, Patches, argument, from_callers_frame
from nb_durable.observe.sql import use_database
from nb_durable.observe.statements import Statement, parse

_RUNS_SQL = ("sql", "query", "execute", "executemany", "from_query")
_READERS = ("read_csv", "read_parquet", "read_json", "from_csv_auto", "from_parquet")
_WRITERS = ("to_csv", "write_csv", "to_parquet", "write_parquet")
_CHANGERS = {"create": "CREATE", "to_table": "CREATE", "insert_into": "INSERT", "insert": "INSERT", "update": "UPDATE"}
_DATA_FILE = re.compile(r"\.(csv|tsv|txt|parquet|pq|json|jsonl|ndjson|xlsx|arrow)(\.gz|\.zst)?$", re.IGNORECASE)
_BARE_FILE = re.compile(r"\b(?:FROM|JOIN)\s+(\w+\.(?:csv|tsv|parquet|json))\b", re.IGNORECASE)


class Duck:
    def __init__(self, events: Events) -> None:
        self._events = events
        self._databases: dict[int, str] = {}  # by the connection's id; every way to make one renews its entry
        self._views: dict[str, list[str]] = {}  # the files that a view reads whenever it is used

    def install(self, patches: Patches, module: ModuleType) -> None:
        # Names in a query are looked up among the caller's variables.
        wrap = partial(patches.wrap, module, through=partial(from_callers_frame, with_locals=True))
        wrap("connect", self._connecting, always=True)
        for name in ("cursor", "duplicate"):
            wrap(f"DuckDBPyConnection.{name}", self._duplicating, always=True)
        for name in _RUNS_SQL:
            wrap(f"DuckDBPyConnection.{name}", self._executing, always=True)
            wrap(name, lambda args, kwargs: self._executing((kwargs.get("connection"), *args), kwargs), always=True)
        for name in _READERS:
            wrap(f"DuckDBPyConnection.{name}", lambda args, kwargs: self._sources(args[1:2]))
            wrap(name, lambda args, kwargs: self._sources(args[:1]))
        for name in _WRITERS:
            wrap(f"DuckDBPyRelation.{name}", self._writing)
        wrap("DuckDBPyConnection.table", lambda args, kwargs: self._use(args[0], None))
        wrap("DuckDBPyConnection.append", lambda args, kwargs: self._use(args[0], "INSERT"))
        for name, verb in _CHANGERS.items():
            wrap(f"DuckDBPyRelation.{name}", partial(self._changing, verb))

    def _connecting(self, args: Args, kwargs: dict[str, Any]) -> After:
        name = argument(args, kwargs, 0, "database", default="")
        path = None if str(name).startswith(":") else local_path(name)
        if path:
            use_database(self._events, path, None)
        return lambda connection: self._databases.update({id(connection): path or ""})

    def _duplicating(self, args: Args, kwargs: dict[str, Any]) -> After:
        return lambda cursor: self._databases.update({id(cursor): self._databases.get(id(args[0]), "")})

    def _executing(self, args: Args, kwargs: dict[str, Any]) -> After | None:
        query = argument(args, kwargs, 1, "query")
        if not isinstance(query, str):
            return None
        self._sources(_BARE_FILE.findall(query))
        parameters = argument(args, kwargs, 2, "parameters", "params")
        if isinstance(parameters, list | tuple | dict) and "read_" in query.lower():
            given = parameters.values() if isinstance(parameters, dict) else parameters
            self._sources([name for name in given if isinstance(name, list) or _names_data(name)])
        for statement in parse(query):
            if statement.words:
                self._statement(args[0], statement)
        return lambda result: self._databases.update({id(result): self._databases.get(id(args[0]), "")})

    def _statement(self, connection: object, statement: Statement) -> None:
        words, files = statement.words, []
        literal_rows = words[0] == "INSERT" and "SELECT" not in words and "FROM" not in words
        for before, text in () if literal_rows else statement.quoted:
            if words[0] == "ATTACH" and (path := local_path(text)) and not text.startswith(":"):
                self._databases[id(connection)] = path
            elif (before == "TO" and words[0] == "COPY") or words[0] == "EXPORT":
                self._events.target(text)
            elif before in ("FROM", "JOIN", "(", "'") and _names_data(text):
                files.append(local_path(text) or "")
        files += [file for word in self._views.keys() & words for file in self._views[word]]
        if words[0] == "CREATE" and "VIEW" in words[:5] and "AS" in words:
            self._views[words[words.index("AS") - 1]] = files
        self._sources(files)
        self._use(connection, statement.verb)

    def _use(self, connection: object, verb: str | None) -> None:
        if path := self._databases.get(id(connection)):
            use_database(self._events, path, verb)

    def _changing(self, verb: str, args: Args, kwargs: dict[str, Any]) -> None:
        self._use(args[0], verb)

    def _writing(self, args: Args, kwargs: dict[str, Any]) -> None:
        self._events.target(argument(args, kwargs, 1, "file_name"))

    def _sources(self, names: Any) -> None:
        for name in names if self._events.active else ():
            self._events.source(name)


def _names_data(text: object) -> bool:
    """Most strings in a query are values, so this asks for a file that exists or a data file's suffix."""
    path = local_path(text)
    return bool(path and (_DATA_FILE.search(path) or os.path.isfile(path) or (os.sep in str(text) and glob.glob(path))))
