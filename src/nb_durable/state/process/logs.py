"""The logging set-up: levels, and the handlers that the notebook added."""

from __future__ import annotations

import logging
import sys
from collections.abc import Hashable
from operator import attrgetter
from typing import Any, cast
from weakref import WeakSet

from nb_durable.locality import importing, is_local_file
from nb_durable.patching import Patcher
from nb_durable.state.adapters.setting import GONE, Parts, Setting, SettingSnapshot

_UNSET = {"level": logging.NOTSET, "propagate": True, "disabled": False}
_switches = attrgetter(*_UNSET)
_DISABLE = ("", "disable")


class _Parts(dict[Any, Any]):
    assigned: frozenset[Hashable]
    """The parts that had been set by then, other than by an import."""


class Logging(Setting):
    """Parts are (logger's name, attribute). A library looks after the handlers of its own loggers."""

    users = ("logging",)

    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        self._handlers: WeakSet[logging.Handler] = WeakSet(logging.root.handlers)
        self._with_handlers: set[logging.Logger] = {logging.root}
        self._known: list[object] = []
        self._loggers: list[logging.Logger] = []
        self._seen: list[Any] = []
        self._switched: Parts = {}
        patcher.after(logging.Logger, "setLevel", lambda logger, level: self.assigned((logger.name, "level")))
        patcher.after(logging.Logger, "addHandler", self._added)

    def _added(self, logger: logging.Logger, hdlr: logging.Handler) -> None:
        caller: Any = sys._getframe(3)
        while caller.f_back and caller.f_globals.get("__package__") == "logging":
            caller = caller.f_back
        if not importing() and (logger is logging.root or is_local_file(caller.f_code.co_filename)):
            self._own(logger, hdlr)

    def _own(self, logger: logging.Logger, handler: logging.Handler) -> None:
        self._handlers.add(handler)
        self._with_handlers.add(logger)

    def read(self) -> Parts:
        table = logging.root.manager.loggerDict
        # A placeholder that has become a logger does not change the table's size, but does change its values.
        everything: list[object] = [logging.root, *table.values()]
        if everything != self._known:
            self._known, self._loggers = everything, [each for each in everything if isinstance(each, logging.Logger)]
        if (seen := list(map(_switches, self._loggers))) != self._seen:
            self._seen = seen
            self._switched = {
                (logger.name, name): getattr(logger, name)
                for logger in self._loggers
                for name, unset in _UNSET.items()
                if getattr(logger, name) != unset
            }
        parts = _Parts({**self._switched, _DISABLE: logging.root.manager.disable})
        parts.assigned = frozenset(self.assignments)
        for logger in self._with_handlers:
            if own := [(each, each.level, each.formatter) for each in logger.handlers if each in self._handlers]:
                parts[logger.name, "handlers"] = own
        return parts

    def significant(self, parts: Parts) -> Parts:
        """Not the levels that libraries give their loggers as they are imported."""
        return {
            part: [(type(each).__name__, level, getattr(formatter, "_fmt", None)) for each, level, formatter in value]
            if part[1] == "handlers"
            else value
            for part, value in parts.items()
            if part[0] in ("", "root") or part[1] == "handlers" or part in cast(_Parts, parts).assigned
        }

    def changes(self, before: SettingSnapshot) -> Parts:
        """A handler that was there before is named by its place, since no variable need hold it."""
        changes = {
            part: value
            for part, value in super().changes(before).items()
            if part[1] != "level" or part[0] == "root" or part in self.assignments  # else an import set it
        }
        for part, value in changes.items():
            if part[1] == "handlers" and value is not GONE:
                older = [handler for handler, _, _ in before.parts.get(part, ())]
                changes[part] = [(older.index(each) if each in older else each, *rest) for each, *rest in value]
        return changes

    def apply(self, changes: Parts) -> None:
        now, parts = self.read(), dict(changes)
        for part, value in changes.items():
            if part[1] == "handlers" and value is not GONE:
                parts[part] = [(now[part][each][0] if isinstance(each, int) else each, *rest) for each, *rest in value]
        self.write(parts)

    def write(self, parts: Parts) -> None:
        for (name, attribute), value in parts.items():
            logger = logging.getLogger(name)
            if (name, attribute) == _DISABLE:
                logging.disable(value)
            elif attribute == "handlers":
                logger.handlers = [each for each in logger.handlers if each not in self._handlers]
                for handler, level, formatter in () if value is GONE else value:
                    handler.level, handler.formatter = level, formatter
                    logger.handlers.append(handler)
                    self._own(logger, handler)
            elif attribute == "level":
                logger.setLevel(logging.NOTSET if value is GONE else value)
            else:
                setattr(logger, attribute, _UNSET[attribute] if value is GONE else value)
