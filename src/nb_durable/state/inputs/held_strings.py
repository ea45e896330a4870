"""The variables that the strings in a value may name, such as a formula or a query that a step hands to a library."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from itertools import chain
from types import FunctionType
from typing import Any

from nb_durable.analysis.strings import names_outside_prose, words_in
from nb_durable.state.graph.walk import Node, Walk
from nb_durable.state.values.chunks import CHUNK, ItemChunk


def names_held(walk: Walk, segment: str) -> set[str]:
    """A lone word counts only as the value itself or as one of its items. Deeper down, such words are labels."""
    nodes, root = walk.segments[segment], [walk.roots.get(segment)]
    value = nodes[0].obj if nodes else None
    items = value.values() if type(value) is dict else value if type(value) is list else ()
    names = set(filter(str.isidentifier, _strings(chain(root, items if len(items) <= CHUNK else ()))))
    variables = walk.namespace.keys()
    for text in _texts(walk, segment):
        if not (text.isidentifier() or variables.isdisjoint(words_in(text))):
            names.update(names_outside_prose(text))
    return names


def words_held(walk: Walk, segment: str) -> list[str]:
    return words_in(" ".join(_texts(walk, segment)))


def _texts(walk: Walk, segment: str) -> set[str]:
    return _strings(chain([walk.roots.get(segment)], chain.from_iterable(map(_parts, walk.segments[segment]))))


def _parts(node: Node) -> Iterable[Any]:
    if type(node.obj) is ItemChunk:
        if len(node.obj.all) > CHUNK:  # a longer list is data
            return ()
        return [*node.obj.items(), *gc.get_referents(*node.obj.members())]
    if type(node.obj) is FunctionType:  # a definition's name and docstring are prose
        return node.obj.__defaults__ or ()
    if issubclass(type(node.obj), type):
        return [value for name, value in vars(node.obj).items() if not name.startswith("__")]
    return chain.from_iterable(node.row[2:]) if node.row else ()


def _strings(items: Iterable[Any]) -> set[str]:
    found, pending = set[str](), list(items)
    while pending:
        found.update([item for item in pending if type(item) is str])
        pending = [part for item in pending if type(item) is tuple for part in item]
    return found
