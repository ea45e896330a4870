"""Items that are made as they are asked for. To go on, the loop asks for the finished ones again.

That is right only if asking has no effects, and gives the same items. So every item is watched as it is made, and goes
into a digest. Where that would slow the loop, it makes no more checkpoints.
"""

from __future__ import annotations

import marshal
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import xxhash

from nb_durable.analysis.points import Point
from nb_durable.analysis.usage import globals_behind
from nb_durable.faults import contained
from nb_durable.inside.checkpoints import bars
from nb_durable.inside.checkpoints.frames import parts_used
from nb_durable.inside.checkpoints.loop import loop
from nb_durable.inside.checkpoints.pace import guess_cost
from nb_durable.inside.context import CallContext
from nb_durable.session import clock
from nb_durable.state import LiveValue

_SHARE, _ALLOWANCE = 0.04, 0.005  # of the loop's time, and seconds more, for watching its items
_FIRST_ITEMS = 32  # these are watched whatever it costs
_LEISURE = 0.005  # seconds an item, from which there is time to look at the random streams too
_MOST_HELD = 0.25  # by `guess_cost`: about 250 MB
# Their live values give the same items whenever they are asked: a Parquet file, a lazy frame, a database.
_REPEATABLE = ("pandas", "polars", "pyarrow", "datasets", "torch.utils.data", "sqlite3")
_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_UNCHANGING = (*_SCALARS, range, type, FunctionType)
_DRAWS = "taking an item draws from a seeded stream, so it would not be the same twice"


class Given(NamedTuple):
    """What a loop had been given at a checkpoint. It is stored as a list."""

    taken: int = -1
    digests: Sequence[Any] = ()  # each is a count and the digest of so many items: 1, 2, 4, 8 … and all of them
    sources: dict[str, str] | None = None  # the fingerprints of the variables that the items come from


class BeforeHead(NamedTuple):
    """How things stood before a loop's iterable was evaluated."""

    streams: Any
    sources: dict[str, str]


