"""Which of the objects in a walk have changed since it was made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from nb_durable.state.describers import containers, definitions, dispatch, objects
from nb_durable.state.graph.memo import Memo
from nb_durable.state.graph.walk import Node, Walk, is_inline
from nb_durable.state.values import atoms
from nb_durable.state.values.atoms import ATOMS
from nb_durable.state.values.chunks import ItemChunk, identical
from nb_durable.state.values.leaves import Data, Leaf
from nb_durable.state.values.shape import UNKNOWN, Handle, Shape, existing


def describe_again(obj: Any, namespace: dict[str, Any]) -> Any:
    if type(obj) is FunctionType:
        return definitions.describe_function(obj, namespace)
    if type(obj) is ItemChunk:
        return Shape(existing, (), containers.fill_members, tuple(map(containers.content_of, obj.members())))
    return dispatch.describe(obj)


@dataclass
class Mutations:
    """Each changed object is in one of three lists, by how a replay can repeat the change."""

    walk: Walk
    memo: Memo
    mentioned: frozenset[str] | set[str]
    """The attributes and the words in the code that ran."""
    refilled: list[tuple[Node, Shape]] = field(default_factory=list)
    """Each can be given its new contents in place."""
    rebuilt: list[tuple[Node, Shape]] = field(default_factory=list)
    """Each must be made anew, and can then take on the new object's attributes."""
    advanced: list[Node] = field(default_factory=list)
    """A replay cannot repeat these changes, such as that to a generator."""

    def __post_init__(self) -> None:
        for node in self.walk.nodes():
            old = node.shape
            if type(old) is ItemChunk:
                if old.misfits():
                    self.advanced.append(node)
                elif not old.intact():
                    self.refilled.append((node, describe_again(old, self.walk.namespace)))
            elif not (node.temporary or isinstance(old, Leaf) or old.frozen):
                self._compare(node, old, describe_again(node.obj, self.walk.namespace))
        if self.walk.incidentals:
            self.advanced += self.walk.incidentals.advanced(self.mentioned)

    def nodes(self) -> list[Node]:
        return [node for node, _ in self.refilled + self.rebuilt] + self.advanced

    def _compare(self, node: Node, old: Shape, new: Any) -> None:
        if isinstance(old, Handle) or type(new) is not Shape:
            if not self._same_shape(old, new) or (
                isinstance(old, Handle) and old.moved_by and old.moved_by(self.mentioned)
            ):
                self.advanced.append(node)
        elif old.make is new.make and old.fill is new.fill and self._same_parts(old.args, new.args):
            if old.fill is objects.fill_reduced and old.state[1] is not None and new.state[1] is None:
                self._replace(node, new)  # an exhausted iterator, say: there is no state to overwrite the old one with
            elif not self._same_parts(old.state, new.state):
                self.refilled.append((node, new))
        else:
            self._replace(node, new)

    def _replace(self, node: Node, new: Shape) -> None:
        if objects.can_take_over(type(node.obj)):
            self.rebuilt.append((node, new))
        else:
            self.advanced.append(node)

    def _same_shape(self, old: Any, new: Any) -> bool:
        if type(old) is not type(new) or old.make is not new.make:
            return False
        if isinstance(old, Handle) and (old.probe is UNKNOWN or old.probe != new.probe):
            return False
        return self._same_parts(old.args, new.args) and self._same_parts(old.state, new.state)

    def _same_parts(self, old: Sequence[Any], new: Sequence[Any]) -> bool:
        try:
            return identical(old, new) or (len(old) == len(new) and all(map(self._same, old, new)))
        except RecursionError:
            return False

    def _same(self, old: Any, new: Any) -> bool:
        kind = type(old)
        if old is new:
            return True
        if kind is not type(new):
            return False
        if kind in ATOMS:
            return atoms.equal(old, new)
        if kind is tuple and is_inline(old):
            return self._same_parts(old, new)
        node = self.walk.temporaries.get(id(old))
        if node is None:
            return False
        if issubclass(kind, Leaf):
            return bool(node.shape.digest() == (self.memo.data(new) if type(new) is Data else new).digest())
        return id(new) not in self.walk.index and self._same_shape(node.shape, describe_again(new, self.walk.namespace))
