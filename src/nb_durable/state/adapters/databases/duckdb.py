"""DuckDB. A database in a file is an input as a file; one in memory is known by its tables' content."""

from __future__ import annotations

import sys
from collections.abc import Set
from typing import Any

import duckdb

from nb_durable.state.adapters.interface import Adapter, Shared
from nb_durable.state.describers import handles
from nb_durable.state.values.shape import Handle, Origin, Shape

_CATALOG = """
    select database_name, schema_name, table_name, sql from duckdb_tables()
    union all select database_name, schema_name, null, sql from duckdb_views() where not internal
    union all select database_name, schema_name, null, concat(sql, last_value) from duckdb_sequences()
    order by all
"""
# What these do belongs to one connection, and a cursor cannot see it.
_PRIVATE = frozenset({"register", "unregister", "create_function", "temp", "temporary", "begin", "macro", "prepare"})
# The names of the options as first seen. A query that loads an extension brings more, but has set nothing.
_OPTIONS: list[str] = []


def _may_advance(mentioned: Set[str]) -> bool:
    fetches = any(each.startswith("fetch") or each in ("df", "pl", "arrow") for each in mentioned)
    leaves_rows = (
        "execute" in mentioned
        and "select" in mentioned
        and not fetches
        and mentioned.isdisjoint(("create", "insert", "copy"))
    )
    takes_rows = fetches and mentioned.isdisjoint(("execute", "sql", "query", "table")) and "df" not in mentioned
    return leaves_rows or takes_rows or not mentioned.isdisjoint(_PRIVATE)


def _contents(connection: Any) -> tuple[list[str], list[Any]]:
    """Its files, and the content of what it has in memory. A cursor leaves the connection's own result alone."""
    with connection.cursor() as cursor:
        paths = dict(cursor.execute("select database_name, path from duckdb_databases() where not internal").fetchall())
        content: list[Any] = []
        for *path, table, sql in cursor.execute(_CATALOG).fetchall():
            if not paths.get(path[0]):
                content.append(sql)
                if table:
                    name = ".".join('"{}"'.format(part.replace('"', '""')) for part in (*path, table))
                    content += cursor.execute(f"select sum(hash(rowid, each_row)) from {name} each_row").fetchone()
    return sorted(filter(None, paths.values())), content


def _options(connection: Any) -> list[str | None]:
    with connection.cursor() as cursor:
        options = dict(cursor.execute("select name, value from duckdb_settings()").fetchall())
    _OPTIONS[:] = _OPTIONS or options
    return list(map(options.get, _OPTIONS))


def _describe_connection(connection: Any) -> Shape:
    try:
        files, content = _contents(connection)
    except duckdb.ConnectionException:
        return handles.leftover("a closed connection")
    what = "a connection to a database" if files else "a database in memory"
    return Handle(
        what, (*files, *content), probe=_options(connection), origin=Origin.TOUCHED, files=files, moved_by=_may_advance
    )


def _describe_relation(relation: Any) -> Shape:
    # It does not say which connection is its own.
    values = list(vars(sys.modules["__main__"]).values())
    connections = [each for each in values if isinstance(each, duckdb.DuckDBPyConnection)]
    return Handle("a query that has yet to run", (*connections, *_default_in_use()), origin=Origin.MADE)


def _default_in_use() -> tuple[Any, ...]:
    connection = duckdb.default_connection()
    return (connection,) if any(_contents(connection)) else ()


VALUES = {"DuckDBPyConnection": _describe_connection, "DuckDBPyRelation": _describe_relation}
ADAPTER = Adapter(shared=Shared(_default_in_use), values=VALUES)
