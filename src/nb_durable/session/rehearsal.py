"""A kernel that only rehearses a resume: it reports to the command that started it, and ends before any change outside.

It ends the process, since an exception could be caught, and would run `finally` blocks and exit hooks.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from nb_durable.inputs import shorten
from nb_durable.journal import RunRef
from nb_durable.journal.unwritten import UnwrittenJournal
from nb_durable.observe import Observer
from nb_durable.observe.places import within
from nb_durable.redact import redact_data
from nb_durable.runs.archive import Archive
from nb_durable.runs.records import Status

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Audit events, each with the arguments that are paths which it changes.
_CHANGES = {
    **dict.fromkeys(("open", "os.mkdir", "os.remove", "os.rmdir", "shutil.rmtree", "os.truncate"), (0,)),
    **dict.fromkeys(("os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr"), (0,)),
    "os.rename": (0, 1),
    "os.link": (1,),
    "os.symlink": (1,),
}
_REMOVALS = ("os.remove", "os.rmdir", "shutil.rmtree")


class Rehearsal:
    def __init__(self, report: str, workspace: str, writable: Sequence[str]) -> None:
        """`writable`: scratch space and libraries' caches."""
        self._report, self._workspace, self._writable = report, workspace, writable

    def open(self, ref: RunRef) -> Archive:
        reader = ref.read()
        reader.ref.meta = reader.ref.meta.moved(Path(self._workspace))
        archive = Archive(UnwrittenJournal(reader))
        archive.run.abandon()
        archive.run.status = Status.STOPPED  # a completed run is rehearsed as if it had died at its very end
        return archive

    def __contains__(self, path: object) -> bool:
        """Its watch follows every path."""
        return True

    def guard(self, observer: Observer) -> None:
        """The observer knows commands, sends and common native writers. The audit hook adds what it finds harmless."""
        watch = observer.watch(digest=None, on_mark=self._marked, only=self)
        watch.on_command = lambda command: self.stop(f"it would run `{command.text}`")
        watch.files.on_change = lambda path, act: None if os.path.isdir(path) else self._changing(path)
        sys.addaudithook(self._audit)

    def tell(self, **facts: object) -> None:
        with open(self._report, "a", encoding="utf-8") as file:
            file.write(json.dumps(redact_data(facts)) + "\n")

    def stop(self, why: str) -> NoReturn:
        self.tell(stop=why)
        os._exit(0)

    def _marked(self, what: str) -> None:
        self.stop(f"it would have {what}")

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _CHANGES or (event == "open" and not arguments[2] & _WRITING):
            return
        for name in (arguments[index] for index in _CHANGES[event]):
            if not isinstance(name, int):  # a descriptor was judged when it was opened
                path = os.path.abspath(os.fsdecode(name))
                fails = event == "os.mkdir" if os.path.lexists(path) else event in _REMOVALS
                if not fails:
                    self._changing(path)

    def _changing(self, path: str) -> None:
        real = os.path.realpath(path)
        if real != os.path.realpath(os.devnull) and not any(within(real, folder) for folder in self._writable):
            self.stop(f"it would change {shorten(path, self._workspace)}")
