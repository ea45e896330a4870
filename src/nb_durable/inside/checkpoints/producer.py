"""Items that are made as they are asked for. To go on, the loop asks for the finished ones again.

That is right only if asking has no effects, and gives the same items.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from nb_durable.analysis.usage import globals_behind
from nb_durable.faults import contained
from nb_durable.inside.checkpoints import bars
from nb_durable.inside.checkpoints.loop import loop
from nb_durable.inside.checkpoints.pace import guess_cost
from nb_durable.inside.context import CallContext
from nb_durable.observe import Watch
from nb_durable.session import clock
from nb_durable.state import LiveValue

_SHARE, _ALLOWANCE, _LONGEST_STRIDE = 0.01, 0.002, 1 << 14  # of the loop's time, and seconds more, for samples
_MOST_HELD = 0.25  # by `guess_cost`: about 250 MB
# These hand out copies, so the loop may change them as it goes: `df.loc[i] = …` under `df.iterrows()`.
_COPYING = ("pandas", "polars", "pyarrow", "datasets", "torch.utils.data", "sqlite3")
_UNCHANGING = (type(None), int, float, str, bytes, range, type, FunctionType)


class Given(NamedTuple):
    """What a loop had been given at a checkpoint. It is stored as a list."""

    taken: int = -1
    samples: Collection[Any] = ()  # each is an item's index and its fingerprint
    sources: dict[str, str] | None = None  # the fingerprints of the variables that the items come from


class Producer:
    def __init__(self, context: CallContext, reads: Iterable[str]) -> None:
        """`reads`: the variables that the loop's head mentions."""
        self._context, self._scope, self._namespace = context, context.session.scope, context.session.namespace
        self.obstacle: str | None = None  # why it must not be asked again
        self._samples: list[Any] = []
        self._index = 0
        self._effects: Watch | None = None
        self._began, self._spent = clock.now(), 0.0
        self._names = sorted(globals_behind(reads, self._namespace) & self._namespace.keys())
        self._tokens: dict[str, str] | None = None  # not until a checkpoint, since most loops are over too soon
        self.held: list[Any] | None = []  # what `difference` has taken, unless that was too much to hold

    # Making checkpoints

    def given(self, taken: int) -> Given:
        return Given(taken, self._samples, self._tokens)

    def check_sources(self) -> None:
        """Sets `obstacle` if a later execution could not be given the same."""
        tokens = {}
        for name in self._names:
            if _is_exempt(value := self._namespace.get(name)):
                continue
            if not LiveValue(self._namespace, value).handles:
                tokens[name] = self._scope.fingerprint(value)
            elif not _is_iterator(value):  # an iterator is a live value, which `remade.py` sees to
                self._note_obstacle(f"its items may come from `{name}`, which cannot be asked for them again")
        self._tokens = tokens if self._tokens is None else self._tokens
        for name in (name for name, token in self._tokens.items() if tokens.get(name) != token):
            self._note_obstacle(f"`{name}` changes, and its items come from there (loop over a list of them)")

    def _note_obstacle(self, why: str) -> None:
        self.obstacle = self.obstacle or why

    def watching(self, iterator: Iterator[Any], first: int) -> Iterator[Any]:
        """The same items. No frame of ours is on the stack while one is made."""
        self._index, self._samples = first, [each for each in self._samples if each[0] < first]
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
        self._files_changed, self._streams = len(self._files.changes), self._scope.process.seeded_streams()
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
            # A shuffle draws for the first item, before the body can have drawn.
            if self._index and self._scope.process.seeded_streams() != self._streams:
                self._note_obstacle("taking an item draws from a seeded stream, so it would not be the same twice")
            self._samples.append((self._index, self._scope.fingerprint(item)))
        self._index += 1
        self._spent += clock.now() - began
        return item

    # Going on

    def difference(self, iterator: Iterator[Any], given: Given, rebound: Collection[str]) -> str | None:
        """Takes the finished items, as far as they are the same. `rebound`: the variables that a restore will set."""
        __tracebackhide__ = True
        quiet, self._tokens, room = self._context.session.observer.quiet, given.sources, _MOST_HELD
        with quiet(), contained(self._note_obstacle):
            self.check_sources()
        if why := self.obstacle:
            return why
        if self.reads_from(rebound) and any(_is_iterator(self._namespace[name]) for name in self._names):
            return "its items cannot be asked for a third time"
        expected, index = dict(given.samples), -1
        for index, item in enumerate(islice(iterator, max(given.taken, 0))):
            if self.held is not None:
                self.held.append(item)
                self.held = self.held if (room := room - guess_cost([item])) > 0 or not index else None
            if index in expected:
                with quiet():
                    if self._scope.fingerprint(item) != expected[index]:
                        return "its first items are not the same"
        if index != given.taken - 1:
            return "it has fewer items"
        self._samples = list(given.samples)
        return None

    def let_go(self) -> Iterator[Any]:
        """The items that are held, each freed once it has been used."""
        held, self.held = deque(self.held or ()), []
        return (held.popleft() for _ in range(len(held)))

    def reads_from(self, names: Collection[str]) -> bool:
        """Whether its iterator may hold on to objects that these variables held."""
        return any(name in names and not isinstance(self._namespace[name], _UNCHANGING) for name in self._tokens or ())

    def make_again(self, make: Callable[[], Iterable[Any]], taken: int, streams: Any) -> Iterator[Any]:
        """Over the restored objects, and past the finished items. `streams`: as the loop first found them."""
        process = self._scope.process
        restored = process.seeded_streams()
        process.set_streams(streams)
        deque(islice(iterator := iter(make()), taken), maxlen=0)
        process.set_streams(restored)
        return iterator


def _is_iterator(value: object) -> bool:
    return hasattr(type(value), "__next__")


def _is_exempt(value: object) -> bool:
    kind = type(value)
    is_library = issubclass(kind, ModuleType) or value is loop or str(kind.__module__).startswith(_COPYING)
    return is_library or kind is loop or bars.is_bar(value)
