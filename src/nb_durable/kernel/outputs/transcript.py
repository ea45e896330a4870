"""A cell's outputs, folded as a front end would fold them, within a limit."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Collection
from typing import Any

from nb_durable.kernel.outputs.redaction import redact_bundle, redact_streams
from nb_durable.kernel.outputs.widgets import model_id, open_widgets, with_last_text
from nb_durable.redact import redact_data, redact_output
from nb_durable.runs.recording import Output

LIMIT = 256 * 2**20  # characters for one step; past it only the last of the text is added
_TAIL = 64
_WORTH_FOLDING = 64 * 1024
_OVERWRITTEN = re.compile(r"^[^\n]*\r(?=[^\r\n])", re.MULTILINE)


class Transcript:
    def __init__(self) -> None:
        self._widgets: dict[str, Transcript] = {}  # what each Output widget has captured
        self._capturing: list[str] = []
        self._was_cleared = False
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
        if content.get("output_tags"):  # Colab clears only the outputs that have them, as after `x = !ls`
            self._outputs.append({"type": kind, "content": content})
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
        self._was_cleared = True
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

    def widget_ids(self) -> list[str]:
        """Of those that it shows, or that have captured some of it."""
        shown = (model_id(output["content"].get("data", {})) for output in list(self._outputs))
        inner = (key for captured in self._widgets.values() for key in captured.widget_ids())
        return [*filter(None, shown), *self._widgets, *inner]

    def outputs(self, without: Collection[str] = ()) -> list[Output]:
        """Redacted. What an Output widget has captured follows it, and names it as the `captor`."""
        outputs, widgets = [], dict(self._widgets)
        for output in list(self._outputs):
            if (widget := model_id(output["content"].get("data", {}))) not in without:
                outputs += [_finish(output), *(_captured(widget, widgets.pop(widget, None)) if widget else ())]
        outputs += [output for widget, captured in widgets.items() for output in _captured(widget, captured)]
        if self._cut:
            text = f"\n[nb_durable kept the first {LIMIT >> 20} MB of this output, and its end]\n"
            outputs.append({"type": "stream", "content": {"name": "stdout", "text": text + "".join(self._tail)}})
        redact_streams([output["content"] for output in outputs])
        return outputs


def _captured(widget: str, captured: Transcript | None) -> list[Output]:
    if captured is None:  # it may have been given its outputs directly, as by `append_stdout`
        captured, found = Transcript(), open_widgets().get(widget)
        for output in found.outputs if found is not None and found._model_name == "OutputModel" else ():
            captured._was_cleared = True
            captured.add(output["output_type"], output)
    clear = [{"type": "clear_output", "content": {"wait": False}}] * captured._was_cleared
    return [{"captor": widget} | output for output in (*clear, *captured.outputs())]


def _finish(output: Output) -> Output:
    content = output["content"]
    if output["type"] == "stream":
        text = "".join(output["parts"])
        if len(text) > _WORTH_FOLDING and "\r" in text:
            text = _OVERWRITTEN.sub("", text)
        return {"type": "stream", "content": {**content, "text": text}}
    if "data" not in content:
        return {"type": output["type"], "content": redact_data(content, redact_output)}
    data = redact_bundle(with_last_text(content["data"]))
    kept = {name: content[name] for name in ("metadata", "transient") if name in content}
    return {"type": output["type"], "content": {**kept, "data": data}}
