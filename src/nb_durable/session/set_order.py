"""Python orders a set of strings anew in each process. No record can help that, so the line under a step says so."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import islice
from typing import Any

from nb_durable.inputs import InputKey, InputKind, kind_of, subject_of
from nb_durable.locality import is_a, is_users
from nb_durable.runs.recording import Recording

_WAY_OUT = "use `sorted`, or set PYTHONHASHSEED for the kernel"
_SETS = (set, frozenset)
_DEEPEST, _MOST_PARTS = 2, 12


def hash_seed() -> int:
    return hash(__name__)


def on_replay(
    recording: Recording, variables: Mapping[str, Any], needed: Callable[[Collection[str]], str | None]
) -> list[str]:
    """A restored set no longer has the order of an index that was built from it."""
    if recording.hash_seed in (0, hash_seed()):
        return []
    sets = [name for name in recording.names if _holds_a_set(variables.get(name))]
    name = needed(sets) if sets else None
    if not name:
        return []
    which = f"the set `{name}`" if type(variables[name]) in _SETS else f"a set in `{name}`"
    return [f"{which} has another order in this kernel (if that matters, {_WAY_OUT})"]


def on_drift(recording: Recording, variables: Mapping[str, Any], changed: Iterable[InputKey]) -> list[str]:
    """Why inputs may have changed although nobody edited anything."""
    if recording.hash_seed in (0, hash_seed()):
        return []
    for name in (subject_of(key) for key in changed if kind_of(key) is InputKind.VARIABLE):
        if _holds_texts(value := variables.get(name), (list, tuple, dict)) and _are_distinct(value):
            return [f"if `{name}` comes from a set, its order differs in each kernel ({_WAY_OUT})"]
    return []


def _holds_a_set(value: Any, depth: int = 0) -> bool:
    """Itself, or among the first few parts of a container or of an object of the user's."""
    kind = type(value)
    if kind in _SETS or depth > _DEEPEST:
        return _holds_texts(value, _SETS)
    if is_users(kind) and kind.__dictoffset__ and not is_a(value, type):
        value = object.__getattribute__(value, "__dict__")  # its own hooks may raise
    parts = dict.values(value) if is_a(value, dict) else value if type(value) in (list, tuple) else ()
    return any(_holds_a_set(each, depth + 1) for each in islice(parts, _MOST_PARTS))


def _holds_texts(value: Any, kinds: tuple[type, ...]) -> bool:
    if type(value) not in kinds or len(value) < 2:
        return False
    first = next(iter(value))
    return str in map(type, (first, *first) if type(first) is tuple else (first,))


def _are_distinct(items: Any) -> bool:
    """Judged by the first few, which is enough for a hint."""
    few = [repr(each) for each in islice(items, 100) if type(each) in (str, tuple)]
    return len(set(few)) == len(few)
