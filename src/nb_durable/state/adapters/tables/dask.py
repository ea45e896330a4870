"""Dask. A lazy collection is its graph, which is never computed for a fingerprint."""

from __future__ import annotations

import sys
from typing import Any

import dask.config

from nb_durable import locality
from nb_durable.patching import Patcher
from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.adapters.setting import GONE, Parts, Setting, differences
from nb_durable.state.describers import objects
from nb_durable.state.values.shape import Description, Shape, call


class DaskOptions(Setting):
    """The keys that the user's code has set. Imports and clients set many more, and will set them again."""

    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        self._initial: dict[str, Any] = {}
        patcher.around(dask.config.set, "__init__", self._set)

    def _set(self, original: Any, setter: Any, arg: Any = None, *args: Any, **kwargs: Any) -> None:
        caller = sys._getframe(2).f_globals.get("__name__")
        if caller in ("__main__", __name__) or locality.is_local(caller):
            for key in (*(arg or ()), *(each.replace("__", ".") for each in kwargs)):
                self._initial.setdefault(key, dask.config.get(key, GONE))
        original(setter, arg, *args, **kwargs)

    def read(self) -> Parts:
        return differences(self._initial, {key: dask.config.get(key, GONE) for key in self._initial})

    def write(self, parts: Parts) -> None:
        for key, value in parts.items():
            wanted = self._initial.get(key, GONE) if value is GONE else value
            if wanted is GONE:
                dask.config.pop(key, None)
            else:
                dask.config.set({key: wanted})


def _describe_delayed(delayed: Any) -> Description:
    """Its keys are random, so its fingerprint has the tasks, which refer to one another by their positions."""
    from dask._task_spec import DataNode, Task, TaskRef

    graph, order, positions = dict(delayed.dask), [delayed.key], {delayed.key: 0}

    def meaning(part: Any) -> Any:
        if isinstance(part, TaskRef) or type(part).__name__ == "Alias":
            key = part.key if isinstance(part, TaskRef) else part.target
            if key not in positions:
                positions[key] = len(order)
                order.append(key)
            return "task", positions[key]
        if isinstance(part, Task):
            keywords = tuple((name, meaning(each)) for name, each in part.kwargs.items())
            return type(part), part.func, tuple(map(meaning, part.args)), keywords
        return "value", part.value if isinstance(part, DataNode) else part

    shape = objects.by_pickling(delayed)
    # In the older form of a graph, any string may be a key.
    if isinstance(shape, Shape) and all(isinstance(each, Task | DataNode) for each in graph.values()):
        shape.key = (type(delayed), delayed._length, *(meaning(graph[key]) for key in order))
    return shape


# An expression is its operands. The rest is cached, and is shared with any equal expression that is alive.
ADAPTER = Adapter(
    setting=DaskOptions,
    values={"Expr": lambda expr: Shape(call, (type(expr), *expr.operands)), "Delayed": _describe_delayed},
)
