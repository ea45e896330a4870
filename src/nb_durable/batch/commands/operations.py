"""The commands that look after runs and execute nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from nb_durable.batch import files
from nb_durable.batch.commands import documents, stopping
from nb_durable.batch.commands.plans import forecast
from nb_durable.batch.commands.terminal import put, put_json
from nb_durable.errors import DurableError, Problem, Refusal, bad_input
from nb_durable.joining import choice as joining
from nb_durable.joining import pruning, room
from nb_durable.joining.listing import status_of, summarise
from nb_durable.journal import RunRef, Store, open_store
from nb_durable.plan.picking import pick
from nb_durable.plan.planner import make_plan
from nb_durable.plan.views.mermaid import as_mermaid
from nb_durable.plan.views.text import as_text, one_line, runs_as_text
from nb_durable.redact import redact_data
from nb_durable.runs.archive import inspect
from nb_durable.runs.records import Status
from nb_durable.settings import load_settings
from nb_durable.units import size


def store() -> Store:
    return open_store(load_settings(Path.cwd()))


def runs(*, here: bool, limit: int | None, as_json: bool) -> None:
    refs = store().runs(Path.cwd() if here else None)[:limit]
    if as_json:
        put_json([documents.listed(ref) for ref in refs])
    else:
        put(runs_as_text([summarise(ref) for ref in refs]))
        for line in room.report(store(), refs):
            put(line)


def history(run: str, step: str, *, as_json: bool) -> None:
    from nb_durable.results.comparing import compare
    from nb_durable.results.opening import find_run
    from nb_durable.results.source import ResultSource

    source = ResultSource(find_run(run))
    comparison = compare(source, source.run.step(pick(make_plan(source.archive).rows, step).key))
    put_json(comparison.document()) if as_json else put(comparison.table().text())


def show(prefix: str, *, as_json: bool, mermaid: bool = False, only_plan: bool = False) -> None:
    with inspect(store().find(prefix)) as archive:
        if as_json and not only_plan:
            return put_json(documents.of_run(archive))
        plan, run = forecast(archive, resuming=only_plan), archive.run
    if as_json:
        return put_json(documents.of_plan(plan))
    if run.args:
        plan.notes.append(
            "Parameters: " + ", ".join(f"{name}={value!r}" for name, value in redact_data(run.args).items())
        )
    plan.notes += documents.error_notes(run)
    return put(as_mermaid(plan) if mermaid else as_text(plan, detail=not only_plan))


def stop(prefix: str, *, as_json: bool) -> None:
    stopping.stop(ref := store().find(prefix))
    _done(ref, f"Run {ref.id[:8]} is {status_of(ref)}.", as_json)


def verify(prefix: str | None, *, as_json: bool) -> bool:
    """Whether every record and every stored byte authenticates."""
    results: list[dict[str, object]] = []
    for ref in [store().find(prefix)] if prefix is not None else store().runs():
        try:
            with inspect(ref) as archive:
                archive.reader.verify()
                notes, count = archive.reader.notes, len(archive.reader.records)
            results.append({"id": ref.id, "ok": True, "records": count, "notes": notes})
            text = " ".join([f"ok, {count} records.", *notes])
        except Refusal as refusal:
            results.append({"id": ref.id, "ok": False, "error": refusal.envelope()})
            text = str(refusal)
        if not as_json:
            put(one_line(f"{ref.id[:8]}  {text}"), error=not results[-1]["ok"])
    if as_json:
        put_json(results)
    elif not results:
        put("There is no run to verify.")
    return all(result["ok"] for result in results)


def gc(prefixes: Sequence[str], *, as_json: bool) -> None:
    settings = load_settings(Path.cwd())
    found = open_store(settings)
    refs = found.runs()
    sizes = {ref.id: ref.size() for ref in refs}
    gone = _remove(map(found.find, prefixes)) if prefixes else pruning.prune(found, settings, gc=True)
    removed = [ref.id for ref in gone]
    left = found.sizes()
    freed = sum(held if run in removed else max(held - left.get(run, held), 0) for run, held in sizes.items())
    refused = [ref.id for ref in refs if ref.fault and ref.id not in removed]
    if as_json:
        put_json({"removed": removed, "bytes": freed, "refused": refused})
        return
    trimmed = sum(left.get(run, held) < held for run, held in sizes.items())
    results = f" and superseded results of {trimmed}" * bool(trimmed)
    put(f"Removed {len(removed)} of {len(sizes)} runs{results}, which frees {size(freed)}. {room.usage(found)}")
    for run in refused:
        put(f"Run {run[:8]} ({size(sizes[run])}) does not authenticate, so it goes only by `nb-durable gc {run[:8]}`.")


def _remove(named: Iterable[RunRef]) -> list[RunRef]:
    """None goes unless all are found and free."""
    refs = list({ref.id: ref for ref in named}.values())
    for ref in refs:
        if ref.owner() or status_of(ref) is Status.PENDING:
            short = ref.id[:8]
            raise DurableError(Problem.IN_USE, f"run {short} is executing. Run `nb-durable stop {short}` first.")
    for ref in refs:
        ref.remove()
    return refs


def export(prefix: str, file: Path, *, as_json: bool) -> None:
    files.check_writable("file", file)
    if file.suffix == ".ipynb" or files.is_device(file):
        raise bad_input("file", f"{file} is a notebook or a device, which an export would replace. Name another file.")
    store().export(ref := store().find(prefix), file)
    if as_json:
        put_json({"id": ref.id, "file": str(file), "bytes": file.stat().st_size})
    else:
        put(f"Exported run {ref.id[:8]} to {file} ({size(file.stat().st_size)}).")


def import_(file: Path, *, as_json: bool) -> None:
    ref = store().import_(file)
    _done(ref, f"Imported run {ref.id[:8]} of {ref.meta.notebook}, which is {status_of(ref)}.", as_json)


def adopt(prefix: str, notebook: str, *, as_json: bool) -> None:
    from nb_durable.kernel.notebook.identity import named

    path = Path(name := named(notebook, Path.cwd()))
    if path.is_absolute() and not path.is_file():
        raise bad_input("notebook", f"{path} does not exist. Give the notebook's path.")
    joining.adopt(found := store(), ref := found.find(prefix), path.parent.resolve(), name)
    _done(ref, f"Run {ref.id[:8]} now belongs to {name}.", as_json)


def _done(ref: RunRef, text: str, as_json: bool) -> None:
    if as_json:
        show(ref.id, as_json=True)
    else:
        put(one_line(text))
