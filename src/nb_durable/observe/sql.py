"""Databases in files: their use as inputs, and the statements that change them."""

from __future__ import annotations

import functools
import os
import sys
from functools import partial
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from nb_durable.observe import drivers
from nb_durable.observe.events import DECLARED, Access, Events, shown
from nb_durable.observe.file_log import Act
from nb_durable.observe.patches import ALWAYS, Args, Patches, argument, hooked
from nb_durable.observe.places import absolute
from nb_durable.observe.statements import change_made_by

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
    if verb:
        events.changing(path, Act.MARKED)
    for watch in events.watches:
        watch.statements.add(use)


def install(patches: Patches, events: Events) -> None:
    drivers.install(patches, events)
    patches.on_import("sqlite3", partial(_install_sqlite, patches, events))


def _install_sqlite(patches: Patches, events: Events, module: ModuleType) -> None:
    """Its native classes take no patches and its trace callback cannot stop a statement, so subclasses stand in."""

    def executing(args: Args, kwargs: dict[str, Any]) -> None:
        connection = args[0].connection if isinstance(args[0], module.Cursor) else args[0]
        if len(args) > 1 and isinstance(args[1], str) and (path := getattr(connection, "_nbd_path", None)):
            use_database(events, path, change_made_by(args[1]))

    watched = dict.fromkeys(_EXECUTES, partial(hooked, hook=executing, when=events.active))

    @functools.cache
    def cursor_class(base: Any) -> Any:
        return drivers.subclass(base, watched) if isinstance(base, type) else base

    def with_cursor(real: Any) -> Any:
        return lambda self, factory=module.Cursor: real(self, cursor_class(factory))

    @functools.cache
    def connection_class(base: type) -> type:
        return drivers.subclass(base, watched | {"cursor": with_cursor}, slots=("_nbd_path",))

    def connecting(args: Args, kwargs: dict[str, Any]) -> Any:
        path, factory = _sqlite_file(argument(args, kwargs, 0, "database")), kwargs.get("factory", module.Connection)
        if not path or len(args) > 5 or not isinstance(factory, type):
            return None
        use_database(events, path, None)
        kwargs["factory"] = connection_class(factory)
        return lambda connection: setattr(connection, "_nbd_path", path)

    patches.wrap(module, "connect", connecting, when=ALWAYS)
    patches.rebind(vars(sys.modules["sqlite3.dbapi2"]))


def _sqlite_file(database: object) -> str | None:
    if not absolute(database):
        return None
    name = os.fsdecode(database)  # type: ignore[arg-type]
    if name.startswith("file:"):
        url = urlsplit(name)
        name = "" if "mode=memory" in url.query else unquote(url.path)
    return None if name in ("", ":memory:") else absolute(name)
