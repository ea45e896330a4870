"""The front ends on one kernel: which requests are the notebook's, and when each was sent."""

from __future__ import annotations

import math
import time
from datetime import datetime
from typing import Any

from nb_durable.analysis.cells import Cell, Outline

_SIGNS_OF_A_NOTEBOOK = frozenset({"cellId", "deletedCells"})  # in a request's metadata


class Clients:
    def __init__(self, first: dict[str, Any]) -> None:
        """`first`: the request that loads the extension."""
        self._lags: dict[str | None, float] = {}  # by session: our clock less theirs, at most
        self._signs: set[str] = set()
        self._session = _session(first)
        asked = first.get("content", {})
        # Some clients keep even the notebook's own cells out of the history.
        self._historyless = not (asked.get("silent") or asked.get("store_history", True))
        self.sent_at(first)
        self._learn(first)

    def sent_at(self, request: dict[str, Any]) -> float:
        """By our clock. A request may have waited in the queue for hours, and its sender's clock may be wrong."""
        now, date = time.time(), request.get("header", {}).get("date")
        if not isinstance(date, datetime):
            return now
        session = _session(request)
        self._lags[session] = min(self._lags.get(session, math.inf), now - date.timestamp())
        return date.timestamp() + self._lags[session]

    def is_inspection(self, cell: Cell, info: Any) -> bool:
        """A front end's own question, such as a variable explorer's."""
        if cell.options or info.store_history:
            self._historyless = not (info.store_history or info.silent)
            return False
        return bool(info.silent or not (info.cell_id or self._historyless))

    def is_console(self, request: dict[str, Any], cell: Cell, outline: Outline | None, *, auto: bool) -> bool:
        """A console has a session of its own, and its requests lack what the notebook's have."""
        signs = _signs(request)
        if _session(request) == self._session:  # as two clients of one kernel manager are
            console = auto and signs < self._signs and not cell.options
        elif self._session is None or (signs and signs >= self._signs):  # the notebook, perhaps opened again
            console = False
        elif self._signs and not signs:
            console = True
        else:  # it may be the notebook in another front end
            console = bool(outline and not (cell.options or cell.ours or cell.digest in outline.digests))
        if not console:
            self._learn(request)
        return console

    def _learn(self, request: dict[str, Any]) -> None:
        if _session(request) != self._session:
            self._session, self._signs = _session(request), set()
        self._signs |= _signs(request)


def _session(request: dict[str, Any]) -> str | None:
    session: str | None = request.get("header", {}).get("session")
    return session


def _signs(request: dict[str, Any]) -> set[str]:
    return {*_SIGNS_OF_A_NOTEBOOK.intersection(request.get("metadata") or ())}
