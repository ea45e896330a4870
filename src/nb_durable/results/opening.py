"""`durable.open`: finds the run that a notebook's name or a run's id stands for."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from nb_durable.errors import DurableError, Problem, bad_input
from nb_durable.host import file_id
from nb_durable.journal import RunRef, Store, open_store
from nb_durable.results.source import ResultSource
from nb_durable.results.views import SavedRun
from nb_durable.settings import load_settings

_LISTED = 8


def open(run: str | os.PathLike[str]) -> SavedRun:
    """The results of a notebook's latest run, or of the run with this id. It needs no kernel, and writes nothing."""
    return SavedRun(ResultSource(find_run(run)))


def find_run(given: str | os.PathLike[str], store: Store | None = None) -> RunRef:
    if not isinstance(given, str | os.PathLike) or not (name := os.fsdecode(given)) or "\0" in name:
        raise bad_input("run", f"{given!r} is neither the path of a notebook nor the id of a run.")
    path = Path(name).expanduser().resolve()
    is_path = name.endswith(".ipynb") or path.is_file()
    workspace, notebook = (path.parent, str(path)) if is_path else (Path.cwd().resolve(), name)
    store = store or open_store(load_settings(workspace))
    refs, file = [ref for ref in store.runs(workspace) if ref.meta.notebook == notebook], file_id(path)
    if not (is_path or refs) and re.fullmatch(r"[0-9a-fA-F-]+", name):
        return store.find(name)
    if file and not (refs and all(ref.meta.sighting.file == file for ref in refs)):  # it may be renamed, or another
        from nb_durable.joining.recognition import Match, recognise
        from nb_durable.joining.request import Request

        content = None
        with suppress(OSError, ValueError, RecursionError):
            content = json.loads(path.read_bytes())
        if not (isinstance(content, dict) and isinstance(content.get("cells"), list)):
            raise bad_input("run", f"{path} is not a notebook. Give an .ipynb file, or the id of a run.")
        matches = recognise(store, Request(workspace, notebook, headless=False, content=content))
        best = max((match for match, _ in matches), default=Match.NO)
        refs = [ref for match, runs in matches if match is best and match >= Match.LIKELY for ref in runs]
    if refs:
        return max(refs, key=lambda ref: max(ref.meta.created, ref.meta.sighting.adopted))
    latest = {ref.meta.notebook: ref.id[:8] for ref in reversed(store.runs())}
    others = ", ".join(f"{each} ({run})" for each, run in [*latest.items()][-_LISTED:])
    instead = f"There are runs of {others}." if others else "There is none of any notebook: check NB_DURABLE_STATE_DIR."
    raise DurableError(Problem.NO_SUCH_RUN, f"{notebook} has no run. {instead}")
