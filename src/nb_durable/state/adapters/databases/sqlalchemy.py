"""SQLAlchemy. An engine is known by its URL and, for SQLite, by the database behind it."""

from __future__ import annotations

import inspect
import os
import re
from typing import Any

from nb_durable import locality
from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import connections, dispatch, handles, objects
from nb_durable.state.values.shape import Description, Handle, Origin, Shape


def _in_memory(engine: Any) -> list[Any]:
    """The connections that are the database, once it has anything in it."""
    drivers = (record.dbapi_connection for record in _idle(engine))
    found = [(each, dispatch.describe(each)) for each in drivers if each is not None]
    return [each for each, shape in found if isinstance(shape, Handle) and bytes in map(type, shape.state)]


def _describe_engine(engine: Any) -> Shape:
    url, files, memory = engine.url, [], []
    if url.get_backend_name() in ("sqlite", "duckdb"):
        if url.database in (None, "", ":memory:"):
            memory = _in_memory(engine)
        else:
            files = [os.path.abspath(url.database)]
    state = url.render_as_string(hide_password=True), *memory, *_options(engine), *_listeners(engine)
    set_up = connections.set_up_within([record.dbapi_connection for record in _idle(engine)])
    return Handle("a database engine", (*state, *set_up), files=files)


def _idle(engine: Any) -> list[Any]:
    """The records of the connections in its pool."""
    pool = vars(engine.pool)
    queue = getattr(pool.get("_pool"), "queue", ())
    return [*pool.get("_all_conns", ()), *filter(None, [pool.get("connection")]), *queue]


def _listeners(engine: Any) -> list[Any]:
    """The user's functions that it calls, as one does that sets up each new connection."""
    events = (getattr(each.dispatch, name) for each in (engine, engine.pool) for name in each.dispatch._event_names)
    homes = ((each, getattr(each, "__module__", None)) for listeners in events for each in listeners)
    return [each for each, home in homes if home == "__main__" or locality.is_local(home)]


def _options(engine: Any) -> list[tuple[str, Any]]:
    """Those that its URL does not show, such as a schema in `connect_args`."""
    given = inspect.getclosurevars(engine.pool._creator).nonlocals if inspect.isfunction(engine.pool._creator) else {}
    implied = engine.dialect.create_connect_args(engine.url)[1]
    options = {name: value for name, value in given.get("cparams", {}).items() if implied.get(name) != value}
    options |= engine.get_execution_options()
    return [each for each in sorted(options.items()) if _is_plain(each[1]) and not connections.names_patience(each[0])]


def _is_plain(value: object) -> bool:
    """The driver's own objects, such as a TLS context, do not choose the data."""
    return type(value) in (str, int, bool, dict)


def _describe_connection(connection: Any) -> Shape:
    if connection.closed:
        return handles.leftover("a closed connection")
    is_sqlite = connection.engine.url.get_backend_name() == "sqlite"
    driver = connection.connection.dbapi_connection
    beneath = [driver] if is_sqlite else connections.set_up_of(driver)
    return Handle("a connection to a database", (connection.engine, *beneath))


def _describe_session(session: Any) -> Shape:
    unsent = len(session.new), len(session.dirty), len(session.deleted)
    return Handle("a database session", (session.bind, unsent), origin=Origin.MADE)


def _describe_result(result: Any) -> Shape:
    spent = getattr(result, "_soft_closed", False) or getattr(result, "closed", False)
    return handles.leftover("a result that had been read") if spent else handles.unknown(result)


def _describe_schema(item: Any) -> Shape:
    # Tables and mappers register themselves all over the library, so none is made from a record.
    return Handle(handles.a(item), (re.sub(r"0x\w+", "", repr(item)), *sorted(getattr(item, "tables", ()))))


def _describe_state(state: Any) -> Description:
    if not state.session_id:
        return objects.by_pickling(state)
    return Handle("a row that a session is tracking", (state.session, *sorted(state.committed_state)))


ADAPTER = Adapter(
    values={
        "Engine": _describe_engine,
        "Connection": _describe_connection,
        "Session": _describe_session,
        "sessionmaker": lambda maker: Handle("a maker of sessions", (maker.kw.get("bind"),), origin=Origin.MADE),
        "Result": _describe_result,
        "InstanceState": _describe_state,
        **dict.fromkeys(("SchemaItem", "Mapper", "registry"), _describe_schema),
        **dict.fromkeys(("QueryableAttribute", "ClassManager"), lambda each: Handle(handles.a(each))),
    }
)
