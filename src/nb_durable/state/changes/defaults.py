"""An object that a library's class holds, and hands to each instance as a default, is shared again after a replay."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from nb_durable import locality
from nb_durable.state.describers import definitions
from nb_durable.state.describers.by_name import is_atom
from nb_durable.state.graph.walk import Walk
from nb_durable.state.storage.table import NEW
from nb_durable.state.values import library
from nb_durable.state.values.shape import Named, Shape, existing


def make_default(module: str, path: str, name: str, copy: object) -> object:
    """The class's own, unless that is now something else."""
    own = vars(library.find(module, path)).get(name)
    return own if _token(own) == _token(copy) else copy


def _token(value: object) -> str:
    (walk := Walk({})).add(NEW, value)
    return walk.token(NEW)


@lru_cache(maxsize=1024)
def _held_by(cls: Any) -> dict[int, tuple[Named, str]]:
    """By id. Methods and other descriptors are left out."""
    named = None if cls.__flags__ & library.IMMUTABLE_TYPE else definitions.library_name(cls)
    members = ((name, value, type(value)) for name, value in list(vars(cls).items()) if not name.startswith("__"))
    return {
        id(value): (named, name)
        for name, value, kind in members
        if named and not (is_atom(kind) or locality.defines(kind, "__get__"))
    }


def share_defaults(walk: Walk, classes: set[type]) -> None:
    """`classes`: of the objects in this saving walk."""
    bases = {base for each in classes for base in each.__mro__ if not locality.is_users(base)}
    found = [(walk.index[place], held) for cls in bases for place, held in _held_by(cls).items() if place in walk.index]
    for ref, (named, name) in sorted(each for each in found if len(each[0]) == 2):
        node = walk.node(ref)
        if type(node.shape) is Shape and node.shape.make not in (existing, library.find, make_default):
            copy = object()  # stands for a second node, which takes over the shape
            walk.index[id(copy)] = walk.add_shape(NEW, node.obj, node.shape).ref
            walk.reshape(node, Shape(make_default, (named.module, named.path, name, copy)))
