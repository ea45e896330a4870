"""Matplotlib's figures, which pickle well but for the addresses in them and their ties to pyplot."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from nb_durable.state.adapters.interface import Shared
from nb_durable.state.shape import Describer, Description, Shape, call


def make_blank(cls: Any) -> Any:
    return cls.__new__(cls)


def fill_transform(transform: Any, attributes: dict[str, Any], *parents: Any) -> None:
    transform.__dict__ = {**attributes, "_parents": {id(parent): weakref.ref(parent) for parent in parents}}


def _describe_transform(transform: Any) -> Shape:
    # Which of the transforms that depend on it are still alive is the collector's business.
    attributes = {name: value for name, value in vars(transform).items() if name != "_parents"}
    parents = [parent for reference in list(transform._parents.values()) if (parent := reference()) is not None]
    return Shape(
        make_blank, (type(transform),), fill_transform, (attributes, *parents), key=(type(transform), dict(attributes))
    )


def fill_figure(figure: Any, state: dict[str, Any]) -> None:
    canvas = vars(figure).get("canvas")
    number = state.get("_number")
    if canvas is not None and canvas.manager is not None:
        state = {name: value for name, value in state.items() if name != "_restore_to_pylab"}
    figure.__setstate__(dict(state))
    if canvas is not None and canvas.manager is not None:
        figure.set_canvas(canvas)
    elif (manager := figure.canvas.manager) is not None and number not in (None, manager.num):
        managers = sys.modules["matplotlib._pylab_helpers"].Gcf.figs
        if number not in managers:  # unpickling gave it the next free number
            managers[number] = managers.pop(manager.num)
            manager.num = figure._number = number


def _describe_figure(figure: Any) -> Description:
    return Shape(make_blank, (type(figure),), fill_figure, (figure.__getstate__(),))


def _describe_canvas(canvas: Any) -> Description:
    return Shape(call, (getattr, canvas.figure, "canvas"), value=True)


def fill_callbacks(registry: Any, handler: Any, signals: Any, *connections: Any) -> None:
    callbacks: dict[Any, dict[int, Any]] = {}
    for signal, number, function in connections:
        callbacks.setdefault(signal, {})[number] = function
    numbers = {number for _, number, _ in connections}
    state = {"exception_handler": handler, "_signals": signals, "callbacks": callbacks, "_pickled_cids": numbers}
    following = max(numbers, default=-1) + 1
    registry.__setstate__({**state, "_cid_gen": following})


def _describe_callbacks(registry: Any) -> Shape:
    # Its own __getstate__ moves its counter on.
    connections = [
        (signal, number, function)
        for signal, references in registry.callbacks.items()
        for number, reference in references.items()
        if number in registry._pickled_cids and (function := reference()) is not None
    ]
    state = (registry.exception_handler, registry._signals, *connections)
    return Shape(make_blank, (type(registry),), fill_callbacks, state)


def _open_figures() -> tuple[Any, ...]:
    """The current one is last. The inline backend closes them all as each cell ends."""
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    return tuple(manager.canvas.figure for manager in helpers.Gcf.figs.values()) if helpers else ()


def _open_only(figures: tuple[Any, ...]) -> None:
    from matplotlib import pyplot

    for figure in _open_figures():
        if figure not in figures:
            pyplot.close(figure)
    for figure in figures:
        pyplot.figure(figure)


OPEN = Shared(_open_figures, _open_only, frozenset({"seaborn", "plot", "hist", "boxplot", "draw"}))

VALUES: dict[str, Describer] = {
    "CallbackRegistry": _describe_callbacks,
    "TransformNode": _describe_transform,
    "Figure": _describe_figure,
    "FigureCanvasBase": _describe_canvas,
}
