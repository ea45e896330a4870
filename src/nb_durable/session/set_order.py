"""Python orders a set of strings anew in each process. No record can help that, so the line under a step says so."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import islice
from typing import Any

from nb_durable.inputs import InputKey, InputKind, kind_of, subject_of
from nb_durable.runs.recording import Recording

_WAY_OUT = "use `sorted`, or set PYTHONHASHSEED for the kernel"


def hash_seed() -> int:
    return hash(__name__)


def on_replay(
    recording: Recording, variables: Mapping[str, Any], needed: Callable[[Collection[str]], str | None]
) -> list[str]:
    """A restored set no longer has the order of an index that was built from it."""
    if recording.hash_seed in (0, hash_seed()):
        return []
    sets = [name for name in recording.names if _holds_texts(variables.get(name), (set, frozenset))]
    name = needed(sets) if sets else None
    return [f"the set `{name}` has another order in this kernel (if that matters, {_WAY_OUT})"] if name else []


def on_drift(recording: Recording, variables: Mapping[str, Any], changed: Iterable[InputKey]) -> list[str]:
    """Why inputs may have changed although nobody edited anything."""
    if recording.hash_seed in (0, hash_seed()):
        return []
    for name in (subject_of(key) for key in changed if kind_of(key) is InputKind.VARIABLE):
        if _holds_texts(value := variables.get(name), (list, tuple, dict)) and _are_distinct(value):
            return [f"if `{name}` comes from a set, its order differs in each kernel ({_WAY_OUT})"]
    return []


def _holds_texts(value: Any, kinds: tuple[type, ...]) -> bool:
    if type(value) not in kinds or len(value) < 2:
        return False
    first = next(iter(value))
    return str in map(type, (first, *first) if type(first) is tuple else (first,))


def _are_distinct(items: Any) -> bool:
    """Judged by the first few, which is enough for a hint."""
    few = [repr(each) for each in islice(items, 100) if type(each) in (str, tuple)]
    return len(set(few)) == len(few)
