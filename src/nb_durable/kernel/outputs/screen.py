"""The front end as the engine sees it: records a cell's outputs while they stream, and shows recorded ones."""

from __future__ import annotations

import sys
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from itertools import groupby
from typing import Any

import xxhash
from IPython.display import display

from nb_durable.kernel.outputs.output_capture import MessageTap, StreamTap
from nb_durable.kernel.outputs.transcript import Transcript
from nb_durable.kernel.outputs.widgets import CellWidgets
from nb_durable.patching import Patcher
from nb_durable.plan.views import line
from nb_durable.runs.recording import Output

_ABSENT = object()


class IPythonScreen:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._tap = MessageTap(shell) if hasattr(shell, "kernel") else StreamTap(shell)
        self._bar: str | None = None
        self._cell: str | None = None
        self._displays = 0
        self.widgets = CellWidgets()
        self._patcher = Patcher()
        self._random_id = self._patcher.put(sys.modules[display.__module__], "_new_id", self._display_id)

    def name_displays(self, cell: str) -> None:
        """Give this cell's displays the same ids in every kernel, so that a replayed update finds them."""
        self._cell, self._displays = cell, 0

    def _display_id(self) -> str:
        self._displays += 1
        name = f"{self._cell} {self._displays}".encode()
        return xxhash.xxh3_128_hexdigest(name) if self._cell else str(self._random_id())

    @contextmanager
    def piping(self) -> Iterator[None]:
        """A terminal's `!` writes past Python's streams. Within this it goes through them, as in a notebook."""
        patcher = Patcher()
        if isinstance(self._tap, StreamTap):
            patcher.put(self._shell, "system", self._shell.system_piped)
        try:
            yield
        finally:
            patcher.undo()

    def open_cell(self, *, record: bool) -> None:
        self._bar, self.widgets = None, CellWidgets()
        self._tap.start(Transcript() if record else None)

    def close_cell(self) -> None:
        self._cell = None
        self._tap.start(None)

    def close(self) -> None:
        self._tap.close()
        self._patcher.undo()

    def outputs(self, without: Collection[str] = ()) -> list[Output]:
        self._tap.drain()
        return self._tap.transcript.outputs(without) if self._tap.transcript else []

    def widget_state(self) -> dict[str, object]:
        """The widgets that a replay of the cell's outputs so far needs."""
        return self.widgets.state(self._tap.transcript.widget_ids() if self._tap.transcript else ())

    def show_widget(self, widget: object) -> None:
        display(widget)

    def show(self, outputs: list[Output], *, clear: bool = False, result: object = _ABSENT) -> None:
        """`result`: the value behind the last `execute_result`, for `_` and `Out`."""
        shell = self._shell
        if clear:
            shell.display_pub.clear_output()
            self._bar = None
        last = next((output for output in reversed(outputs) if output["type"] == "execute_result"), None)
        for captor, stretch in groupby(outputs, lambda output: output.get("captor")):
            with self.widgets.get(captor) or nullcontext():
                for output in stretch:
                    self._show_output(output, result if output is last else _ABSENT)

    def _show_output(self, output: Output, result: object) -> None:
        kind, content = output["type"], output["content"]
        if "data" in content:
            content = content | {"data": self.widgets.revive(content["data"])}
        if kind == "stream":
            stream = sys.stdout if content["name"] == "stdout" else sys.stderr
            stream.write(content["text"])
            stream.flush()
        elif kind == "execute_result":
            self._show_result(content, result)
        elif kind == "error" or "output_tags" in content:
            self._tap.send(kind, content)
        elif kind == "clear_output":
            if self.widgets.get(output["captor"]):
                self._shell.display_pub.clear_output(wait=content["wait"])
        else:
            where = {"transient": content.get("transient"), "update": kind == "update_display_data"}
            self._shell.display_pub.publish(content["data"], content.get("metadata"), **where)

    def _show_result(self, content: dict[str, Any], value: object) -> None:
        hook = self._shell.displayhook
        hook.check_for_underscore()
        hook.start_displayhook()
        hook.write_output_prompt()
        if value is not _ABSENT:
            hook.update_user_ns(value)
            hook.fill_exec_result(value)
        hook.write_format_data(content["data"], content.get("metadata") or {})
        hook.log_output(content["data"])
        hook.finish_displayhook()

    def own(
        self, bundle: dict[str, Any], facts: dict[str, Any], *, display: str | None = None, update: bool = False
    ) -> None:
        """Show an output of nb_durable's own, which is never recorded."""
        content = {
            "data": bundle,
            "metadata": {"nb_durable": facts},
            "transient": {"display_id": display} if display else {},
        }
        self._tap.send("update_display_data" if update else "display_data", content)

    def say(self, text: str, *, loud: bool = False, **facts: Any) -> None:
        self._tap.drain()
        self.own(line.line(text, loud=loud), facts or {"event": "note"})

    def end_progress(self) -> None:
        if self._bar:
            self.own({"text/plain": ""}, {"event": "progress"}, display=self._bar, update=True)
            self._bar = None

    def progress(self, text: str, done: int, total: int | None) -> None:
        update, self._bar = self._bar is not None, self._bar or uuid.uuid4().hex
        facts = {"event": "progress", "done": done, "total": total}
        self.own(line.bar(text, done, total), facts, display=self._bar, update=update)
