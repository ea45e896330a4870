"""Drivers of database servers. Their cursors and connections are found by their methods, whatever they are called."""

from __future__ import annotations

import functools
import os
import sys
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from nb_durable.locality import attributes_of
from nb_durable.observe.databases.statements import change_made_by
from nb_durable.observe.databases.subclasses import cursor_subclasses, subclass
from nb_durable.observe.events import EventHub
from nb_durable.observe.hooking import ALWAYS, Args, Hook, HookPatcher, Kwargs, argument, hooked

# A driver is found when a cell begins or a socket connects. These may connect natively in the cell that imports them.
_NATIVE = (
    "psycopg",
    "MySQLdb.cursors",
    "mysql.connector",
    "oracledb",
    "snowflake.connector",
    "adbc_driver_manager.dbapi",
)
_WITHOUT_PARAMSTYLE = frozenset({"asyncpg", "aiomysql"})
_HOOKED_ELSEWHERE = frozenset({"sqlite3", "aiosqlite", "duckdb", "_duckdb", "duckdb_engine", "sqlalchemy", "psycopg2"})
_GIVEN_SQL = ("execute", "executemany", "executescript", "copy_expert", "copy_from_query")
_MAY_BE_GIVEN_SQL = ("stream", "copy", "prepare", "fetch", "fetchrow", "fetchval", "fetchmany")
_GIVEN_A_NAME = {
    **dict.fromkeys(("callproc", "callfunc"), "CALL"),
    **dict.fromkeys(("copy_from", "copy_to_table", "copy_records_to_table", "adbc_ingest"), "COPY"),
}
_OTHER_WAYS = (
    ("pg8000.native", "Connection.run"),
    ("pg8000.native", "Connection.prepare"),
    ("pymysql.connections", "Connection.query"),
)
_STATEMENT_NAMES = ("query", "sql", "operation", "command", "statement")


def install(patcher: HookPatcher, events: EventHub) -> None:
    drivers = _Drivers(patcher, events)
    events.find_drivers = drivers.find
    for module in _NATIVE:
        patcher.on_import(module, drivers.find)
    for module, name in _OTHER_WAYS:
        patcher.wrap_on_import(module, name, drivers.executing)
    patcher.on_import("psycopg2", drivers.hook_psycopg2)
    patcher.on_import("sqlalchemy", drivers.hook_sqlalchemy)


class _Drivers:
    def __init__(self, patcher: HookPatcher, events: EventHub) -> None:
        self._patcher, self._events = patcher, events
        self._hooks: dict[str, Hook] = dict.fromkeys(_GIVEN_SQL, self.executing)
        self._hooks |= dict.fromkeys(_MAY_BE_GIVEN_SQL, self._executing_if_given)
        self._hooks |= {name: partial(self._changing, verb) for name, verb in _GIVEN_A_NAME.items()}
        self._packages = set(_WITHOUT_PARAMSTYLE)
        self._seen: set[str] = set()
        self._searched: set[str] = set()
        self._wrapped: set[object] = set()
        self._count = 0

    def executing(self, args: Args, kwargs: Kwargs) -> None:
        statement = argument(args, kwargs, 1, *_STATEMENT_NAMES)
        with suppress(Exception):  # psycopg composes statements, and will itself say what is wrong with one
            statement = statement if isinstance(statement, str) else statement.as_string(args[0])
        if isinstance(statement, bytes | bytearray):
            statement = os.fsdecode(bytes(statement))
        self._changing(change_made_by(statement) if isinstance(statement, str) else "SQL", args, kwargs)

    def _executing_if_given(self, args: Args, kwargs: Kwargs) -> None:
        if not isinstance(argument(args, kwargs, 1, *_STATEMENT_NAMES), int | None):
            self.executing(args, kwargs)

    def _changing(self, verb: str | None, args: Args, kwargs: Kwargs) -> None:
        self._events.note_remote()
        if verb:
            self._events.mark(f"ran {verb} on a database server")

    def find(self, imported: ModuleType | None = None) -> None:
        """Hook the packages that have a module with the DB-API's `paramstyle`, and any module named for cursors."""
        if len(sys.modules) == self._count and not imported:
            return
        modules = sys.modules.copy()
        self._count = len(modules)
        for name in modules.keys() - self._seen:
            names = attributes_of(modules[name])
            if modules[name] is not imported and getattr(names.get("__spec__"), "_initializing", False):
                self._count = 0  # look again once it has its classes
                continue
            self._seen.add(name)
            if "paramstyle" in names and name != "__main__":
                self._packages.add(name.partition(".")[0])
        for name in self._seen - self._searched:
            package = name.partition(".")[0]
            if (package in self._packages or "cursor" in name) and package not in _HOOKED_ELSEWHERE and name in modules:
                self._searched.add(name)
                self._hook_classes(modules[name])

    def _hook_classes(self, module: ModuleType) -> None:
        classes = {name: kind for name, kind in attributes_of(module).copy().items() if issubclass(type(kind), type)}
        for name, kind in sorted(classes.items(), key=lambda item: len(item[1].__mro__)):  # bases first
            fetches = any(hasattr(kind, method) for method in ("fetchone", "fetchall", "fetch", "executemany"))
            if fetches and hasattr(kind, "execute") and kind.__module__.partition(".")[0] not in _HOOKED_ELSEWHERE:
                for method, hook in self._hooks.items():
                    if callable(real := getattr(kind, method, None)) and real not in self._wrapped:
                        self._patcher.wrap(module, f"{name}.{method}", hook)
                        self._wrapped.add(getattr(kind, method))

    def hook_sqlalchemy(self, module: ModuleType) -> None:
        def executing(args: Args, kwargs: Kwargs) -> None:
            connection, cursor, statement, *_ = args
            if connection.dialect.name not in ("sqlite", "duckdb"):
                self.executing((cursor, statement), {})

        listener = hooked(lambda *args: None, "execute", executing, self._events)
        module.event.listen(module.engine.Engine, "before_cursor_execute", listener)
        self._patcher.on_undo(lambda: module.event.remove(module.engine.Engine, "before_cursor_execute", listener))

    def hook_psycopg2(self, module: ModuleType) -> None:
        """Each connection makes its cursors from hooked subclasses."""
        native = module.extensions
        hooks = {name: self._hooks[name] for name in (*_GIVEN_SQL, *_GIVEN_A_NAME) if hasattr(native.cursor, name)}
        cursor_class = cursor_subclasses(hooks, self._events)

        def cursor(self: Any, name: object = None, cursor_factory: Any = None, *args: Any, **kwargs: Any) -> Any:
            factory = cursor_class(cursor_factory or self.cursor_factory or native.cursor)
            return native.connection.cursor(self, name, factory, *args, **kwargs)

        connection = subclass(native.connection, {"cursor": cursor})

        @functools.cache
        def connection_class(base: Any) -> Any:
            # Beneath the given class, which may choose a class of cursor itself.
            if base in (None, native.connection):
                return connection
            return type(base.__name__, (base, connection), {"__module__": base.__module__})

        def connecting(args: Args, kwargs: Kwargs) -> None:
            if len(args) < 2 and isinstance(base := kwargs.get("connection_factory"), type | None):
                kwargs["connection_factory"] = connection_class(base)

        self._patcher.wrap(module, "connect", connecting, when=ALWAYS)
