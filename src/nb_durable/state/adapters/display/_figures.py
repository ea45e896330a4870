"""Matplotlib's figures, which pickle well but for the addresses in them and their ties to pyplot."""

from __future__ import annotations

import itertools
import sys
import weakref
import zlib
from typing import Any

import matplotlib as mpl
from matplotlib.transforms import Affine2D, TransformNode

from nb_durable.patching import Patcher
from nb_durable.state.adapters.interface import Shared
from nb_durable.state.values.shape import Describer, Description, Shape, call

# What a transform works out from the transforms that it holds.
_DERIVED = frozenset({"_mtx", "_points", "_transformed_path", "_transformed_points"})


def make_blank(cls: Any) -> Any:
    return cls.__new__(cls)


def _children(attributes: dict[str, Any]) -> list[Any]:
    return [value for value in attributes.values() if isinstance(value, TransformNode)]


def _depend(parent: Any, child: Any) -> None:
    parents, key = vars(child).setdefault("_parents", {}), id(parent)
    parents[key] = weakref.ref(parent, lambda _: parents.pop(key, None))


def fill_transform(transform: Any, attributes: dict[str, Any], numbers: Any, *parents: Any) -> None:
    known = vars(transform).get("_parents", {})
    transform.__dict__ = {**attributes, "_parents": known, "_invalid": transform._VALID}
    transform._invalidate_internal(transform._INVALID_FULL, transform)
    for child in _children(attributes):
        _depend(transform, child)
    for parent in parents:
        _depend(parent, transform)


def _describe_transform(transform: Any) -> Shape:
    """Without what it has cached. Which of the transforms that hold it are still alive is the collector's business."""
    attributes = {name: value for name, value in vars(transform).items() if name not in ("_parents", "_invalid")}
    attributes["_inverted"] = None
    if _children(attributes) and type(transform).__module__ == TransformNode.__module__:
        attributes |= dict.fromkeys(_DERIVED & attributes.keys())
    # These are written to in place, and then the transform must be filled too, to tell those that depend on it.
    numbers = tuple(each.tobytes() for name in ("_mtx", "_points") if (each := attributes.get(name)) is not None)
    alive = (parent for reference in list(transform._parents.values()) if (parent := reference()) is not None)
    unseen = [parent for parent in alive if id(transform) not in map(id, vars(parent).values())]
    return Shape(make_blank, (type(transform),), fill_transform, (attributes, numbers, *unseen))


def fill_figure(figure: Any, attributes: dict[str, Any], is_open: bool, *drawing: Any) -> None:
    if "canvas" not in vars(figure):
        # Unpickling gives it a canvas. It would also undo set_dpi, so it is shown a scale that it may spoil.
        scale = {"dpi_scale_trans": Affine2D(), "_original_dpi": attributes["_dpi"]}
        figure.__setstate__({**attributes, **scale, "__mpl_version__": mpl.__version__, "_restore_to_pylab": is_open})
        manager, number = figure.canvas.manager, attributes.get("_number")
        if manager is not None and number not in (None, manager.num):
            managers = sys.modules["matplotlib._pylab_helpers"].Gcf.figs
            if number not in managers:  # it was given the next free number
                managers[number] = managers.pop(manager.num)
                manager.num = number
            attributes = {**attributes, "_number": manager.num}
    if drawing:
        _put_drawing(figure, *drawing)
    figure.__dict__ = {**attributes, "canvas": figure.canvas, "stale_callback": vars(figure)["stale_callback"]}


def _describe_figure(figure: Any) -> Description:
    attributes = {name: value for name, value in vars(figure).items() if name != "canvas"} | {"stale_callback": None}
    args, state = (type(figure),), (attributes, figure in _open_figures())

    def with_drawing() -> Shape:
        return Shape(make_blank, args, fill_figure, (*state, *_drawing_on(figure.canvas)))

    return Shape(make_blank, args, fill_figure, state, saved_as=with_drawing)


