"""Connections to servers, and the clients that hold them. Both are known by what they hold and what they can do."""

from __future__ import annotations

import re
import socket
import sys
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import filterfalse, islice
from typing import Any

from nb_durable import locality
from nb_durable.state.describers import handles, objects
from nb_durable.state.describers.by_name import describer_by_name, is_atom
from nb_durable.state.values import library
from nb_durable.state.values.shape import Describer, Description, Handle, Origin, Shape

# Settings that say how patient a client is, and not what it asks.
names_patience = re.compile(
    r"(?i)(?:timeouts?|retr(?:y|ies)|backoff|keep_?alive|max_?attempts|(?:max|pool)_\w*connections|max_pool_size|"
    r"pool_maxsize)(?:_?(?:m?s|secs?|seconds|count|limit|max|min|delay|wait|interval|factor|expiry|policy|config|on_\w+))*_?$"
).search
_names_address = re.compile(r"(?i)(?:^|_)(?:url|uri|host|hostname|endpoint|address|dsn)$").search
# Cookies that a load balancer renews with its answers, and hands out again to whoever has none.
_names_a_route = re.compile(r"__cf_bm|_cfuvid|__cflb|AWSALB\w*|ARRAffinity\w*").fullmatch
_SETTINGS: tuple[str, ...] = ("dsn", "host", "port", "user", "database", "dbname", "db", "schema", "autocommit")
_SETTINGS += ("endpoint_url", "region_name", "profile_name")
_FACTORIES = ("row_factory", "cursor_factory", "cursorclass")
_DATABASE_METHODS = ("cursor", "commit", "rollback")
_CONTAINERS = (list, tuple, deque, set)
# How far to look into an object for a sign that it is a client: in all, and in any one container.
_MOST_OBJECTS, _MOST_ITEMS = 400, 64
_names_connecting = re.compile(r"_*(?:on_)?connect(?:_\w+)?").fullmatch
# For each connection: the commands that have set it up, the latest last.
_set_up: weakref.WeakKeyDictionary[Any, tuple[str, ...]] = weakref.WeakKeyDictionary()


def note_set_up(connection: object, command: str, *, adds_up: bool = False) -> None:
    """Unless it `adds_up`, as a change of folder does, a command that is sent twice counts once."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if (module := frame.f_globals.get("__name__")) == "__main__" or locality.is_local(module):
            break
        if _names_connecting(frame.f_code.co_name):
            return  # the library says that over each new connection
    with suppress(TypeError):  # it takes no weak reference
        _set_up[connection] = (*(each for each in set_up_of(connection) if adds_up or each != command), command)


def set_up_of(connection: object) -> tuple[str, ...]:
    return next((commands for each, commands in list(_set_up.items()) if each is connection), ())


def set_up_within(obj: object) -> tuple[tuple[str, ...], ...]:
    """That of a connection, or of those in a pool, whichever of them had it."""
    held = {id(obj), *(id(part) for _, part in _within(obj))} if _set_up else ()
    return tuple(sorted({commands for each, commands in list(_set_up.items()) if id(each) in held}))


def _within(obj: object) -> Iterator[tuple[object, object]]:
    """The object and its nearest parts, each with its name. Nothing that it defines is called."""
    found: list[tuple[object, Any]] = [("", obj)]
    seen = {id(obj)}
    for _, each in islice(found, _MOST_OBJECTS):  # grows as it is read
        kind: type = type(each)
        if kind in _CONTAINERS:
            parts = [("", item) for item in islice(each, _MOST_ITEMS)]
        elif kind is dict:  # its keys are data, unless it holds the arguments for making a connection
            parts = [(key if "port" in each else "", part) for key, part in islice(each.items(), _MOST_ITEMS)]
        elif library.owns_instances(kind):
            parts = list(islice(objects.python_attributes(each).items(), 2 * _MOST_ITEMS))
        else:
            continue
        yield from parts
        found += (part for part in parts if not is_atom(type(part[1])) and id(part[1]) not in seen)
        seen.update(id(part) for _, part in parts)


def is_connection(obj: object) -> bool:
    """A socket, a file over one, or an object that is all protocol."""
    raw = _attribute(_attribute(obj, "buffer") or obj, "raw") if type(obj).__module__ == "_io" else obj
    is_listed = describer_by_name(type(obj), BY_NAME) in BY_NAME.values()
    return is_listed or locality.is_a(raw, socket.SocketIO) or _is_database_connection(obj)


def _connects(name: object, part: object) -> bool:
    secures = "ssl" in sys.modules and locality.is_a(part, sys.modules["ssl"].SSLContext)
    return secures or (part is None and name in ("sock", "_sock")) or (not is_atom(type(part)) and is_connection(part))


def _is_address(name: object, part: object) -> bool:
    is_url = type(part) is str and name != "" and part.startswith(("http://", "https://"))
    return is_url or (part is not None and type(name) is str and bool(_names_address(name)))


def _holds(obj: object, test: Callable[[object, object], bool]) -> bool:
    cls: type = type(obj)
    return library.owns_instances(cls) and any(test(name, part) for name, part in _within(obj))


def holds_connection(obj: object) -> bool:
    """Whether it is a library's object that has a connection, or a place for one."""
    return is_connection(obj) or _holds(obj, _connects)


