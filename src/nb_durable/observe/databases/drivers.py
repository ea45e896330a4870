"""DB-API drivers, found by their shape as they are imported. Many send in native code, where no socket hook sees."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
from contextlib import suppress
from functools import partial
from types import FrameType, ModuleType

from nb_durable.faults import contained
from nb_durable.locality import attributes_of, is_a
from nb_durable.observe.databases.statements import change_on_server, sets_up_connection
from nb_durable.observe.events import EventHub
from nb_durable.observe.hooking import ALWAYS, Args, Hook, HookPatcher, Kwargs, argument, hooked, quiet
from nb_durable.observe.native_classes import wrap_method
from nb_durable.patterns import regex
from nb_durable.state.describers.connections import note_set_up

_HOOKED_ELSEWHERE = frozenset({"sqlite3", "_sqlite3", "aiosqlite", "duckdb", "_duckdb", "duckdb_engine", "sqlalchemy"})
_GIVEN_SQL = ("execute", "executemany", "executescript", "copy_expert", "stream", "copy")
_GIVEN_A_NAME = {"callproc": "CALL", "callfunc": "CALL", "copy_from": "COPY", "adbc_ingest": "COPY"}
_STATEMENT_NAMES = ("query", "sql", "operation", "command", "statement")
# The rest of the DB-API, and what pools call. None of it begins a change.
_HOUSEKEEPING = regex(
    r"_?connect|close|commit|rollback|begin|fetch(one|many|all)|nextset|ping|(set_)?autocommit"
    r"|__(init|a?next|a?iter|a?exit|del)__"
)


class Drivers:
    def __init__(self, patcher: HookPatcher, events: EventHub, connecting: Hook) -> None:
        self._patcher, self._events, self._connecting = patcher, events, connecting
        self._hooks: dict[str, Hook] = dict.fromkeys(_GIVEN_SQL, self._executing)
        self._hooks |= {name: partial(self._changing, verb) for name, verb in _GIVEN_A_NAME.items()}
        self._drivers: tuple[str, ...] = ()  # packages, each with a final dot
        self._wrappers: set[object] = set()
        self._judged: set[object] = set()  # the code of the hooked methods
        for name in list(sys.modules):
            self._imported(name)
        # Every import ends by releasing its lock. A hook there leaves no frame in the import itself.
        locks = importlib._bootstrap._ModuleLockManager  # type: ignore[attr-defined]
        patcher.after(locks, "__exit__", lambda lock, *error: self._imported(lock._name))

    def account_for(self, frames: list[FrameType]) -> bool:
        """Whether these frames send a statement that a hook here has judged, or a driver's housekeeping."""
        return bool(self._drivers) and any(
            frame.f_code in self._judged
            or (
                f"{frame.f_globals.get('__name__')}.".startswith(self._drivers)
                and _HOUSEKEEPING.fullmatch(frame.f_code.co_name)
            )
            for frame in frames
        )

    def _imported(self, name: str) -> None:
        names = attributes_of(module := sys.modules.get(name))
        # Async drivers tend to have no `paramstyle`, but they do have a module for cursors.
        is_driver = "paramstyle" in names or name.endswith(".cursors")
        if not (is_driver or f"{name}.".startswith(self._drivers)) or name == "__main__":
            return
        if not module or name.partition(".")[0] in _HOOKED_ELSEWHERE:
            return
        with quiet(), contained(self._events.note_lasting_fault):
            package = f"{names.get('__package__') or name}."
            family = [each for key, each in sys.modules.copy().items() if f"{key}.".startswith(package)]
            if any([self._hook_classes(each) for each in (family if is_driver else [module])]):  # noqa: C419
                self._drivers = tuple({*self._drivers, package})
            if "paramstyle" in names and inspect.isroutine(names.get("connect")):
                self._patcher.wrap(module, "connect", self._connecting, when=ALWAYS)
            elif "paramstyle" in names and is_a(names.get("connect"), type):
                self._patcher.wrap(module, "connect.__init__", self._connecting, when=ALWAYS)

    def _hook_classes(self, module: ModuleType) -> bool:
        """Its cursors, and its connections if they execute too. Returns whether it has any."""
        classes = {
            kind
            for kind in attributes_of(module).copy().values()
            if is_a(kind, type) and hasattr(kind, "execute")
            if any(hasattr(kind, method) for method in ("fetchone", "fetchall", "executemany", "cursor"))
            if kind.__module__.partition(".")[0] not in _HOOKED_ELSEWHERE
        }
        for kind in sorted(classes, key=lambda kind: len(kind.__mro__)):  # bases first
            for method, hook in self._hooks.items():
                if callable(real := getattr(kind, method, None)) and real not in self._wrappers:
                    wrap = partial(hooked, name=method, hook=hook, listener=self._events)
                    wrap_method(self._patcher, kind, method, wrap)
                    self._wrappers.add(getattr(kind, method))
                    self._judged.add(getattr(inspect.unwrap(real), "__code__", None))
        return bool(classes)

    def _executing(self, args: Args, kwargs: Kwargs) -> None:
        statement = argument(args, kwargs, 1, *_STATEMENT_NAMES)
        with suppress(Exception):  # psycopg composes statements, and will itself say what is wrong with one
            statement = statement if isinstance(statement, str) else statement.as_string(args[0])
        if isinstance(statement, bytes | bytearray):
            statement = os.fsdecode(bytes(statement))
        self._events.note_remote()
        if isinstance(statement, str) and sets_up_connection(statement):
            note_set_up(getattr(args[0], "connection", args[0]), f"{statement} {args[2:]!r}")
        if change := change_on_server(statement if isinstance(statement, str) else "SQL"):
            self._events.mark(change)

    def _changing(self, verb: str, args: Args, kwargs: Kwargs) -> None:
        self._events.note_remote()
        self._events.mark(f"ran {verb} on a database server")
