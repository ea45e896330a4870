"""The widgets of one cell: which it made, and which restored one stands for each that its recorded outputs name."""

from __future__ import annotations

import html
import sys
from collections.abc import Iterable, Mapping
from typing import Any

VIEW = "application/vnd.jupyter.widget-view+json"
OURS = "nbd-own"  # a CSS class, on each widget of the plan
_STATE_KEY = "widget "
# The traits of what takes input, shows outputs or links two others. Progress bars, which may be legion, have none.
_SIGNS_OF_LIFE = ("disabled", "selected_index", "outputs", "source")


def open_widgets() -> dict[str, Any]:
    """By model id, oldest first."""
    module: Any = sys.modules.get("ipywidgets.widgets.widget")
    if not hasattr(module, "Widget"):
        return {}
    found: dict[str, Any] = module._instances if hasattr(module, "_instances") else module.Widget.widgets  # 8, or 7
    return found


def model_id(data: Mapping[str, Any]) -> str | None:
    """Of the widget that a display shows."""
    found: str | None = data.get(VIEW, {}).get("model_id")
    return found


class CellWidgets:
    def __init__(self) -> None:
        self._older = set(open_widgets())
        self._restored: dict[str, Any] = {}  # by the id that it had when it was recorded

    def made(self) -> list[Any]:
        """Those that the user can act on, in the order in which the cell's code made them."""
        widgets = {each.model_id: each for each in self._restored.values() if each.comm} or open_widgets().copy()
        return [each for key, each in widgets.items() if key not in self._older and _is_alive(each)]

    def state(self, shown: Iterable[str]) -> dict[str, object]:
        """What a record needs beside the variables. Each is saved by itself, in case another cannot be."""
        widgets = open_widgets()
        new = (key for key, each in list(widgets.items()) if key not in self._older and _is_alive(each))
        return {_STATE_KEY + key: widgets[key] for key in (*new, *shown) if key in widgets}

    def restore(self, state: Mapping[str, object]) -> None:
        self._restored = {
            key.removeprefix(_STATE_KEY): each for key, each in state.items() if key.startswith(_STATE_KEY)
        }

    def get(self, recorded_id: str | None) -> Any:
        found = self._restored.get(recorded_id or "")
        return found if found is not None and found.comm else None

    def revive(self, data: dict[str, Any]) -> dict[str, Any]:
        """A recorded display, with its restored widget or else only its text."""
        if (widget := self.get(model_id(data))) is not None:
            return data | {VIEW: data[VIEW] | {"model_id": widget.model_id}}
        return {mime: part for mime, part in data.items() if mime != VIEW}


def _is_alive(widget: Any) -> bool:
    if OURS in getattr(widget, "_dom_classes", ()):
        return False
    is_foreign = not widget._model_module.startswith("@jupyter-widgets/")
    return is_foreign or hasattr(widget, "kwargs_widgets") or any(map(widget.has_trait, _SIGNS_OF_LIFE))


def with_last_text(data: dict[str, Any]) -> dict[str, Any]:
    """A display whose text says how its widget ended, for wherever that cannot be drawn."""
    if (key := model_id(data)) is None:
        return data
    if (widget := open_widgets().get(key)) is None:  # it was closed, which takes it off the screen
        return {"text/plain": ""}
    try:
        text = repr(widget)
    except Exception:  # tqdm's box asks its bar, which may have been collected. Its labels still say where it ended.
        labels = (getattr(child, "value", None) for child in getattr(widget, "children", ()))
        text = " ".join(html.unescape(" ".join(label.split())) for label in labels if type(label) is str)
    return data | {"text/plain": text}