def is_client(obj: object) -> bool:
    """Whether it is a library's object that talks to a server, or at least knows the address of one."""
    return is_connection(obj) or _holds(obj, lambda name, part: _is_address(name, part) or _connects(name, part))


def describe_connection(connection: Any) -> Shape:
    """Its inner state is that of a conversation with the server, which a new connection must not be given."""
    if answers := handles.signs_of_closing(connection):
        return handles.leftover("a closed connection", answers)
    settings: list[tuple[str, object]] = []
    for source in (connection, *(_attribute(connection, name) for name in ("info", "meta"))):
        found = ((name, _attribute(source, name)) for name in _SETTINGS)
        settings += [each for each in found if each[1] is not None and is_atom(type(each[1]))]
    patience = [each for each in objects.python_attributes(connection).items() if names_patience(each[0])]
    factories = filter(None, (_attribute(connection, name) for name in _FACTORIES))
    remembers = locality.is_a(connection, socket.socket) or follows_database_api(type(connection))
    state = [*settings, *factories, *set_up_of(connection)]
    return Handle(handles.a(connection), state, probe=patience, origin=Origin.TOLD if remembers else Origin.MADE)


def _attribute(obj: object, name: str) -> object:
    """Without `__getattr__`, through which a client may answer to any name."""
    with suppress(Exception):
        return object.__getattribute__(obj, name)
    return None


def describe_cookies(cookies: object) -> Shape:
    """A jar or its policy, without the time of the last request."""
    shape = objects.as_attributes(cookies, frozenset({"_now"}))
    if "_cookies" in (attributes := shape.state[0]):
        kept: dict[str, dict[str, dict[str, object]]] = {}
        for domain, paths in attributes["_cookies"].items():
            for path, named in paths.items():
                for name in filterfalse(_names_a_route, named):
                    kept.setdefault(domain, {}).setdefault(path, {})[name] = named[name]
        attributes["_cookies"] = kept
    return shape


def follows_database_api(cls: type) -> bool:
    return not locality.is_users(cls) and all(locality.defines(cls, name) for name in _DATABASE_METHODS)


def _is_database_connection(obj: Any) -> bool:
    """An embedded database has the same methods, but no socket: its content would be lost."""
    cls = type(obj)
    if not follows_database_api(cls):
        return False
    return locality.defines(cls, "fileno") or any(locality.is_a(part, socket.socket) for _, part in _within(obj))


def describe_database(otherwise: Describer, connection: Any) -> Description:
    return describe_connection(connection) if _is_database_connection(connection) else otherwise(connection)


# Their sockets are hidden in native code, come and go by themselves, or lie beneath caches that every request fills.
# Without its entry here, each would cost a re-run.
BY_NAME: dict[str, Describer] = dict.fromkeys(
    (
        *("_socket.socket", "http.HTTPConnection", "aiohttp.BaseConnector", "grpc.Channel", "pyodbc.Connection"),
        *(
            "pymongo.MongoClient",
            "pymongo.AsyncMongoClient",
            "botocore.BaseClient",
            "botocore.Session",
            "boto3.Session",
        ),
    ),
    describe_connection,
) | {
    "urllib3.PoolManager": lambda manager: Handle(
        "a pool of connections", (manager.headers, getattr(manager, "proxy", None))
    )
}
