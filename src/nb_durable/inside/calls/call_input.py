"""One value that recorded calls use, and what a call may do to it."""

from __future__ import annotations

import pickle
import types
from enum import Enum, auto
from typing import Any

import xxhash

from nb_durable.inside.calls.reach import Found
from nb_durable.inside.calls.stretches import Stretch
from nb_durable.inside.value_traits import CODE, CONSTANT, generator_accessors, is_data, is_library_model
from nb_durable.locality import attributes_of, is_a, is_local


class Mutability(Enum):
    FIXED = auto()
    DATA = auto()  # a call must not change it
    STREAM = auto()  # a call's draws are restored with its result
    SERVICE = auto()  # a library's object or a local module: what calls do to it does not make it another
    MODEL = auto()  # a library's model: its arrays are data, and the rest is its own bookkeeping


class CallInput:
    def __init__(self, found: Found) -> None:
        self.name, self.value, self.opened = found.name, found.value, found.opened
        self.kind = Mutability.FIXED if found.fixed else _mutability(found.value)
        self.token = ""  # identifies calls
        self.fingerprint = self.model_data = ""  # those that go with the token
        self.named: set[str] = set()  # of a model: the attributes that the user's functions name
        self.latest, self.quick_hash = "", b""  # the last fingerprint taken, and the quick hash that went with it
        self.cost = 0.0
        self.calls_under_way = 0
        self.stretch: Stretch | None = None
        self.looks = 0  # in that stretch
        self.changed_by_calls = False


def set_generators(inputs: dict[str, CallInput], states: dict[str, object]) -> None:
    for name in states.keys() & inputs.keys():
        if accessors := generator_accessors(type(inputs[name].value)):
            accessors[1](inputs[name].value, states[name])


def _mutability(value: Any) -> Mutability:
    if type(value) in CONSTANT:
        return Mutability.FIXED
    if is_a(value, CODE):
        home = attributes_of(value).get("__name__") or getattr(value, "__module__", None)
        is_bound = is_a(value, types.MethodType | types.BuiltinMethodType)
        if is_bound and (owner := value.__self__) is not None and is_data(type(owner)):  # such as `results.append`
            return Mutability.DATA
        return Mutability.SERVICE if home == "__main__" or is_local(home) else Mutability.FIXED
    if generator_accessors(type(value)):
        return Mutability.STREAM
    if is_library_model(value):
        return Mutability.MODEL
    return Mutability.DATA if is_data(type(value)) else Mutability.SERVICE


class _BuiltInsOnly(pickle.Pickler):
    def reducer_override(self, obj: object) -> Any:
        raise pickle.PicklingError


def quick_hash_of(value: Any) -> bytes:
    """For containers of built-in values, a much quicker way to see that nothing has changed."""
    if type(value) not in (dict, list, tuple, set):
        return b""
    hasher = xxhash.xxh3_128()
    try:
        _BuiltInsOnly(types.SimpleNamespace(write=hasher.update), 5).dump(value)
    except (pickle.PicklingError, RecursionError):
        return b""
    return hasher.digest()
