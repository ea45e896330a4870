"""tqdm."""

from __future__ import annotations

from typing import Any

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import handles
from nb_durable.state.values.shape import Handle, Shape


def make_closed_bar() -> Any:
    from tqdm import tqdm

    return tqdm(disable=True)


def _describe_bar(bar: Any) -> Shape:
    # A bar is only a display, unless a loop has yet to get its items from it.
    if getattr(bar, "iterable", None) is not None and not bar.disable and not bar.n:
        return Handle(handles.a(bar), (bar.iterable,))
    return Shape(make_closed_bar, (), fill_bar, (bar.n, bar.total, getattr(bar, "desc", "")))


def fill_bar(bar: Any, count: float, total: float | None, description: str) -> None:
    bar.n, bar.total, bar.desc = count, total, description


def _describe_box(box: Any) -> Shape:
    """Without its weak reference to the bar, which may be gone."""
    from nb_durable.state.adapters.display.ipywidgets import describe_widget

    return describe_widget(box, without="pbar")


ADAPTER = Adapter(values={"tqdm": _describe_bar, "TqdmHBox": _describe_box})
