"""Matplotlib's figures, which pickle well but for the addresses in them and their ties to pyplot."""

from __future__ import annotations

import weakref
from typing import Any

from nb_durable.state.shape import Describer, Description, Shape, call


def make_blank(cls: Any) -> Any:
    return cls.__new__(cls)


def fill_transform(transform: Any, attributes: dict[str, Any], *parents: Any) -> None:
    known: dict[int, Any] = {}
    for parent in parents:
        known[id(parent)] = weakref.ref(parent, lambda _, place=id(parent): known.pop(place, None))  # type: ignore[misc]
    transform.__dict__ = {**attributes, "_parents": known}


def _describe_transform(transform: Any) -> Shape:
    # Which of the transforms that depend on it are still alive is the collector's business.
    attributes = {name: value for name, value in vars(transform).items() if name != "_parents"}
    parents = [parent for reference in list(transform._parents.values()) if (parent := reference()) is not None]
    return Shape(
        make_blank, (type(transform),), fill_transform, (attributes, *parents), key=(type(transform), dict(attributes))
    )


def fill_figure(figure: Any, state: dict[str, Any]) -> None:
    canvas = vars(figure).get("canvas")
    if canvas is not None and canvas.manager is not None:
        state = {name: value for name, value in state.items() if name != "_restore_to_pylab"}
    figure.__setstate__(dict(state))
    if canvas is not None and canvas.manager is not None:
        figure.set_canvas(canvas)


def _describe_figure(figure: Any) -> Description:
    return Shape(make_blank, (type(figure),), fill_figure, (figure.__getstate__(),))


def _describe_canvas(canvas: Any) -> Description:
    return Shape(call, (getattr, canvas.figure, "canvas"), value=True)


VALUES: dict[str, Describer] = {
    "TransformNode": _describe_transform,
    "Figure": _describe_figure,
    "FigureCanvasBase": _describe_canvas,
}
