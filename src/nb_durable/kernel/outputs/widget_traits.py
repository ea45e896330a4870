"""Reads and sets a widget's values past its callbacks, and finds those."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from traitlets import EventHandler

LARGEST = 1 << 20  # bytes of one value, or of what one widget shows or has returned


def values_of(widget: Any) -> dict[str, Any]:
    """The part of its state that is plain data, and so is no other widget and no upload. Never a password."""
    names = [name for name in widget.keys if name[0] != "_" and name not in ("outputs", "msg_id")]
    values = {}
    for name, value in widget.get_state(names).items() if widget._model_name != "PasswordModel" else ():
        with suppress(TypeError, ValueError):
            if "IPY_MODEL_" not in (text := json.dumps(value)) and len(text) < LARGEST:
                values[name] = json.loads(text)
    return values


def set_quietly(widget: Any, values: dict[str, Any]) -> None:
    with suppress(Exception), _without_callbacks(widget):  # it may not take that value any more
        widget.set_state(values)
        widget.send_state(list(values))


@contextmanager
def _without_callbacks(widget: Any) -> Iterator[None]:
    """Its class's own observers stay: they turn a dropdown's index into its value."""
    notifiers = widget._trait_notifiers
    widget._trait_notifiers = {
        name: {kind: [each for each in found if isinstance(each, EventHandler)] for kind, found in by_kind.items()}
        for name, by_kind in notifiers.items()
    }
    try:
        yield
    finally:
        widget._trait_notifiers = notifiers


def callbacks_of(widget: Any) -> list[Any]:
    """Its observers and the handlers of its clicks, but for its class's own."""
    found = [each for kinds in widget._trait_notifiers.values() for observers in kinds.values() for each in observers]
    for part in [widget._msg_callbacks, *(each for _, each in sorted(vars(widget).items()))]:
        found += part.callbacks if type(part).__name__ == "CallbackDispatcher" else ()
    return [each for each in found if not (isinstance(each, EventHandler) or getattr(each, "__self__", 0) is widget)]
