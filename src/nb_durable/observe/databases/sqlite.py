"""sqlite3. Its trace callback cannot stop a statement, so connections are made from hooked subclasses."""

from __future__ import annotations

import functools
import gc
import itertools
import os
import sys
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from nb_durable.observe.databases.statements import change_made_by
from nb_durable.observe.events import EventHub
from nb_durable.observe.hooking import ALWAYS, Args, HookPatcher, Kwargs, argument, hooked
from nb_durable.observe.native_classes import wrap_method
from nb_durable.observe.places import absolute
from nb_durable.patterns import regex

_EXECUTES = ("execute", "executemany", "executescript")
_IPYTHONS_NAMES = ("In", "Out", "get_ipython", "exit", "quit", "open")
_ATTACHED = regex(r"(?i)\battach\s+(?:database\s+)?['\"]([^'\"]+)").findall
_CREATES_IN_MAIN = regex(r"(?i)\s*create\s+table\s[^.(;]*?(\(|\sas\s)[^;]*[;\s]*").fullmatch


def install(patcher: HookPatcher, events: EventHub) -> None:
    patcher.on_import("sqlite3", partial(_install_sqlite, patcher, events))


def _install_sqlite(patcher: HookPatcher, events: EventHub, module: ModuleType) -> None:
    def executing(args: Args, kwargs: Kwargs) -> None:
        connection = args[0].connection if isinstance(args[0], module.Cursor) else args[0]
        if len(args) < 2 or not isinstance(sql := args[1], str):
            return
        if hasattr(connection, "_nbd_path") and "attach" in sql.lower():
            del connection._nbd_path  # from now on it is asked for its files
        if not events.active:
            return
        if hasattr(connection, "_nbd_path"):
            if path := connection._nbd_path:
                events.use_database(path, change_made_by(sql))
            return
        files = _files_of(module, connection) | {name: _sqlite_file(name) for name in _ATTACHED(sql)}
        for name, path in files.items():
            if path:
                events.use_database(path, None if name != "main" and _CREATES_IN_MAIN(sql) else change_made_by(sql))

    def subclass(base: type, slots: tuple[str, ...] = (), **methods: Any) -> type:
        """A class that passes for `base`, and whose statements are seen."""
        methods |= {name: hooked(getattr(base, name), name, executing, events, ALWAYS) for name in _EXECUTES}
        body = {name: functools.wraps(getattr(base, name))(method) for name, method in methods.items()}
        return type(base.__name__, (base,), body | {"__module__": base.__module__, "__slots__": slots})

    cursor_class = functools.cache(subclass)

    @functools.cache
    def connection_class(base: Any) -> type:
        def cursor(self: Any, factory: Any = module.Cursor) -> Any:
            return base.cursor(self, cursor_class(factory) if isinstance(factory, type) else factory)

        return subclass(base, ("_nbd_path",), cursor=cursor)

    def connecting(args: Args, kwargs: Kwargs) -> Any:
        path, factory = _sqlite_file(argument(args, kwargs, 0, "database")), kwargs.get("factory", module.Connection)
        if len(args) > 5 or not isinstance(factory, type):
            return None
        if path:
            events.use_database(path, None)
        kwargs["factory"] = connection_class(factory)
        return lambda connection: setattr(connection, "_nbd_path", path)

    patcher.wrap(module, "connect", connecting, when=ALWAYS)
    patcher.rebind(vars(sys.modules["sqlite3.dbapi2"]))
    if _has_older_connection(module, events):
        for kind, name in itertools.product((module.Connection, module.Cursor), _EXECUTES):
            wrap_method(patcher, kind, name, partial(hooked, name=name, hook=executing, listener=events))


def _has_older_connection(module: ModuleType, events: EventHub) -> bool:
    """Looking through all objects takes time, so that is done only if the notebook has made any."""
    variables = (name for name, value in events.namespace.items() if type(value) is not ModuleType)
    if all(str(name).startswith("_") or name in _IPYTHONS_NAMES for name in variables):
        return False
    older = [each for each in gc.get_referrers(module.Connection) if type(each) is module.Connection]
    return any(not str(_files_of(module, each).get("main")).endswith("history.sqlite") for each in older)


def _files_of(module: ModuleType, connection: Any) -> dict[str, str | None]:
    with suppress(module.Error):  # it is closed, or another thread's
        cursor = module.Cursor(connection)  # one of our own has no row factory
        rows = cursor.execute("pragma database_list").fetchall()
        return {os.fsdecode(name): _sqlite_file(file) for _, name, file in rows}
    return {}


def _sqlite_file(database: object) -> str | None:
    if not absolute(database):
        return None
    name = os.fsdecode(database)  # type: ignore[arg-type]
    if name.startswith("file:"):
        url = urlsplit(name)
        name = "" if "mode=memory" in url.query else unquote(url.path)
    return None if name in ("", ":memory:") else absolute(name)