class Producer:
    def __init__(self, context: CallContext, point: Point) -> None:
        assert context.start and context.start.body
        self._scope, self._namespace, self._point = context.session.scope, context.session.namespace, point
        self._watch, self._observer = context.start.body, context.session.observer
        self._changed_files = self._watch.outside.files.changes
        self.obstacle: str | None = None  # why it must not be asked again
        self._names = sorted(globals_behind(point.head_names, self._namespace) & self._namespace.keys())
        heads = (globals_behind([name], self._namespace) - {name} for name in point.head_names)
        self._behind_head = set[str]().union(*heads)  # those that its functions use
        self._sources: dict[str, str] | None = None  # not until a checkpoint, since most loops are over too soon
        self._start_digest()
        self._began = self._last_taken = clock.now()
        self._spent, self._is_leisurely = 0.0, True
        self._streams: object = None  # as the item that is being made found them
        self._file_count = 0  # likewise
        self.held: list[Any] | None = []  # what `difference` has taken, unless that was too much to hold

    # Making checkpoints

    def given(self, taken: int) -> Given:
        return Given(taken, [*self._digests, (self._count, self._digest.hexdigest())], self._sources)

    def check_sources(self) -> None:
        """Sets `obstacle` if a later execution could not be given the same."""
        self._compare_sources(self._fingerprints())

    def _compare_sources(self, found: dict[str, str]) -> None:
        self._sources = found if self._sources is None else self._sources
        for name in (name for name, token in self._sources.items() if found.get(name) != token):
            self._note_obstacle(f"`{name}` changes, and its items come from there (loop over a list of them)")

    def _fingerprints(self) -> dict[str, str]:
        found = {}
        for name in self._names:
            kind = type(value := self._namespace.get(name))
            if issubclass(kind, ModuleType) or value is loop or kind is loop or bars.is_bar(value):
                continue
            if name not in self._behind_head:
                value = parts_used(self._point, name, value)
            if not (live := LiveValue(self._namespace, value)).handles:
                found[name] = self._scope.fingerprint(value)
            elif _is_iterator(value):  # it is a live value, which `remade.py` sees to
                continue
            elif str(kind.__module__).startswith(_REPEATABLE) and not self._watch.has_written:
                found[name] = live.token(self._scope)
            else:
                self._note_obstacle(f"its items may come from `{name}`, which cannot be asked for them again")
        return found

    def _note_obstacle(self, why: str) -> None:
        self.obstacle = self.obstacle or why

    def watching(self, iterator: Iterator[Any]) -> Iterator[Any]:
        """The same items. No frame of ours is on the stack while one is made."""

        def stretches() -> Iterator[Iterator[Any]]:
            yield map(self._after_item, iter(self._before_item, False), iterator)
            if self.obstacle:
                yield iterator

        self._began = self._last_taken = clock.now()
        return chain.from_iterable(stretches())

    def _before_item(self) -> bool:
        """Whether it is to be watched."""
        # A shuffle draws for the first item, before the body can have drawn. `difference` finds any that are missed.
        self._streams = self._scope.process.seeded_streams() if self._count and self._is_leisurely else None
        self._file_count = len(self._changed_files)
        self._observer.effects.listen()
        return not self.obstacle

    def _after_item(self, _: bool, item: object) -> object:
        began = clock.now()
        if self._observer.effects.heard() or len(self._changed_files) > self._file_count:
            self._note_obstacle("taking an item reaches outside the process, so it is not done twice")
        if self._streams is not None and self._scope.process.seeded_streams() != self._streams:
            self._note_obstacle(_DRAWS)
        self._add(item)
        now, is_early = clock.now(), self._count < _FIRST_ITEMS
        self._is_leisurely, self._last_taken = is_early or began - self._last_taken > _LEISURE, now
        self._spent += 0 if is_early else now - began
        if self._spent > _ALLOWANCE + _SHARE * (now - self._began):
            self._note_obstacle("its items come too fast to be compared (loop over a list of them)")
        return item

    def _start_digest(self) -> None:
        self._digest, self._count, self._digests = xxhash.xxh3_128(), 0, list[tuple[int, str]]()

    def _add(self, item: Any) -> None:
        if _is_flat(item):
            self._digest.update(marshal.dumps(item, 2))  # this version writes equal values alike
        else:
            with self._observer.quiet(), contained(self._note_obstacle):
                self._digest.update(self._scope.fingerprint(item).encode())
        self._count += 1
        if self._count.bit_count() == 1:
            self._digests.append((self._count, self._digest.hexdigest()))

    # Going on

    def before_head(self) -> BeforeHead:
        return BeforeHead(self._scope.process.seeded_streams(), self._fingerprints())

    def objection(self, given: Given, rebound: Collection[str], before: BeforeHead) -> str | None:
        """To asking for the finished items. `rebound`: the variables that a restore will set."""
        with self._observer.quiet(), contained(self._note_obstacle):
            found, self._sources = self._fingerprints(), given.sources
            self._compare_sources(found)
            if self.reads_from(rebound) and not self.obstacle:
                has_iterator = any(_is_iterator(self._namespace[name]) for name in self._names)
                if has_iterator or any(found.get(name, token) != token for name, token in before.sources.items()):
                    return "its items cannot be asked for a third time"
        return self.obstacle

    def difference(self, iterator: Iterator[Any], given: Given) -> str | None:
        """Takes the finished items, as far as they are the same."""
        __tracebackhide__ = True
        expected, room, streams, count = dict(given.digests), _MOST_HELD, None, 0
        self._start_digest()
        for count, item in enumerate(islice(iterator, max(given.taken, 0)), 1):
            if self.held is not None:
                self.held.append(item)
                self.held = self.held if (room := room - guess_cost([item])) > 0 or count == 1 else None
            if count == 1:
                streams = self._scope.process.seeded_streams()
            self._add(item)
            if count in expected and self._digest.hexdigest() != expected[count]:
                break
        if count > 1 and self._scope.process.seeded_streams() != streams:
            self.held = None  # the body was to have drawn between them
            return _DRAWS
        if count in expected and self._digest.hexdigest() != expected[count]:
            return "its first items are not the same"
        return "it has fewer items" if count != given.taken else self.obstacle

    def let_go(self) -> Iterator[Any]:
        """The items that are held, each freed once it has been used."""
        held, self.held = deque(self.held or ()), []
        return (held.popleft() for _ in range(len(held)))

    def over_again(self, iterator: Iterator[Any]) -> Iterator[Any]:
        """The loop starts over, with the items that `difference` has taken."""
        self._start_digest()
        return chain(self.let_go(), iterator)

    def reads_from(self, names: Collection[str]) -> bool:
        """Whether its iterator may hold on to objects that these variables held."""
        sources = self._sources or ()
        return any(name in names and not isinstance(self._namespace[name], _UNCHANGING) for name in sources)

    def make_again(self, make: Callable[[], Iterable[Any]], given: Given, before: BeforeHead) -> Iterator[Any] | None:
        """Over the restored objects, and past the finished items. None if those are not the same."""
        process = self._scope.process
        restored, self.held = process.seeded_streams(), None
        process.set_streams(before.streams)
        why = self.difference(iterator := iter(make()), given)
        process.set_streams(restored)
        return None if why else iterator


def _is_iterator(value: object) -> bool:
    return hasattr(type(value), "__next__")


def _is_flat(item: Any) -> bool:
    """A line, a number, or a row of those."""
    kind = type(item)
    if kind is dict:
        return _SCALARS.issuperset(map(type, chain(item, item.values())))
    if kind is tuple:
        return all(map(_is_flat, item))
    return kind in _SCALARS or (kind is list and _SCALARS.issuperset(map(type, item)))
