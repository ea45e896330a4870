"""SQLite. A database in a file is an input as a file; one in memory is known by its content."""

from __future__ import annotations

import gc
import sqlite3
from collections.abc import Set
from contextlib import closing
from functools import cache
from typing import Any

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import handles
from nb_durable.state.values.shape import UNKNOWN, Handle, Origin, Shape

_EXTENSIONS = ("create_function", "create_aggregate", "create_window_function", "create_collation", "load_extension")
# What a pragma sets for one connection, and a query's result depends on.
_MODES = ("pragma foreign_keys", "pragma recursive_triggers", "pragma query_only", "select 'a' like 'A'")


def _query(connection: Any, query: str) -> list[Any]:
    cursor = sqlite3.Cursor(connection)  # one of our own has no row factory, and disturbs no result
    cursor.row_factory = None
    return sqlite3.Cursor.execute(cursor, query).fetchall()


def _describe_connection(connection: Any) -> Shape:
    try:
        changes = connection.total_changes
        databases = [(_text(name), _text(file)) for _, name, file in _query(connection, "pragma database_list")]
    except sqlite3.ProgrammingError as error:  # closed, or another thread's
        return handles.leftover("a closed connection") if "closed" in str(error) else handles.unknown(connection)
    state: list[Any] = [connection.row_factory, connection.text_factory, connection.isolation_level]
    state += (_query(connection, query)[0] for query in _MODES)
    for name, file in databases:
        if file:
            state += name, file
        elif _query(connection, f'select 1 from "{name}".sqlite_master limit 1'):
            state += name, connection.serialize(name=name)
    # What is not committed to a file dies with the connection.
    uncommitted = changes if connection.in_transaction else None
    files = [file for _, file in databases if file]
    what = "a connection to a database" if files else "a database in memory"
    origin = Origin.MADE if files else Origin.NONE
    if _count_functions(connection) != _count_built_in():  # it does not show the notebook's functions
        origin = Origin.TOUCHED
    return Handle(what, (*state, uncommitted), origin=origin, files=files, moved_by=_extends)


def _count_functions(connection: Any) -> int:
    return len(_query(connection, "pragma function_list"))


@cache
def _count_built_in() -> int:
    with closing(sqlite3.Connection(":memory:")) as connection:
        return _count_functions(connection)


def _extends(mentioned: Set[str]) -> bool:
    return not mentioned.isdisjoint(_EXTENSIONS)


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode()


def _describe_cursor(cursor: Any) -> Shape:
    if not isinstance(_describe_connection(cursor.connection), Handle):
        return handles.leftover("a closed connection")
    if cursor.description and any(type(each).__name__ == "Statement" for each in gc.get_referents(cursor)):
        return Handle("a cursor with rows to fetch", (cursor.connection,), probe=UNKNOWN, origin=Origin.TOUCHED)
    columns = tuple(column[0] for column in cursor.description or ())
    return Shape(make_cursor, (cursor.connection,), fill_cursor, columns, key=(cursor.connection,))


def make_cursor(connection: Any) -> Any:
    return connection.cursor()


def fill_cursor(cursor: Any, *columns: str) -> None:
    sqlite3.Cursor.execute(cursor, _select(columns) if columns else "").fetchall()


def _select(names: tuple[str, ...]) -> str:
    return "select " + ", ".join('null as "{}"'.format(name.replace('"', '""')) for name in names)


def make_row(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    connection = sqlite3.Connection(":memory:")
    try:
        return sqlite3.Row(connection.execute(_select(names)), values)
    finally:
        connection.close()


ADAPTER = Adapter(
    values={
        "Connection": _describe_connection,
        "Cursor": _describe_cursor,
        "Row": lambda row: Shape(make_row, (tuple(row.keys()), tuple(row)), value=True),
    }
)
