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
from functools import partial
from types import FrameType
from typing import Any

from nb_durable.locality import is_local_file
from nb_durable.observe.commands import cmd
from nb_durable.observe.commands.effects import CommandEffects
from nb_durable.observe.commands.programs import SHELLS, ProgramKind, program
from nb_durable.observe.commands.sandbox import unwrap
from nb_durable.observe.events import Access, EventHub
from nb_durable.observe.files.log import Act
from nb_durable.observe.hooking import ALWAYS, After, Args, HookPatcher, Kwargs, argument
from nb_durable.observe.places import Packages, Place, absolute
from nb_durable.observe.variables import handed_to_program
from nb_durable.observe.watch import Command
from nb_durable.redact import redact
from nb_durable.secrets.known import Use, known

Finish = Callable[[int | None], None]

# These start the command that they are given. Any other library starts helpers of its own.
_PASS_THROUGH = Packages(
    "nb_durable os pty subprocess asyncio anyio threading concurrent.futures.thread multiprocessing.pool contextlib "
    "selectors IPython ipykernel pexpect ptyprocess sh plumbum invoke git tenacity "
    "google.colab._shell google.colab._system_commands"
)
_WINDOWS = os.name == "nt"
_LONGEST_TEXT = 200
_SET_BY_THE_SHELL = ("_", "PWD", "OLDPWD", "SHLVL")


def install(patcher: HookPatcher, events: EventHub) -> None:
    hooks = _CommandHooks(events)
    patcher.wrap(subprocess, "Popen.__init__", hooks.popen)
    patcher.wrap(subprocess, "Popen.wait", hooks.waiting, when=ALWAYS)
    patcher.wrap(subprocess, "Popen.poll", hooks.waiting, when=ALWAYS)
    patcher.wrap(asyncio.base_subprocess, "BaseSubprocessTransport._process_exited", hooks.exited, when=ALWAYS)
    patcher.wrap(os, "system", hooks.system)
    for name, index in {"posix_spawn": 1, "posix_spawnp": 1, "_spawnvef": 2}.items():
        patcher.wrap(os, name, partial(hooks.spawn, index))
    patcher.wrap_on_import("pexpect.pty_spawn", "spawn._spawnpty", hooks.pexpect)
    patcher.wrap_on_import("pexpect.pty_spawn", "spawn.isalive", hooks.pexpect_alive, when=ALWAYS)


class _CommandHooks:
    def __init__(self, events: EventHub) -> None:
        self._events = events
        self._running: weakref.WeakKeyDictionary[Any, Finish] = weakref.WeakKeyDictionary()

    def popen(self, args: Args, kwargs: Kwargs) -> After | None:
        if not (words := self._users_words(line := argument(args, kwargs, 1, "args"))):
            return None
        if _WINDOWS:  # where a program is given one line, whatever it was made from
            text = subprocess.list2cmdline(words) if isinstance(line, list | tuple) else words[0]
            words = [text] if kwargs.get("shell") else cmd.arguments(text) if isinstance(line, str) else words
        if kwargs.get("shell"):
            finish = self._start(words[0], None, kwargs.get("cwd"))
        elif (cell := _script_cell()) is not None:
            by_shell = program(words) in (*SHELLS, "cmd")
            finish = self._start(cell, None if by_shell else words, None, for_cmd=program(words) == "cmd")
        else:
            finish = self._start("", words, kwargs.get("cwd"))
        return lambda _: self._running.__setitem__(args[0], finish)

    def waiting(self, args: Args, kwargs: Kwargs) -> After:
        return lambda code: self._finish(args[0], code)

    def exited(self, args: Args, kwargs: Kwargs) -> None:
        self._finish(args[0]._proc, args[1])

    def system(self, args: Args, kwargs: Kwargs) -> After | None:
        if not (words := self._users_words(argument(args, kwargs, 0, "command"))):
            return None
        finish = self._start(words[0], None, None)
        return lambda status: finish(os.waitstatus_to_exitcode(status) if not _WINDOWS and status > 0 else status)

    def spawn(self, index: int, args: Args, kwargs: Kwargs) -> None:
        by_popen = any(frame.f_globals is vars(subprocess) for frame in self._events.places.library_frames())
        if not by_popen and (words := self._users_words(argument(args, kwargs, index))):
            self._start("", words, None)

    def pexpect(self, args: Args, kwargs: Kwargs) -> After | None:
        if not (words := self._users_words(args[1])):
            return None
        by_ipython = any(frame.f_code.co_name == "system" for frame in self._events.places.library_frames())
        finish = self._start(words[-1], None, None) if by_ipython else self._start("", words, kwargs.get("cwd"))
        return lambda _: self._running.__setitem__(args[0], finish)

    def pexpect_alive(self, args: Args, kwargs: Kwargs) -> After:
        child = args[0]
        return lambda _: self._finish(child, -child.signalstatus if child.signalstatus else child.exitstatus)

    def _users_words(self, line: Any) -> list[str]:
        """The words of a command line, unless it is a library's own."""
        try:
            words = [os.fsdecode(word) for word in (line if isinstance(line, list | tuple) else [line])]
        except TypeError:  # the real function will say what is wrong
            return []
        return words if self._events.places.only_through(_PASS_THROUGH) else []

    def _finish(self, process: object, code: int | None) -> None:
        if code is not None and process is not None and (finish := self._running.pop(process, None)):
            finish(code)

    def _start(self, script: str, words: list[str] | None, cwd: object, *, for_cmd: bool = _WINDOWS) -> Finish:
        """A shell script, a list of words, or an interpreter's words with the program that it is fed."""
        events = self._events
        effects = CommandEffects(events.modules, absolute(cwd or ".") or os.sep)
        if words:
            effects.add_command(words)
            effects.add_code(script)
        else:
            effects.add_script(script, for_cmd=for_cmd)
        command = Command(
            _shown(script, words), installs=ProgramKind.INSTALLS in effects.kinds, sandboxed=not effects.outside_sandbox
        )
        if effects.remote:
            events.note_remote()
        events.collect()
        ended = events.native.command_starts(effects) if events.keeping_inputs else None
        self._note_reads(effects)
        if ProgramKind.OTHER in effects.kinds:
            events.mark(f"ran `{command.text}`")
        self._note_changes(effects)
        for watch in events.watches:
            watch.commands.append(command)
            if watch.on_command:
                watch.on_command(command)

        def finish(code: int | None) -> None:
            command.exit = code
            if ended:
                events.collect(with_survey=True)
                ended()

        return finish

    def _note_reads(self, effects: CommandEffects) -> None:
        events = self._events
        for name in effects.variables:
            if name in known.secrets():
                known.note(name, Use.USER)
            if name not in _SET_BY_THE_SHELL:
                events.read_variable(name)
        for name in handed_to_program(effects.quoted):
            events.read_variable(name)
        for name, kind in effects.listings.items():
            events.listing(name, kind)
        for watch in events.watches:
            for script in filter(is_local_file, effects.scripts):
                watch.add_script(script)
        for path in effects.checks:
            events.check(path, 0)
        for path in effects.reads - effects.replaces:
            events.read_tree(path)

    def _note_changes(self, effects: CommandEffects) -> None:
        events = self._events
        for path in effects.replaces:
            events.file(path, Access.REPLACE)
        for watch in events.watches:
            if effects.folders:
                watch.files.hash_reads()
            for path in effects.may_change:
                if watch.tracks(path) and events.places.of(path) is not Place.NEVER:
                    watch.files.change(path, certain=False)
        for path in effects.may_change if ProgramKind.OTHER in effects.kinds else ():
            events.changing(path, Act.MARKED)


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
