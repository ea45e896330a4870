"""The commands that look after runs and execute nothing."""

from __future__ import annotations

from pathlib import Path

from nb_durable.batch import documents, files, stopping
from nb_durable.batch.plans import forecast
from nb_durable.batch.terminal import put, put_json
from nb_durable.engine import joining
from nb_durable.engine.archive import inspect
from nb_durable.engine.units import size
from nb_durable.errors import Refusal
from nb_durable.journal import RunRef, Store
from nb_durable.settings import load_settings
from nb_durable.views.mermaid import as_mermaid
from nb_durable.views.text import as_text, one_line, runs_as_text


def store() -> Store:
    return Store(load_settings(Path.cwd()))


def runs(*, here: bool, limit: int | None, as_json: bool) -> None:
    found = joining.summaries(store(), Path.cwd() if here else None, limit)
    if as_json:
        put_json([documents.of_summary(run) for run in found])
    else:
        put(runs_as_text(found))


def show(prefix: str, *, as_json: bool, mermaid: bool = False, only_plan: bool = False) -> None:
    with inspect(store().find(prefix)) as archive:
        if as_json and not only_plan:
            return put_json(documents.of_run(archive))
        plan, run = forecast(archive, resuming=only_plan), archive.run
    if as_json:
        return put_json(documents.of_plan(plan))
    if run.args:
        plan.notes.append("Parameters: " + ", ".join(f"{name}={value!r}" for name, value in run.args.items()))
    plan.notes += documents.error_notes(run)
    return put(as_mermaid(plan) if mermaid else as_text(plan, detail=not only_plan))


def stop(prefix: str, *, as_json: bool) -> None:
    stopping.stop(ref := store().find(prefix))
    _done(ref, f"Run {ref.id[:8]} is {joining.status_of(ref)}.", as_json)


def verify(prefix: str | None, *, as_json: bool) -> bool:
    """Whether every record and every stored byte authenticates."""
    results: list[dict[str, object]] = []
    for ref in [store().find(prefix)] if prefix is not None else store().runs():
        try:
            with inspect(ref) as archive:
                archive.reader.verify()
                notes, count = archive.reader.notes, len(archive.reader.records)
            results.append({"id": ref.id, "ok": True, "records": count, "notes": notes})
            words = " ".join([f"ok, {count} records.", *notes])
        except Refusal as refusal:
            results.append({"id": ref.id, "ok": False, "error": refusal.envelope()})
            words = str(refusal)
        if not as_json:
            put(one_line(f"{ref.id[:8]}  {words}"), error=not results[-1]["ok"])
    if as_json:
        put_json(results)
    elif not results:
        put("There is no run to verify.")
    return all(result["ok"] for result in results)


def gc(*, as_json: bool) -> None:
    settings = load_settings(Path.cwd())
    sizes = {ref.id: ref.size() for ref in Store(settings).runs()}
    removed = [ref.id for ref in joining.prune(Store(settings), settings, gc=True)]
    freed = sum(sizes.get(run, 0) for run in removed)
    if as_json:
        put_json({"removed": removed, "bytes": freed})
    else:
        put(f"Removed {len(removed)} of {len(sizes)} runs, which frees {size(freed)}.")


def export(prefix: str, file: Path, *, as_json: bool) -> None:
    files.check_writable("file", file)
    if file.suffix == ".ipynb":
        raise files.bad("file", f"{file} is a notebook's name, and an exported run is no notebook. Name another file.")
    store().export(ref := store().find(prefix), file)
    if as_json:
        put_json({"id": ref.id, "file": str(file), "bytes": file.stat().st_size})
    else:
        put(f"Exported run {ref.id[:8]} to {file} ({size(file.stat().st_size)}).")


def import_(file: Path, *, as_json: bool) -> None:
    ref = store().import_(file)
    _done(ref, f"Imported run {ref.id[:8]} of {ref.meta.notebook}, which is {joining.status_of(ref)}.", as_json)


def _done(ref: RunRef, words: str, as_json: bool) -> None:
    if as_json:
        show(ref.id, as_json=True)
    else:
        put(one_line(words))
