"""A cell's outputs, folded as a front end would fold them, within a limit."""

from __future__ import annotations

import html
import re
import sys
from collections import deque
from collections.abc import Collection
from typing import Any

from nb_durable.kernel.outputs.redaction import redact_bundle, redact_streams
from nb_durable.redact import redact_data, redact_output
from nb_durable.runs.recording import Output

LIMIT = 256 * 2**20  # characters for one step; past it only the last of the text is added
_TAIL = 64
_WORTH_FOLDING = 64 * 1024
_OVERWRITTEN = re.compile(r"^[^\n]*\r(?=[^\r\n])", re.MULTILINE)
_WIDGET = "application/vnd.jupyter.widget-view+json"


class Transcript:
    def __init__(self) -> None:
        self._widgets: dict[str, Transcript] = {}  # what each Output widget has captured
        self._capturing: list[str] = []
        self._reset()

    def _reset(self) -> None:
        self._outputs: list[Output] = []
        self._displays: dict[str, list[Output]] = {}
        self._tail: deque[str] = deque(maxlen=_TAIL)
        self._clearing = self._cut = False
        self._size = 0

    def divert(self, widget: str, on: bool) -> None:
        """An Output widget begins or ends taking the cell's outputs, its clears among them."""
        self._widgets.setdefault(widget, Transcript())
        self._capturing = [other for other in self._capturing if other != widget] + [widget] * on

    def add(self, kind: str, content: dict[str, Any]) -> None:
        if self._capturing and kind != "update_display_data":
            self._widgets[self._capturing[-1]].add(kind, content)
            return
        display = (content.get("transient") or {}).get("display_id")
        if kind == "update_display_data" and display in self._displays:
            for output in self._displays[display]:
                output["content"] = content
            return
        if kind == "clear_output" and content.get("wait"):
            self._clearing = True
            return
        if kind == "clear_output" or (self._clearing and kind != "update_display_data"):
            self._clear()
        if kind == "stream":
            self._write(content["name"], content["text"])
        elif kind != "clear_output":
            self._size += sum(len(part) for part in content.get("data", {}).values() if isinstance(part, str))
            if self._size > LIMIT and kind == "display_data":
                self._cut = True
                return
            self._outputs.append({"type": kind, "content": content})
            if display:
                self._displays.setdefault(display, []).append(self._outputs[-1])

    def _clear(self) -> None:
        updates = [output for output in self._outputs if output["type"] == "update_display_data"]
        self._reset()
        for update in updates:  # they went to other cells' displays
            self.add(update["type"], update["content"])

    def _write(self, name: str, text: str) -> None:
        if self._cut or self._size + len(text) > LIMIT:
            self._cut = True
            self._tail.append(text[-_WORTH_FOLDING:])
            return
        self._size += len(text)
        last = self._outputs[-1] if self._outputs else None
        if last and last["type"] == "stream" and last["content"]["name"] == name:
            last["parts"].append(text)
        else:
            self._outputs.append({"type": "stream", "content": {"name": name}, "parts": [text]})

    def outputs(self, without: Collection[str] = ()) -> list[Output]:
        """Redacted, and with a still in place of each widget."""
        outputs, widgets = [], dict(self._widgets)
        for output in list(self._outputs):
            widget = output["content"].get("data", {}).get(_WIDGET, {}).get("model_id")
            captured = widgets.pop(widget, None)
            outputs += captured.outputs() if captured else [] if widget in without else [_finish(output)]
        outputs += [output for captured in widgets.values() for output in captured.outputs()]
        if self._cut:
            text = f"\n[nb_durable kept the first {LIMIT >> 20} MB of this output, and its end]\n"
            outputs.append({"type": "stream", "content": {"name": "stdout", "text": text + "".join(self._tail)}})
        redact_streams([output["content"] for output in outputs])
        return outputs


def _finish(output: Output) -> Output:
    content = output["content"]
    if output["type"] == "stream":
        text = "".join(output["parts"])
        if len(text) > _WORTH_FOLDING and "\r" in text:
            text = _OVERWRITTEN.sub("", text)
        return {"type": "stream", "content": {**content, "text": text}}
    if "data" not in content:
        return {"type": output["type"], "content": redact_data(content, redact_output)}
    data = redact_bundle(_still(content["data"]))
    kept = {name: content[name] for name in ("metadata", "transient") if name in content}
    return {"type": output["type"], "content": {**kept, "data": data}}


def _still(data: dict[str, Any]) -> dict[str, Any]:
    if _WIDGET not in data:
        return data
    registry = getattr(sys.modules.get("ipywidgets.widgets.widget"), "_instances", {})
    widget = registry.get(data[_WIDGET].get("model_id"))
    if widget is None:  # it was closed, which takes it off the screen
        return {"text/plain": ""}
    return {**{mime: part for mime, part in data.items() if mime != _WIDGET}, "text/plain": _text_of(widget)}


def _text_of(widget: Any) -> str:
    try:
        return repr(widget)
    except Exception:  # tqdm's box asks its bar, which may have been collected. Its labels still say where it ended.
        labels = (getattr(child, "value", None) for child in getattr(widget, "children", ()))
        return " ".join(html.unescape(" ".join(label.split())) for label in labels if type(label) is str)
