"""A run as it goes: a live line on a terminal, plain lines in a log, and the executed notebook on disk."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import nbformat

from nb_durable.batch import files
from nb_durable.batch.claim import Claim, Launch
from nb_durable.batch.commands.options import RunOptions
from nb_durable.batch.commands.terminal import put, put_json, text_of, without_colours
from nb_durable.batch.watcher import Watcher
from nb_durable.kernel.outputs.redaction import redact_bundle, redact_streams
from nb_durable.redact import redact, redact_data, redact_output
from nb_durable.runs import injection
from nb_durable.runs.archive import inspect
from nb_durable.runs.records import Json

if TYPE_CHECKING:
    from rich.progress import Progress

_PROGRESS_EVERY = 30.0  # seconds between two lines about one step's progress, in a log
_LINES = ("replayed", "recorded", "skipped", "retrying", "unrecorded", "note")


class Console(Watcher):
    def __init__(self, notebook: files.Notebook, options: RunOptions) -> None:
        self._notebook, self._options = notebook, options
        self.wants_events = options.stream
        self.unsaved: OSError | None = None
        self._bar: Progress | None = None
        self._label = ""
        self._dirty = self._restarted = False
        self._save_at = self._progress_at = 0.0

    def note(self, text: str) -> None:
        put(redact(text), error=True)

    def queued(self, launch: Launch, claim: Claim) -> None:
        if not (claim.resumed or self._restarted):
            self.note(f"Started run {claim.ref.id[:8]} of {launch.name}")
        else:
            from nb_durable.batch.commands.plans import forecast
            from nb_durable.plan.views.text import as_text

            with inspect(claim.ref) as archive:
                self.note(as_text(forecast(archive, launch.notebook, resuming=True)))
        self._restarted = True

    def cell(self, index: int) -> None:
        cells = self._notebook["cells"]
        if cells[index]["cell_type"] != "code":
            return
        first = redact(cells[index]["source"]).strip().partition("\n")[0][:60]
        self._label = "".join(filter(str.isprintable, first))
        self._progress_at = time.monotonic() + _PROGRESS_EVERY
        if self._options.verbose:
            self.note(f"cell {index + 1} of {len(cells)}: {self._label}")
        self._draw(completed=index, inside="")

    def message(self, kind: str, content: dict[str, Any]) -> None:
        self._dirty = True
        facts = content.get("metadata", {}).get("nb_durable")
        if facts is None:
            if self._options.show_output and (text := text_of(kind, content)):
                text = redact(text) if kind == "error" else redact_output(text)
                put(text, error=self._options.for_programs or content.get("name") == "stderr", end="")
            return
        text = content["data"].get("text/plain", "")
        if facts.get("event") in _LINES:
            self.note(text)
        elif facts.get("event") == "progress":
            self._draw(inside=text)
            if text and not self._bar and time.monotonic() > self._progress_at:
                self._progress_at = time.monotonic() + _PROGRESS_EVERY
                self.note(text)

    def event(self, event: Json) -> None:
        if self._options.stream:
            put_json(event, indent=None)

    def tick(self) -> None:
        import_module("nb_durable.batch.commands.report")  # early, while there is only the kernel to wait for
        output = self._options.output
        if self._dirty and output and time.monotonic() > self._save_at and not files.is_device(output):
            self.save()

    def save(self) -> None:
        """A notebook that is slow to write is written less often, so that this takes a tenth of the time at most."""
        if output := self._options.output:
            began, self._dirty, self.unsaved = time.monotonic(), False, None
            notebook = nbformat.from_dict(injection.without_secrets(self._notebook))  # a deep copy
            for cell in notebook.cells:
                if cell.cell_type == "code":
                    _redact_outputs(cell.outputs)
            try:
                files.write(output, nbformat.v4.writes(notebook) + "\n")
            except OSError as error:  # the run matters more, and the next try may work
                self.unsaved = error
            self._save_at = began + 10 * (time.monotonic() - began)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def _draw(self, **fields: Any) -> None:
        # Cells' outputs may leave a line unfinished, which a live line would overwrite.
        if self._bar is None and sys.stderr.isatty() and not (self._options.show_output or self._options.stream):
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(20),
                progress.MofNCompleteColumn(),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.description}  {task.fields[inside]}", markup=False),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._bar.add_task("", total=len(self._notebook["cells"]), inside="")
            self._bar.start()
        if self._bar:
            self._bar.update(self._bar.task_ids[0], description=self._label, **fields)


def _redact_outputs(outputs: Sequence[dict[str, Any]]) -> None:
    """As a replay shows them, since the file often ends up among a CI job's artefacts."""
    redact_streams(outputs)
    for output in outputs:
        if "data" in output:
            output["data"] = redact_bundle(output["data"])
        elif output["output_type"] == "error":
            output.update(redact_data(dict(output), _redact_coloured))


def _redact_coloured(text: str) -> str:
    """A traceback's colours may fall inside a secret, so a part that holds one loses them."""
    plain = without_colours(text)
    safe = redact(plain)
    return text if safe == plain else safe
