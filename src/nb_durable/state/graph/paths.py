"""What leads to what, in a walk."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nb_durable.state.graph.walk import Node, Walk

NodePlace = tuple[str, int]


def place_of(encoded: Any) -> NodePlace | None:
    """None for an atom or a name. A member counts as its chunk."""
    return (encoded[0], encoded[1]) if type(encoded) is list and len(encoded) > 1 else None


def leading_to(targets: Iterable[Node], walk: Walk) -> dict[NodePlace | None, Node]:
    """Each place from which one of the targets can be reached, with that target."""
    found = {place_of(node.ref): node for node in targets}
    if not found:
        return found
    parents: dict[NodePlace | None, list[NodePlace]] = defaultdict(list)
    for node in walk.nodes():
        for ref in node.refs():
            parents[ref[0], ref[1]].append((node.ref[0], node.ref[1]))
    pending = list(found)
    while pending:
        place = pending.pop()
        for parent in parents.get(place, ()):
            if parent not in found:
                found[parent] = found[place]
                pending.append(parent)
    return found


def holders(targets: Iterable[Node], walk: Walk) -> dict[str, Node]:
    """The roots that lead to one of the targets, with that target."""
    found = leading_to(targets, walk)
    return {root: found[place] for root, encoded in walk.roots.items() if (place := place_of(encoded)) in found}


def reached_from(roots: Iterable[Any], walk: Walk) -> list[Node]:
    """The nodes that these encoded values lead to. An older walk's are among them, but are not entered."""
    found: dict[int, Node] = {}
    pending = [each for each in roots if place_of(each)]
    while pending:
        ref = pending.pop()
        own = ref[0] in walk.segments or walk.older is None
        node = (walk.older if walk.older and not own else walk).node(ref)
        if id(node) not in found:
            found[id(node)] = node
            if own:
                pending += node.refs()
    return list(found.values())
