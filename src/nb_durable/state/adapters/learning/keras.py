"""Keras. Its own pickling writes a dated archive, without the history, the seeds' states or what objects share.

So its objects are saved by their attributes. A few of those hold addresses, and are built again from the objects.
"""

from __future__ import annotations

from typing import Any

from keras.src.ops.function import make_node_key

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import objects
from nb_durable.state.values.shape import Shape

_COMPILED = ("train_function", "test_function", "predict_function")
_DERIVED = frozenset({*_COMPILED, "stored_ids", "_trainable_variables_indices", "_nodes"})


def fill_keras(obj: Any, derived: tuple[tuple[str, Any], ...], *state: Any) -> None:
    objects.fill_instance(obj, *state)
    for name, parts in derived:
        match name:
            case "stored_ids":
                vars(obj)[name] = {store: set(map(id, members)) for store, members in parts}
            case "_trainable_variables_indices":
                vars(obj)[name] = {id(variable): position for position, variable in enumerate(parts)}
            case "_nodes":
                vars(obj)[name] = {make_node_key(*each) for each in parts}
            case _:
                vars(obj)[name] = None  # it is compiled on first use


def _source_of(name: str, obj: Any) -> tuple[Any, ...]:
    match name:
        case "stored_ids":
            return tuple((store, tuple(members)) for store, (_, members) in obj.config.items())
        case "_trainable_variables_indices":
            return tuple(obj._trainable_variables)
        case "_nodes":
            nodes = (node for level in obj._nodes_by_depth.values() for node in level)
            return tuple((node.operation, node.operation._inbound_nodes.index(node)) for node in nodes)
    return ()


def _describe(obj: Any) -> Shape:
    names = sorted(_DERIVED & vars(obj).keys())
    if "_nodes_by_depth" not in vars(obj):  # the user's own layer may have a `_nodes`
        names = [name for name in names if name != "_nodes"]
    shape = objects.as_attributes(obj, frozenset(names))
    derived = tuple((name, _source_of(name, obj)) for name in names)
    return Shape(shape.make, shape.args, fill_keras, (derived, *shape.state), holds=True)


ADAPTER = Adapter(values=dict.fromkeys(("KerasSaveable", "Tracker"), _describe))
