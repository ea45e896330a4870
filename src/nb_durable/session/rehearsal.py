"""A kernel that only rehearses a resume: it reports to the command that started it, and ends before any change outside.

It ends the process, since an exception could be caught, and would run `finally` blocks and exit hooks.
"""

from __future__ import annotations

import builtins
import io
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from nb_durable.inputs import shorten
from nb_durable.journal import RunRef
from nb_durable.journal.unwritten import UnwrittenJournal
from nb_durable.observe import Observer
from nb_durable.observe.network import http
from nb_durable.observe.network.services import HttpRequest, query_test
from nb_durable.observe.places import within
from nb_durable.patching import Patcher
from nb_durable.redact import redact, redact_data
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
_LARGEST_COPIED = 64 << 20
_TAKES_QUERIES = re.compile(r"(graphql(\.json)?|/gql|/quer(y|ies)|/query-\w+|/statements|/bigquery/.*/jobs|/token)$")


def _query_test(request: HttpRequest) -> Callable[[bytes], bool] | None:
    """To judge a POST by its body, its head must leave. Only a server of queries is sure to wait for the rest."""
    waits = _TAKES_QUERIES.search(request.path) or request.headers.get("authorization", "").startswith("AWS4-")
    has_body = request.headers.get("content-length", "0") != "0"
    return query_test(request) if waits and has_body else None


class Rehearsal:
    def __init__(self, report: str, workspace: str, writable: Sequence[str]) -> None:
        """`writable`: scratch space and libraries' caches."""
        self._report, self._workspace, self._writable = report, workspace, writable
        self._standing_in = False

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
        patcher, real_open, real_os_open = Patcher(), io.open, os.open
        patcher.put(http, "query_test", _query_test)
        shell_module = sys.modules["IPython.core.interactiveshell"]  # which keeps `open` under another name
        for owner, name in (builtins, "open"), (io, "open"), (shell_module, "io_open"):
            if hasattr(owner, name):
                patcher.put(owner, name, partial(self._open, real_open))
        patcher.put(os, "open", partial(self._open_descriptor, real_os_open))

    def _open(self, real: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
        if "a" not in mode or "opener" in options or not self._is_a_file(file):
            return real(file, mode, *args, **options)
        self._standing_in = True
        try:
            return real(file, mode, *args, opener=os.open, **options)
        finally:
            self._standing_in = False

    def _open_descriptor(self, real: Callable[..., int], path: Any, flags: int, *args: Any, **options: Any) -> int:
        """Opening a log changes nothing yet. It gets a copy, and the rehearsal ends with the cell that adds to that."""
        if not (flags & os.O_APPEND and not flags & os.O_TRUNC and self._is_a_file(path)):
            return real(path, flags, *args, **options)
        with Observer.quiet():
            copy = os.path.join(tempfile.mkdtemp(), "copy")
            shutil.copyfile(path if os.path.getsize(path) <= _LARGEST_COPIED else os.devnull, copy)
            name = shorten(os.path.abspath(os.fsdecode(path)), self._workspace)
            self._write({"copy": copy, "size": os.path.getsize(copy), "of": redact(name)})
            return real(copy, flags, *args, **options)

    def _is_a_file(self, name: Any) -> bool:
        """One that it may not change."""
        with Observer.quiet():
            is_there = isinstance(name, str | bytes | os.PathLike) and os.path.isfile(name)
            return is_there and not self._is_writable(os.fsdecode(name))

    def tell(self, **facts: object) -> None:
        self._write(redact_data(facts))

    def _write(self, facts: dict[str, object]) -> None:
        with Observer.quiet(), open(self._report, "a", encoding="utf-8") as file:
            file.write(json.dumps(facts) + "\n")

    def stop(self, why: str) -> NoReturn:
        self.tell(stop=why)
        os._exit(0)

    def _marked(self, what: str) -> None:
        self.stop(f"just before it {what}")

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _CHANGES or (event == "open" and (self._standing_in or not arguments[2] & _WRITING)):
            return
        for name in (arguments[index] for index in _CHANGES[event]):
            if not isinstance(name, int):  # a descriptor was judged when it was opened
                path = os.path.abspath(os.fsdecode(name))
                fails = event == "os.mkdir" if os.path.lexists(path) else event in _REMOVALS
                if not fails:
                    self._changing(path)

    def _changing(self, path: str) -> None:
        if not self._is_writable(path):
            self.stop(f"it would change {shorten(path, self._workspace)}")

    def _is_writable(self, path: str) -> bool:
        real = os.path.realpath(path)
        return real == os.path.realpath(os.devnull) or any(within(real, folder) for folder in self._writable)
