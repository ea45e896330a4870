"""sqlite3. Its trace callback cannot stop a statement, so connections are made from hooked subclasses."""

from __future__ import annotations

import functools
import os
import sys
from functools import partial
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from nb_durable.observe.databases.statements import change_made_by
from nb_durable.observe.events import EventHub
from nb_durable.observe.hooking import ALWAYS, Args, HookPatcher, Kwargs, argument, hooked
from nb_durable.observe.places import absolute

_EXECUTES = ("execute", "executemany", "executescript")


def install(patcher: HookPatcher, events: EventHub) -> None:
    patcher.on_import("sqlite3", partial(_install_sqlite, patcher, events))


def _install_sqlite(patcher: HookPatcher, events: EventHub, module: ModuleType) -> None:
    def executing(args: Args, kwargs: Kwargs) -> None:
        connection = args[0].connection if isinstance(args[0], module.Cursor) else args[0]
        if len(args) > 1 and isinstance(args[1], str) and (path := getattr(connection, "_nbd_path", None)):
            events.use_database(path, change_made_by(args[1]))

    def subclass(base: type, slots: tuple[str, ...] = (), **methods: Any) -> type:
        """A class that passes for `base`, and whose statements are seen."""
        methods |= {name: hooked(getattr(base, name), name, executing, events) for name in _EXECUTES}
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
        if not path or len(args) > 5 or not isinstance(factory, type):
            return None
        events.use_database(path, None)
        kwargs["factory"] = connection_class(factory)
        return lambda connection: setattr(connection, "_nbd_path", path)

    patcher.wrap(module, "connect", connecting, when=ALWAYS)
    patcher.rebind(vars(sys.modules["sqlite3.dbapi2"]))


def _sqlite_file(database: object) -> str | None:
    if not absolute(database):
        return None
    name = os.fsdecode(database)  # type: ignore[arg-type]
    if name.startswith("file:"):
        url = urlsplit(name)
        name = "" if "mode=memory" in url.query else unquote(url.path)
    return None if name in ("", ":memory:") else absolute(name)
