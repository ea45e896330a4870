"""ipywidgets, and the libraries that build on it. A widget is its traits and its callbacks; its comm is made anew."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ipywidgets import Widget

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers.containers import flatten, pairs
from nb_durable.state.values.shape import Shape

# These belong to one connection with the front end. What an `Output` shows is among the step's outputs.
_TRANSIENT_TRAITS = frozenset(
    {"comm", "keys", "log", "msg_id", "outputs", "_model_id", "_property_lock", "_states_to_send", "_view_count"}
)
_TRANSIENT_ATTRIBUTES = frozenset(
    {"_trait_values", "_cross_validation_lock", "_holding_sync", "_model_id", "_Output__counter"}
    | {"_repr_mimebundle_", "_ipython_display_"}
)


def make_widget(cls: Any) -> Any:
    return cls.__new__(cls)


def fill_widget(widget: Any, is_open: bool, count: int, *flat: Any) -> None:
    """Past traitlets, so that no callback fires. The first `count` pairs are traits, and the rest attributes."""
    members = list(pairs(flat))
    widget._trait_values.update(members[:count])
    vars(widget).update(members[count:])
    if not is_open:
        widget.close()
    elif widget.comm:
        widget.send_state([name for name in widget.keys if name not in _TRANSIENT_TRAITS])
    else:
        _open(widget, set())


def _open(widget: Any, opening: set[int]) -> None:
    """The front end must know its parts first. In a cycle one may be unfilled yet, and gets its state later."""
    opening.add(id(widget))
    for part in _widgets_in([getattr(widget, name) for name in widget.keys]):
        if not (part.comm or id(part) in opening):
            _open(part, opening)
    widget._model_id = None
    widget.open()


def _widgets_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Widget):
        yield value
    elif type(value) in (list, tuple, dict):
        for each in value.values() if type(value) is dict else value:
            yield from _widgets_in(each)


def describe_widget(widget: Any, without: str = "") -> Shape:
    """Its callbacks are saved, but only its public face is compared: that is what a step reads."""
    traits = [(name, getattr(widget, name)) for name in sorted(set(widget.trait_names()) - _TRANSIENT_TRAITS)]
    attributes = [
        (name, vars(widget)[name]) for name in sorted(vars(widget).keys() - {without, *_TRANSIENT_ATTRIBUTES})
    ]
    public = [(name, value) for name, value in traits + attributes if not name.startswith("_")]
    state = (widget.comm is not None, len(traits), *flatten(traits + attributes))
    return Shape(make_widget, (type(widget),), fill_widget, state, key=(type(widget), *flatten(public)))


ADAPTER = Adapter(values={"Widget": describe_widget})
