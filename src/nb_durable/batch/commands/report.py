"""What `run` and `resume` print at the end, and their exit code."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nbclient.exceptions import CellExecutionError

from nb_durable.batch import files, outcome
from nb_durable.batch.client import DurableClient
from nb_durable.batch.commands import documents
from nb_durable.batch.commands.options import RunOptions
from nb_durable.batch.commands.plans import forecast
from nb_durable.batch.commands.terminal import Exit, exit_for, put, put_json, without_colours
from nb_durable.batch.stopper import RunStopped, RunTimedOut
from nb_durable.errors import Problem, Refusal
from nb_durable.journal import open_store
from nb_durable.plan.model import Plan
from nb_durable.plan.views import markdown, mermaid, text
from nb_durable.redact import redact, redact_parameters
from nb_durable.runs import injection
from nb_durable.runs.archive import inspect
from nb_durable.settings import load_settings


def conclude(client: DurableClient, options: RunOptions, error: BaseException | None) -> None:
    status, envelope = outcome.ending(error)
    args = redact_parameters(injection.values_of(client.nb))
    document, plan = documents.bare(client.run_id, status, client.notebook_path or "", args), None
    errors: list[str] = []
    if envelope:
        document["error"] = documents.Error(**envelope)  # type: ignore[typeddict-item]
    if client.run_id:
        try:
            ref = client.claim.ref if client.claim else open_store(load_settings(Path.cwd())).find(client.run_id)
            with inspect(ref) as archive:
                plan = forecast(archive)
                errors = documents.error_notes(archive.run)
                if options.json or options.stream:
                    document = documents.of_run(archive)
        except Refusal as refusal:
            if not (error or refusal.problem is Problem.NO_SUCH_RUN):  # a key outlives its run
                raise
    if error:
        put(_explain(error), error=True)
    present(plan, document, "result", options, errors)
    if error and client.run_id:
        short = client.run_id[:8]
        ways = f"`nb-durable resume {short}` goes on from its stored source, `nb-durable run` from the file"
        put(f"Run {short} {status}. {ways}.", error=True)


def _explain(error: BaseException) -> str:
    if refusal := outcome.refusal_in(error):
        return redact(str(refusal))
    if isinstance(error, CellExecutionError):
        return redact(without_colours(error.traceback)).strip()
    return f"Timed out: {error}" if isinstance(error, RunTimedOut) else f"{str(error)[:1].upper()}{str(error)[1:]}."


def present(plan: Plan | None, document: Mapping[str, Any], kind: str, options: RunOptions, errors: list[str]) -> None:
    brief = f"The notebook {document['status']}."
    if options.stream:
        put_json({"type": kind, **document}, indent=None)
    elif options.json:
        put_json(document)
    elif options.mermaid:
        put(mermaid.as_mermaid(plan) if plan else "flowchart TD")
    else:
        put(text.as_text(plan, detail=options.verbose) if plan else brief)
    if options.summary:
        try:
            whole = plan and replace(plan, notes=plan.notes + errors)
            files.write(options.summary, markdown.as_markdown(whole) if whole else f"{brief}\n")
        except OSError as error:
            put(f"{options.summary} could not be written: {error.strerror}.", error=True)


def exit_code(error: BaseException | None) -> int:
    if isinstance(error, RunStopped):
        return 128 + error.signal
    if isinstance(error, CellExecutionError) and error.ename == "KeyboardInterrupt":
        return Exit.INTERRUPTED
    refusal = outcome.refusal_in(error)
    # A mistake inside a cell is that cell's failure, not the command's usage.
    if refusal and (refusal is error or refusal.problem is not Problem.USAGE):
        return exit_for(refusal)
    return Exit.FAILED if error else Exit.COMPLETED
