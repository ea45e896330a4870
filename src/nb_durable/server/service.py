"""What the routes do, within the server's root. Every method blocks, so it is called in a thread."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from nb_durable.batch.commands import documents, stopping
from nb_durable.errors import DurableError, Problem, bad_input
from nb_durable.journal import RunRef, Store, open_store
from nb_durable.runs.archive import inspect
from nb_durable.server import command
from nb_durable.server.bodies import Resume, Start
from nb_durable.settings import load_settings


class Service:
    def __init__(self, root: Path, *, allow_hidden: bool) -> None:
        self._root, self._allow_hidden = root.resolve(), allow_hidden

    def local_runs(self) -> list[RunRef]:
        """Without the mirror, which is too slow to poll."""
        return list(filter(self._serves, open_store(replace(load_settings(self._root), mirror=None)).runs()))

    def runs(self, limit: int) -> list[documents.ListedRun]:
        refs = list(filter(self._serves, self._store().runs()))
        return [documents.listed(ref) for ref in refs[:limit]]

    def show(self, prefix: str) -> documents.RunDocument:
        with inspect(self.find(prefix)) as archive:
            return documents.of_run(archive)

    def plan(self, prefix: str) -> dict[str, Any]:
        return command.ask(["show", "--plan", self.find(prefix).id])

    def start(self, body: Start) -> tuple[int, documents.RunDocument]:
        notebook = self._notebook(body.notebook)
        if not load_settings(notebook.parent).journal:
            raise DurableError(Problem.NOT_ALLOWED, "the journal is off, so a run could not be followed. Turn it on.")
        result = command.start(["run", *self._flags(body), "--", str(notebook)], body.input)
        if result["type"] == "result":
            del result["type"]
            return 200, cast(documents.RunDocument, result)
        return 202, self.show(result["run"])

    def resume(self, prefix: str, body: Resume) -> documents.RunDocument:
        ref = self.find(prefix)
        instead = [f"--notebook={self._notebook(body.notebook)}"] if body.notebook else []
        command.start(["resume", *self._flags(body), *instead, ref.id], body.input)
        return self.show(ref.id)

    def stop(self, prefix: str) -> documents.RunDocument:
        stopping.stop(ref := self.find(prefix))
        return self.show(ref.id)

    def find(self, prefix: str) -> RunRef:
        if not self._serves(ref := self._store().find(prefix)):
            message = f"the notebook of run {ref.id[:8]} is not under this server's root. Use the command line."
            raise DurableError(Problem.NOT_ALLOWED, message)
        return ref

    def _store(self) -> Store:
        return open_store(load_settings(self._root))

    def _serves(self, ref: RunRef) -> bool:
        return self._holds(ref.meta.workspace / ref.meta.notebook) and self._holds(ref.meta.workspace)

    def _holds(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self._root):
            return False
        return self._allow_hidden or not any(part.startswith(".") for part in real.relative_to(self._root).parts)

    def _inside(self, field: str, name: str) -> Path:
        """As in the server's other routes, a leading slash means its root."""
        given = Path(name)
        path = given if given.is_relative_to(self._root) else self._root / name.lstrip("/")
        if not self._holds(path):
            message = f"{name} is hidden, or not under this server's root. Name a file that the server shows."
            raise DurableError(Problem.NOT_ALLOWED, message, {field: message})
        return Path(os.path.realpath(path))

    def _notebook(self, name: str) -> Path:
        if not os.path.isfile(path := self._inside("notebook", name)):
            raise bad_input("notebook", f"there is no file {name} under this server's root. Check the path.")
        return path

    def _flags(self, body: Resume) -> list[str]:
        return body.flags() + ([f"--output={self._inside('output', body.output)}"] if body.output else [])
