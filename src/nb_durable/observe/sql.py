"""Databases: the files behind them, and statements that change a file or a server."""

from __future__ import annotations

import functools
import os
import sys
from functools import partial
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from nb_durable.observe.events import DECLARED, Access, Events, shown
from nb_durable.observe.patches import ALWAYS, QUIET, Args, Patches, argument, hooked, quiet
from nb_durable.observe.places import absolute
from nb_durable.observe.statements import change_made_by

_DRIVERS = {
    "psycopg": "Cursor.execute Cursor.executemany Cursor.copy AsyncCursor.execute AsyncCursor.executemany",
    "pymysql.cursors": "Cursor.execute",
    "MySQLdb.cursors": "BaseCursor.execute BaseCursor.executemany",
    "mysql.connector.cursor": "MySQLCursor.execute",
    "mysql.connector.cursor_cext": "CMySQLCursor.execute",
    "pg8000.dbapi": "Cursor.execute",
    "pg8000.legacy": "Cursor.execute",
    "pg8000.native": "Connection.run",
    "asyncpg.connection": "Connection.execute Connection.executemany Connection.fetch Connection.fetchrow "
    "Connection.fetchval",
    "snowflake.connector.cursor": "SnowflakeCursor.execute",
    "oracledb.cursor": "Cursor.execute Cursor.executemany",
}
_STATEMENT_NAMES = ("query", "sql", "operation", "command", "statement")
_EXECUTES = ("execute", "executemany", "executescript")


def use_database(events: Events, path: str, verb: str | None) -> None:
    """A statement is about to run on that file; `verb` is None for a query."""
    use = path, verb, DECLARED.get() is None
    for watch in events.watches:
        if use not in watch.statements:
            break
    else:
        return
    events.versions.databases.add(path)
    events.file(path, Access.UPDATE)
    if verb and events.lasts(path):
        events.mark(f"ran {verb} on {shown(path)}")
    for watch in events.watches:
        watch.statements.add(use)


def install(patches: Patches, events: Events) -> None:
    def on_server(args: Args, kwargs: dict[str, Any]) -> None:
        events.remote()
        statement = argument(args, kwargs, 1, *_STATEMENT_NAMES)
        # A composed statement shows its pieces in its repr, first word first.
        text = (
            os.fsdecode(statement) if isinstance(statement, str | bytes) else repr(statement).partition("SQL(")[2][1:]
        )
        if verb := change_made_by(text):
            events.mark(f"ran {verb} on a database server")

    def install_sqlalchemy(module: ModuleType) -> None:
        def executing(connection: Any, cursor: object, statement: str, *rest: object) -> None:
            if events.active and not QUIET.get() and connection.dialect.name not in ("sqlite", "duckdb"):
                with quiet():
                    on_server((cursor, statement), {})

        module.event.listen(module.engine.Engine, "before_cursor_execute", executing)
        patches.on_close(lambda: module.event.remove(module.engine.Engine, "before_cursor_execute", executing))

    def install_psycopg2(module: ModuleType) -> None:
        hook = partial(hooked, hook=on_server, when=events.active)
        cursor = _subclass(module.extensions.cursor, dict.fromkeys(("execute", "executemany", "copy_expert"), hook))

        def connecting(args: Args, kwargs: dict[str, Any]) -> None:
            if len(args) < 3 and not (kwargs.get("cursor_factory") or kwargs.get("connection_factory")):
                kwargs["cursor_factory"] = cursor

        patches.wrap(module, "connect", connecting, when=ALWAYS)

    for module, names in _DRIVERS.items():
        for name in names.split():
            patches.wrap_on_import(module, name, on_server)
    for name in ("DictCursor.execute", "RealDictCursor.execute", "NamedTupleCursor.execute"):
        patches.wrap_on_import("psycopg2.extras", name, on_server)
    patches.on_import("psycopg2", install_psycopg2)
    patches.on_import("sqlalchemy", install_sqlalchemy)
    patches.on_import("sqlite3", partial(_install_sqlite, patches, events))


def _install_sqlite(patches: Patches, events: Events, module: ModuleType) -> None:
    """Its native classes take no patches and its trace callback cannot stop a statement, so subclasses stand in."""

    def executing(args: Args, kwargs: dict[str, Any]) -> None:
        connection = args[0].connection if isinstance(args[0], module.Cursor) else args[0]
        if len(args) > 1 and isinstance(args[1], str) and (path := getattr(connection, "_nbd_path", None)):
            use_database(events, path, change_made_by(args[1]))

    watched = dict.fromkeys(_EXECUTES, partial(hooked, hook=executing, when=events.active))
    cursor = _subclass(module.Cursor, watched)

    def with_cursor(real: Any) -> Any:
        return lambda self, *args, **kwargs: real(self, *(args or [kwargs.pop("factory", cursor)]), **kwargs)

    @functools.cache
    def connection_class(base: type) -> type:
        return _subclass(base, watched | {"cursor": with_cursor}, slots=("_nbd_path",))

    def connecting(args: Args, kwargs: dict[str, Any]) -> Any:
        path, factory = _sqlite_file(argument(args, kwargs, 0, "database")), kwargs.get("factory", module.Connection)
        if not path or len(args) > 5 or not isinstance(factory, type):
            return None
        use_database(events, path, None)
        kwargs["factory"] = connection_class(factory)
        return lambda connection: setattr(connection, "_nbd_path", path)

    patches.wrap(module, "connect", connecting, when=ALWAYS)
    patches.rebind(vars(sys.modules["sqlite3.dbapi2"]))


def _subclass(base: type, methods: dict[str, Any], slots: tuple[str, ...] = ()) -> type:
    body = {name: functools.wraps(getattr(base, name))(wrap(getattr(base, name))) for name, wrap in methods.items()}
    return type(base.__name__, (base,), body | {"__module__": base.__module__, "__slots__": slots})


def _sqlite_file(database: object) -> str | None:
    if not absolute(database):
        return None
    name = os.fsdecode(database)  # type: ignore[arg-type]
    if name.startswith("file:"):
        url = urlsplit(name)
        name = "" if "mode=memory" in url.query else unquote(url.path)
    return None if name in ("", ":memory:") else absolute(name)
