"""Commands that the user's code starts, by any route."""

from __future__ import annotations

import asyncio.base_subprocess
import os
import shlex
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from nb_durable.observe.command_effects import Effects
from nb_durable.observe.environment import read_variable
from nb_durable.observe.events import Access, Events
from nb_durable.observe.file_log import Act
from nb_durable.observe.patches import ALWAYS, After, Args, Patches, argument
from nb_durable.observe.places import Packages, Place, absolute
from nb_durable.observe.programs import SHELLS, Kind, program
from nb_durable.observe.sandbox import unwrap
from nb_durable.observe.watch import Command
from nb_durable.redact import redact

Finish = Callable[[int | None], None]

# These start the command that they are given. Any other library starts helpers of its own.
_CONDUITS = Packages(
    "nb_durable os pty subprocess asyncio anyio threading concurrent.futures.thread multiprocessing.pool contextlib "
    "selectors IPython ipykernel pexpect ptyprocess sh plumbum invoke git tenacity"
)
_LONGEST_TEXT = 200


def install(patches: Patches, events: Events) -> None:
    hooks = _Hooks(events)
    patches.wrap(subprocess, "Popen.__init__", hooks.popen)
    patches.wrap(subprocess, "Popen.wait", hooks.waiting, when=ALWAYS)
    patches.wrap(subprocess, "Popen.poll", hooks.waiting, when=ALWAYS)
    patches.wrap(asyncio.base_subprocess, "BaseSubprocessTransport._process_exited", hooks.exited, when=ALWAYS)
    patches.wrap(os, "system", hooks.system)
    for name, index in {"posix_spawn": 1, "posix_spawnp": 1, "_spawnvef": 2}.items():
        patches.wrap(os, name, lambda args, kwargs, index=index: hooks.spawn(args[index : index + 1]))  # type: ignore[misc]

    def install_pexpect(module: ModuleType) -> None:
        patches.wrap(module, "spawn._spawnpty", hooks.pexpect)
        patches.wrap(module, "spawn.isalive", hooks.pexpect_alive, when=ALWAYS)

    patches.on_import("pexpect.pty_spawn", install_pexpect)


class _Hooks:
    def __init__(self, events: Events) -> None:
        self._events = events
        self._running: weakref.WeakKeyDictionary[Any, Finish] = weakref.WeakKeyDictionary()

    def popen(self, args: Args, kwargs: dict[str, Any]) -> After | None:
        line = argument(args, kwargs, 1, "args")
        words = _words(line)
        if not words or not self._events.places.only_through(_CONDUITS):
            return None
        if kwargs.get("shell"):
            finish = self._start(words[0], None, kwargs.get("cwd"))
        elif (cell := _script_cell()) is not None:
            finish = self._start(cell, None if program(words) in SHELLS else words, None)
        else:
            finish = self._start("", words, kwargs.get("cwd"))
        return lambda _: self._running.__setitem__(args[0], finish)

    def waiting(self, args: Args, kwargs: dict[str, Any]) -> After:
        return lambda code: self._finish(args[0], code)

    def exited(self, args: Args, kwargs: dict[str, Any]) -> None:
        self._finish(args[0]._proc, args[1])

    def system(self, args: Args, kwargs: dict[str, Any]) -> After | None:
        words = _words(argument(args, kwargs, 0, "command"))
        if not words or not self._events.places.only_through(_CONDUITS):
            return None
        finish = self._start(words[0], None, None)
        return lambda status: finish(os.waitstatus_to_exitcode(status) if os.name == "posix" and status > 0 else status)

    def spawn(self, argv: Args) -> None:
        places = self._events.places
        by_popen = any(frame.f_globals is vars(subprocess) for frame in places.library_frames())
        if argv and (words := _words(argv[0])) and not by_popen and places.only_through(_CONDUITS):
            self._start("", words, None)

    def pexpect(self, args: Args, kwargs: dict[str, Any]) -> After | None:
        words = _words(args[1])
        if not words or not self._events.places.only_through(_CONDUITS):
            return None
        by_ipython = any(frame.f_code.co_name == "system" for frame in self._events.places.library_frames())
        finish = self._start(words[-1], None, None) if by_ipython else self._start("", words, kwargs.get("cwd"))
        return lambda _: self._running.__setitem__(args[0], finish)

    def pexpect_alive(self, args: Args, kwargs: dict[str, Any]) -> After:
        child = args[0]
        return lambda _: self._finish(child, -child.signalstatus if child.signalstatus else child.exitstatus)

    def _finish(self, process: object, code: int | None) -> None:
        if code is not None and process is not None and (finish := self._running.pop(process, None)):
            finish(code)

    def _start(self, script: str, words: list[str] | None, cwd: object) -> Finish:
        """A shell script, a list of words, or an interpreter's words with the program that it is fed."""
        events = self._events
        effects = Effects(events.modules, absolute(cwd or ".") or os.sep)
        if words:
            effects.add_command(words)
            effects.add_code(script)
        else:
            effects.add_script(script)
        command = Command(
            _shown(script, words), installs=Kind.INSTALLS in effects.kinds, sandboxed=not effects.outside_sandbox
        )
        if effects.remote:
            events.remote()
        self._note_reads(effects)
        if Kind.OTHER in effects.kinds:
            events.mark(f"ran `{command.text}`")
        self._note_changes(effects)
        surveys = events.survey(sorted(effects.folders)) if effects.folders else []
        for watch in events.watches:
            watch.commands.append(command)
            if watch.on_command:
                watch.on_command(command)

        def finish(code: int | None) -> None:
            command.exit = code
            for survey in surveys:
                survey.end()

        return finish

    def _note_reads(self, effects: Effects) -> None:
        events = self._events
        for name in effects.variables:
            read_variable(events, name)
        for name, kind in effects.listings.items():
            events.listing(name, kind)
        for watch in events.watches:
            for script in filter(events.places.is_local, effects.scripts):
                watch.add_script(script)
        for path in effects.checks:
            events.check(path, 0)
        for path in effects.reads - effects.replaces:
            events.read_tree(path)

    def _note_changes(self, effects: Effects) -> None:
        events = self._events
        for path in effects.replaces:
            events.file(path, Access.REPLACE)
        for watch in events.watches:
            if effects.folders:
                watch.files.settle_all()
            for path in effects.may_change:
                if watch.tracks(path) and events.places.of(path) is not Place.NEVER:
                    watch.files.change(path, certain=False)
        for path in effects.may_change if Kind.OTHER in effects.kinds else ():
            events.changing(path, Act.MARKED)


def _words(line: object) -> list[str]:
    try:
        return [os.fsdecode(word) for word in (line if isinstance(line, list | tuple) else [line])]  # type: ignore[arg-type]
    except TypeError:  # the real function will say what is wrong
        return []


def _script_cell() -> str | None:
    """The body of the `%%bash` or `%%script` cell that is starting: IPython does that from a thread of its own."""
    for thread in threading.enumerate():
        frame: FrameType | None = sys._current_frames().get(thread.ident or 0)
        while frame:
            if frame.f_code.co_name == "shebang" and frame.f_globals["__name__"].startswith("IPython."):
                return None if "p" in frame.f_locals else str(frame.f_locals["cell"])
            frame = frame.f_back
    return None


def _shown(script: str, words: list[str] | None) -> str:
    text = shlex.join(unwrap(words) or words) if words else "; ".join(filter(None, map(str.strip, script.splitlines())))
    text = redact(text).encode(errors="replace").decode()
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
