"""The events of all runs, read from their journals.

The server keeps no list of them. An event's id is the reader's whole position, so a stream resumes with no gap and no
repeat even across a restart: a horizon, before which all was sent, and a count for each run that has moved since.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from nb_durable.errors import Refusal, bad_input
from nb_durable.journal import RunRef
from nb_durable.runs.archive import chain_records, side_records
from nb_durable.runs.events import event_of
from nb_durable.runs.history import in_order
from nb_durable.runs.records import Ended, Json, Record

_LAG = 60_000  # milliseconds that a record may take from being dated to being readable
_SHORT = 8
POSITION = rf"^[0-9]{{1,15}}(-[0-9a-f]{{{_SHORT}}}\.[0-9]{{1,12}})*$"


class Feed:
    def __init__(self, runs: Callable[[], list[RunRef]], position: str | None) -> None:
        """With no position, it begins now."""
        if position and not re.fullmatch(POSITION, position):
            raise bad_input(
                "Last-Event-ID", "Last-Event-ID is not an id that this stream gave. Leave it out to begin now."
            )
        horizon, *counts = (position or str(_now())).split("-")
        self._runs, self._horizon = runs, int(horizon)
        self._counts = {count[:_SHORT]: int(count[_SHORT + 1 :]) for count in counts}
        self._seen: dict[str, tuple[object, int]] = {}  # by run: how it stood when it was read, and its last time

    @property
    def position(self) -> str:
        return "-".join([str(self._horizon), *(f"{run}.{count}" for run, count in self._counts.items())])

    def poll(self) -> list[tuple[str, Json]]:
        """The events since the last poll, each with the position after it."""
        began, refs = _now(), self._runs()
        found: list[tuple[str, Json]] = []
        for ref in reversed(refs):
            with suppress(Refusal):  # a run that does not authenticate has nothing to say
                found += self._news(ref)
        self._horizon = max(self._horizon, began - _LAG)
        present = {ref.id[:_SHORT] for ref in refs}
        quiet = {run for run, (_, last) in self._seen.items() if last < self._horizon}
        self._counts = {run: count for run, count in self._counts.items() if run in present and run not in quiet}
        return found

    def _news(self, ref: RunRef) -> Iterator[tuple[str, Json]]:
        run, last = ref.id[:_SHORT], Record.decode(head := ref.last())
        if run not in self._counts and isinstance(last, Ended) and _time(last) < self._horizon:
            return
        stamp = head, ref.size()
        if run in self._seen and self._seen[run][0] == stamp:
            return
        with ref.read() as reader:
            # Beside a live owner, the side log may be further on than the chain that was read.
            side = (event for event in side_records(reader) if event.seq <= len(reader.records))
            records = [record for _, _, record in in_order(chain_records(reader), side)]
        # A head is put in place before its record, which must not be taken for read.
        self._seen[run] = (reader.records[-1], stamp[1]), max(map(_time, records))
        fresh = (index for index, record in enumerate(records) if _time(record) >= self._horizon)
        for index in range(self._counts.get(run, next(fresh, len(records))), len(records)):
            self._counts[run] = index + 1
            if event := event_of(ref.id, records[index]):
                yield self.position, event


def _now() -> int:
    return int(time.time() * 1000)


def _time(record: Record) -> int:
    return round(record.at * 1000)
