"""Subclasses of `property`, `classmethod` and `staticmethod`. Their functions are in no `__dict__`."""

from __future__ import annotations

from functools import partial
from typing import Any

from nb_durable.state.describers.containers import fill_dict, flatten
from nb_durable.state.values.shape import Describer, Shape

_FUNCTIONS = {property: ("fget", "fset", "fdel"), classmethod: ("__func__",), staticmethod: ("__func__",)}


def make_descriptor(cls: Any, base: Any, *functions: Any) -> Any:
    descriptor = base.__new__(cls)
    base.__init__(descriptor, *functions)
    return descriptor


def fill_descriptor(descriptor: Any, *flat: Any) -> None:
    fill_dict(getattr(descriptor, "__dict__", {}), *flat)


def _describe(base: type, descriptor: Any) -> Shape:
    functions = (vars(base)[name].__get__(descriptor) for name in _FUNCTIONS[base])
    attributes = flatten(getattr(descriptor, "__dict__", {}).items())
    return Shape(make_descriptor, (type(descriptor), base, *functions), fill_descriptor, attributes)


BY_NAME: dict[str, Describer] = {f"builtins.{base.__name__}": partial(_describe, base) for base in _FUNCTIONS}
