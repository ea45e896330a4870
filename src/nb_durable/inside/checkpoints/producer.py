"""Items that are made as they are asked for. To go on, the loop asks for the finished ones again.

That is right only if asking has no effects, and gives the same items.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from nb_durable.analysis.usage import globals_behind
from nb_durable.faults import contained
from nb_durable.inside.checkpoints import bars
from nb_durable.inside.checkpoints.loop import loop
from nb_durable.inside.context import CallContext
from nb_durable.observe import Watch
from nb_durable.session import clock
from nb_durable.state import LiveValue

_SHARE, _ALLOWANCE, _LONGEST_STRIDE = 0.01, 0.002, 1 << 14  # of the loop's time, and seconds more, for samples
# These hand out copies, so the loop may change them as it goes: `df.loc[i] = …` under `df.iterrows()`.
_COPYING = ("pandas", "polars", "pyarrow", "datasets", "torch.utils.data", "sqlite3")

Samples = list[Any]  # each is an item's index and its fingerprint


class Producer:
    def __init__(self, context: CallContext, reads: Iterable[str]) -> None:
        """`reads`: the variables that the loop's head mentions."""
        self._context, self._scope, self._namespace = context, context.session.scope, context.session.namespace
        self.obstacle: str | None = None  # why it must not be asked again
        self.samples: Samples = []
        self._index = 0
        self._effects: Watch | None = None
        self._began, self._spent = clock.now(), 0.0
        self._sources = {
            name: self._namespace[name]
            for name in globals_behind(reads, self._namespace) & self._namespace.keys()
            if not _is_exempt(self._namespace[name])
        }
        self._tokens: dict[str, str] = {}
        with contained(self._note_obstacle):
            for name, value in self._sources.items():
                if LiveValue(self._namespace, value).handles:
                    self._note_obstacle(f"its items may come from `{name}`, which cannot be asked for them again")
            self.note_sources()

    def note_sources(self) -> None:
        """A restore gives variables new objects, while the iterator holds the old ones. So both must stay the same."""
        self._tokens = {name: self._token(name) for name in self._sources}

    def changed_source(self) -> str | None:
        return next((name for name, token in self._tokens.items() if self._token(name) != token), None)

    def _token(self, name: str) -> str:
        return self._scope.fingerprint([self._sources[name], self._namespace.get(name)])

    def _note_obstacle(self, why: str) -> None:
        self.obstacle = self.obstacle or why

    def watching(self, iterator: Iterator[Any], first: int) -> Iterator[Any]:
        """The same items. No frame of ours is on the stack while one is made."""
        self._index = first
        return chain.from_iterable(self._stretches(iterator))

    def _stretches(self, iterator: Iterator[Any]) -> Iterator[Iterator[Any]]:
        """Each item is sampled, unless they come too fast for that."""
        stride = 0
        try:
            while not self.obstacle:
                began, sampled = clock.now(), self._index
                self._watch_effects()
                self._spent += clock.now() - began
                yield map(self._sample, islice(iterator, 1))
                if self._index == sampled:
                    return
                behind = self._spent > _ALLOWANCE + _SHARE * (clock.now() - self._began)
                if stride := min(2 * stride + 1, _LONGEST_STRIDE) * behind:
                    self._index += stride
                    yield islice(iterator, stride)
            yield iterator
        finally:
            self._stop_watching()

    def _watch_effects(self) -> None:
        start = self._context.start
        assert start and start.body
        self._files = start.body.outside.files
        self._files_changed = len(self._files.changes)
        self._effects = self._context.session.observer.watch(digest=None, on_mark=lambda what: None, only=())

    def _stop_watching(self) -> None:
        watch, self._effects = self._effects, None
        with contained(self._note_obstacle):
            seen = watch.stop() if watch else None
            if seen and (seen.marks or seen.remote or len(self._files.changes) > self._files_changed):
                self._note_obstacle("taking an item reaches outside the process, so it is not done twice")

    def _sample(self, item: object) -> object:
        began = clock.now()
        self._stop_watching()
        with self._context.session.observer.quiet(), contained(self._note_obstacle):
            self.samples.append((self._index, self._scope.fingerprint(item)))
        self._index += 1
        self._spent += clock.now() - began
        return item

    def gives_again(self, iterator: Iterator[Any], count: int, samples: Samples, held: list[Any] | None) -> bool:
        """Take that many items, and say whether they are the sampled ones. They are added to `held`."""
        __tracebackhide__ = True
        expected, index = dict(samples), -1
        for index, item in enumerate(islice(iterator, max(count, 0))):
            if held is not None:
                held.append(item)
            with self._context.session.observer.quiet():
                if index in expected and self._scope.fingerprint(item) != expected[index]:
                    return False
        return index == count - 1


def is_copying(value: object) -> bool:
    return str(type(value).__module__).startswith(_COPYING)


def _is_exempt(value: object) -> bool:
    """An iterator or a bar in a variable is a live value, which `remade.py` sees to."""
    kind = type(value)
    is_library = kind is type(sys) or value is loop or is_copying(value)
    return is_library or kind is loop or bars.is_bar(value) or hasattr(kind, "__next__")