def _drawing_on(canvas: Any) -> tuple[Any, ...]:
    """Nothing unless it draws in pixels. If so, what it last drew, which `buffer_rgba` gives."""
    agg = sys.modules.get("matplotlib.backends.backend_agg")
    if not (agg and isinstance(canvas, agg.FigureCanvasAgg)):
        return ()
    if not (renderer := vars(canvas).get("renderer")):
        return (None,)
    return (renderer.width, renderer.height, renderer.dpi), zlib.compress(renderer.buffer_rgba(), 1)


def _put_drawing(figure: Any, size: Any, pixels: bytes = b"") -> None:
    from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg

    if figure.canvas.manager is None and not isinstance(figure.canvas, FigureCanvasAgg):
        FigureCanvasAgg(figure)
    if size and isinstance(canvas := figure.canvas, FigureCanvasAgg):
        renderer = RendererAgg(*size)
        renderer.buffer_rgba().cast("B")[:] = zlib.decompress(pixels)
        vars(canvas).update(renderer=renderer, _lastKey=size)


def fill_axes(axes: Any, state: dict[str, Any]) -> None:
    groups = [(group, state["_shared_axes"].get(name)) for name, group in type(axes)._shared_axes.items()]
    for group, siblings in [*groups, (type(axes)._twinned_axes, state["_twinned_axes"])]:
        if axes in group and not set(group.get_siblings(axes)) <= set(siblings or ()):
            group.remove(axes)  # unpickling only ever joins
    axes.__setstate__(dict(state))
    axes._stale = state["_stale"]


def _describe_axes(axes: Any) -> Shape:
    state = axes.__getstate__() | {"stale_callback": axes.stale_callback}  # which has a live figure drawn again
    return Shape(make_blank, (type(axes),), fill_axes, (state,))


def fill_categories(categories: Any, mapping: Any, count: int) -> None:
    categories._mapping, categories._counter = mapping, itertools.count(count)


def _describe_canvas(canvas: Any) -> Description:
    return Shape(call, (getattr, canvas.figure, "canvas"), value=True)


def fill_callbacks(registry: Any, handler: Any, signals: Any, *connections: Any) -> None:
    callbacks: dict[Any, dict[int, Any]] = {}
    for signal, number, function, _ in connections:
        callbacks.setdefault(signal, {})[number] = function
    numbers = {number for _, number, _, pickled in connections if pickled}
    state = {"exception_handler": handler, "_signals": signals, "callbacks": callbacks, "_pickled_cids": numbers}
    following = max((each[1] for each in connections), default=-1) + 1
    registry.__setstate__({**state, "_cid_gen": following})


def _describe_callbacks(registry: Any) -> Shape:
    # Its own __getstate__ moves its counter on, and drops a colorbar's tie to its image.
    # Only events belong to a canvas.
    connections = [
        (signal, number, function, number in registry._pickled_cids)
        for signal, references in registry.callbacks.items()
        for number, reference in references.items()
        if number in registry._pickled_cids or not str(signal).endswith("_event")
        if (function := reference()) is not None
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


def count_requests(patcher: Patcher, helpers: Any) -> None:
    def counted(original: Any, *args: Any, **kwargs: Any) -> Any:
        if manager := original(*args, **kwargs):
            _requests[manager] = _requests.get(manager, 0) + 1
        return manager

    for name in ("get_active", "get_fig_manager"):
        patcher.around(helpers.Gcf, name, counted)


_requests = weakref.WeakKeyDictionary[Any, int]()
OPEN = Shared(
    _open_figures,
    _open_only,
    frozenset({"seaborn", "plot", "hist", "boxplot", "draw"}),
    lambda figure: _requests.get(figure.canvas.manager, 0),
)

VALUES: dict[str, Describer] = {
    "CallbackRegistry": _describe_callbacks,
    "TransformNode": _describe_transform,
    "_AxesBase": _describe_axes,
    "UnitData": lambda each: Shape(make_blank, (type(each),), fill_categories, (each._mapping, len(each._mapping))),
    "Figure": _describe_figure,
    "FigureCanvasBase": _describe_canvas,
}
