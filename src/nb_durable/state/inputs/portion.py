"""What a checkpoint needs to know of a step's values, which are those of only a portion of its code."""

from __future__ import annotations

from collections.abc import Set
from itertools import chain
from types import FunctionType
from typing import Any

from nb_durable.analysis import Code
from nb_durable.inputs import InputKey, InputKind, kind_of
from nb_durable.state.graph.incidentals import Incidentals
from nb_durable.state.graph.paths import place_of
from nb_durable.state.graph.walk import BEHIND, Walk
from nb_durable.state.inputs.reach import CodeReach
from nb_durable.state.inputs.scope_state import ScopeState
from nb_durable.state.values import atoms
from nb_durable.state.values.shape import UNKNOWN

_CODE = (type, FunctionType)


def variables_of_portion(reach: CodeReach, portion: Code) -> tuple[set[str], set[str]]:
    """The variables that this portion of the code may read, and those that it may bind.

    They are found in the walk that was made before the step, since the objects themselves may have changed.
    """
    walk, names, binds = reach.walk, set[str](), set[str]()
    codes, seen = [portion], set[str]()
    pending = [root for root in walk.roots if kind_of(InputKey(root)) is not InputKind.VARIABLE]
    while codes or pending:
        if codes:
            code = codes.pop()
            binds |= code.binds
            found = set(reach.names) if code.dynamic else {*code.reads, *code.words, *chain(*code.latent.values())}
        elif (root := pending.pop()) not in seen:
            seen.add(root)
            nodes = [*walk.segments.get(root, ()), *walk.segments.get(BEHIND + root, ())]
            codes += filter(None, (getattr(node.shape, "code", None) for node in nodes))
            keys = (each for node in nodes if node.key_row for each in node.key_row[1])
            # An object is fingerprinted only with the first root that leads to it.
            refs = chain([walk.roots.get(root)], keys, *(node.refs() for node in nodes))
            pending += {place[0].removeprefix(BEHIND) for place in map(place_of, refs) if place}
            found = {*reach.words_in.get(root, ()), *reach.words_in.get(BEHIND + root, ())}
            if any(node.obj is walk.namespace for node in nodes) or "builtins:globals:" in map(":".join, walk.named):
                found = set(reach.names)
        else:
            continue
        pending += map(InputKind.VARIABLE.key, (found & reach.names.keys()) - names)
        names |= found & reach.names.keys()
    return {name for name in reach.names if InputKind.VARIABLE.key(name) in seen}, binds


class LiveValue:
    """A look at a value that may hold what cannot be saved."""

    def __init__(self, namespace: dict[str, Any], value: object) -> None:
        self._value = value
        self._walk = walk = Walk(namespace)
        walk.add("value:", value)
        walk.look_behind()
        self.handles = [node.obj for node in walk.handles]
        self.opaque = [node.obj for node in walk.handles if node.shape.probe is UNKNOWN]  # no change to these shows

    def token(self, scope: ScopeState) -> str:
        """Equal for one that was made in the same way, and has moved as far. A client's connections do not count."""
        walk = Walk(scope.namespace, incidentals=Incidentals(scope.origins, repr, is_followed=False))
        walk.add("value:", self._value)
        walk.look_behind()
        probes = [repr(node.shape.probe) for node in walk.handles if node.shape.probe is not UNKNOWN]
        return atoms.digest((walk.token("value:"), probes))

    def may_be_moved_by(self, mentioned: Set[str]) -> bool:
        """By code with these attributes and words in it, in a way that the token does not show."""
        return any(node.shape.moved_by and node.shape.moved_by(mentioned) for node in self._walk.handles)

    def changeable_parts(self, besides: CodeReach) -> set[int]:
        """The ids of the objects in it that can change, other than those that the step began with."""
        nodes = (node for node in self._walk.nodes() if node.can_change() and not isinstance(node.obj, _CODE))
        return {id(node.obj) for node in nodes if id(node.obj) not in besides.walk.index}
