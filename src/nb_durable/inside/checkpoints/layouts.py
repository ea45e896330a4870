"""Items that come from collections. A checkpoint holds the collections, so the loop goes on over the restored objects.

A layout is a tuple that can be saved: a kind, its parts, and facts of its own.
"""

from __future__ import annotations

import builtins
import gc
import inspect
import operator
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

from nb_durable.inside.checkpoints import bars
from nb_durable.inside.checkpoints.loop import loop
from nb_durable.state import LiveValue

Layout = tuple[Any, ...]

_VIEWS = {type(iter(getattr({}, view)())): view for view in ("keys", "values", "items")}
_SEQUENCES = set(map(type, (iter([]), iter(()), iter(range(0)), iter(""), iter("é"), iter(b""))))
_HOLDING: set[type] = {type(iter([])), type(reversed([]))}  # these are saved with their list and their place in it
_COLLECTIONS = {
    list,
    tuple,
    range,
    str,
    bytes,
    dict,
    set,
    frozenset,
    *(type(getattr({}, v)()) for v in _VIEWS.values()),
}


class Wrapping:
    """Looks through `enumerate`, `zip`, tqdm and `durable.loop`, and takes no item."""

    def __init__(
        self, namespace: dict[str, Any], iterable: Any, named: Mapping[int, str], inner: Layout | None, *, is_new: bool
    ) -> None:
        """`named`: the variables that the loop's head mentions, by the id of their values. `is_new`: a call made it.

        `inner`: the layout of what is wrapped, where the head's code tells that.
        """
        self._namespace, self._inner = namespace, inner
        self._named = named if is_new else {id(iterable): ""} | dict(named)
        self.explicit: loop[Any] | None = None
        self.has_bar = False
        self.total: int | None = None
        self.layout = self._describe(iterable)  # None unless a checkpoint can hold what all the items come from

    def _describe(self, source: Any) -> Layout | None:
        kind = type(source)
        if kind is GeneratorType and source.gi_code.co_name == "__iter__":
            is_new = inspect.getgeneratorstate(source) == inspect.GEN_CREATED
            owner = source.gi_frame.f_locals.get("self") if is_new else None
            return self._describe(owner) if bars.is_bar(owner) or type(owner) is loop else None
        if kind is loop:
            self.explicit = source
            return self._wrap("loop", [source.iterable], source.every)
        if bars.is_bar(source):
            self.has_bar, self.total = True, self.total or getattr(source, "total", None)
            return self._wrap("bar", [source.iterable], self._named.get(id(source)), bars.options_of(source))
        if kind is enumerate or kind is zip:
            _, parts, *strict = source.__reduce__()
            layout = self._wrap("zip", parts, *strict) if kind is zip else self._wrap("enumerate", parts[:1], parts[1])
        else:
            layout = self._inner or self._describe_collection(source)
        if not hasattr(kind, "__next__"):
            return layout
        # Something else may hold this iterator, and the two must move as one.
        if kind in _HOLDING or (id(source) in self._named and not LiveValue(self._namespace, source).handles):
            self.total = self.total or operator.length_hint(source)
            return "iterator", [], source
        return None if id(source) in self._named else layout

    def _wrap(self, kind: str, sources: Any, *facts: Any) -> Layout | None:
        parts = [self._describe(source) for source in sources]
        return (kind, parts, *facts) if all(parts) else None

    def _describe_collection(self, source: Any) -> Layout | None:
        kind = type(source)
        if type(kind) is not type:
            return None
        if _is_array(source):
            self.total = self.total or len(source)
            return "collection", [], source, "", 0
        iterator = iter(source) if kind in _COLLECTIONS else source
        is_over_array = kind.__name__ == "iterator" and any(map(_is_array, gc.get_referents(source)))
        if type(iterator) in _SEQUENCES or is_over_array:
            _, (whole,), *position = iterator.__reduce__()
            first = (position and position[0]) or 0
        elif (type(iterator) in _VIEWS or type(iterator) is type(iter(set()))) and gc.get_referents(iterator):
            whole = gc.get_referents(iterator)[0]
            first = len(whole) - operator.length_hint(iterator)
        else:
            return None
        self.total = self.total or operator.length_hint(iterator)
        return "collection", [], whole, _VIEWS.get(type(iterator), ""), first


def _is_array(value: Any) -> bool:
    return (type(value).__module__, type(value).__name__) == ("numpy", "ndarray") and value.ndim > 0


def passes_items_on(call: str, namespace: dict[str, Any]) -> bool:
    """Whether the function that this text names is one of those that only hand their items on."""
    first, *attributes = call.split(".")
    function = namespace.get(first, getattr(builtins, first, None))
    for attribute in attributes:  # of modules only, since a property is the user's code
        function = getattr(function, attribute, None) if isinstance(function, ModuleType) else None
    is_tqdm = isinstance(function, type | FunctionType) and str(function.__module__).startswith("tqdm")
    return is_tqdm or any(function is each for each in (loop, range, enumerate))


def to_save(layout: Layout) -> Layout:
    """A set has another order in another process."""
    kind, parts, *facts = layout
    if kind == "collection" and isinstance(facts[0], set | frozenset):
        facts[0] = list(facts[0])
    return kind, [to_save(part) for part in parts], *facts


def range_in(layout: Layout) -> range | None:
    """The range, if its items are all that there is."""
    kind, parts, *facts = layout
    if parts:
        return range_in(parts[0]) if kind != "zip" and (kind != "enumerate" or facts == [0]) else None
    return facts[0] if type(facts[0]) is range and not facts[2] else None


def with_range(layout: Layout, items: range) -> Layout:
    kind, parts, *facts = layout
    return (kind, [with_range(parts[0], items)], *facts) if parts else (kind, [], items, "", 0)


def rest_of(
    layout: Layout, taken: int, total: int | None, namespace: dict[str, Any], *, has_bar: bool
) -> Iterator[Any]:
    """The items after the first `taken`."""
    kind, parts, *facts = layout
    inner = [rest_of(part, taken, total, namespace, has_bar=has_bar) for part in parts]
    if kind == "collection":
        whole, view, first = facts
        if type(whole) is range:
            return iter(whole[first + taken :])
        return islice(getattr(whole, view)() if view else whole, first + taken, None)
    if kind == "frame":
        frame, name, call = facts
        return islice(eval(call, {name: frame}), taken, None)
    if kind == "iterator":
        return chain(facts[0])
    if kind == "zip":
        return zip(*inner, strict=any(facts))
    if kind == "enumerate":
        return enumerate(inner[0], facts[0] + taken)
    if kind == "loop":
        wrapper: Any = loop.__new__(loop)
        vars(wrapper).update(is_taken=True, done=taken, total=total, has_bar=has_bar, _in_magic=False)
    elif bars.is_open_bar(wrapper := namespace.get(facts[0])):
        bars.move(wrapper, taken)
    else:
        wrapper = bars.make_like(*facts[1], done=taken, total=total)
    wrapper.iterable = inner[0]
    items: Iterator[Any] = iter(wrapper)
    return items
