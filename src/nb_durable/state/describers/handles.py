"""What cannot be saved: how to fingerprint it, and how to tell whether a step advanced it."""

from __future__ import annotations

import gc
import inspect
import os
import threading
import types
from contextlib import suppress
from typing import Any

from nb_durable import locality
from nb_durable.state.values import library
from nb_durable.state.values.placeholder import Answers, NotRecorded
from nb_durable.state.values.shape import UNKNOWN, Describer, Handle, Named, Origin, Shape, call

# The ways of asking whether something is open, each with the answer for an open one.
_OPEN = {"closed": False, "is_closed": False, "isclosed": False, "isopen": True, "is_open": True}
_WRAPPERS = ("buffer", "raw")


class ThisProcess:
    """Is saved in place of the process id, and comes back as that of the process that loads it."""


def a(obj: object) -> str:
    name = type(obj).__name__
    return f"{'an' if name[0].lower() in 'aeiou' else 'a'} {name}"


def leftover(what: str, answers: Answers = ()) -> Shape:
    """For an object that is closed or finished, so that a placeholder will do after a replay."""
    return Shape(NotRecorded, (f"it was {what}", answers), key=(what,))


def describe_placeholder(obj: NotRecorded) -> Shape:
    why = obj._nb_durable_why
    return Shape(NotRecorded, (why, obj._nb_durable_answers), key=(why.removeprefix("it was "),))


def signs_of_closing(obj: object) -> Answers:
    """How it says that it has been closed, if it has."""
    answers = []
    for question, when_open in _OPEN.items():
        with suppress(Exception):
            if locality.defines(type(obj), question):
                found = getattr(obj, question)
                answer = found() if callable(found) else found
                if type(answer) in (bool, int) and bool(answer) != when_open:
                    answers.append((question, answer, callable(found)))
    return tuple(answers)


def unknown(obj: object) -> Handle:
    return Handle(a(obj), probe=UNKNOWN, origin=Origin.DATA)


def unless_closed(obj: object) -> Shape:
    """For a native object that does not pickle."""
    answers = signs_of_closing(obj)
    return leftover(f"{a(obj)} that had been closed", answers) if answers else unknown(obj)


def _describe_generator(running: Any) -> Shape:
    prefix = {types.GeneratorType: "gi", types.CoroutineType: "cr"}.get(type(running), "ag")
    if inspect.isgenerator(running) and inspect.getgeneratorstate(running) == inspect.GEN_CLOSED:
        return Shape(make_exhausted)
    frame = getattr(running, f"{prefix}_frame")
    if frame is None:
        return leftover(f"a finished {type(running).__name__}")
    # The collector sees the loops' iterators, which the frame does not show.
    names = {id(frame), id(frame.f_locals)}
    held = [each for each in gc.get_referents(running) if id(each) not in names]
    return Handle(a(running), (frame.f_lasti, *held))


def make_exhausted() -> Any:
    empty: Any = (each for each in "")
    empty.close()
    return empty


def make_closed_file(name: Any, mode: str, encoding: str | None) -> Any:
    with open(os.devnull, mode.replace("x", "w"), encoding=encoding) as file:
        raw: Any = file
        for layer in _WRAPPERS:
            raw = getattr(raw, layer, raw)
        raw.name = name
    if encoding:
        vars(file)["mode"] = mode
    return file


def describe_file(file: Any) -> Shape:
    try:
        closed, name, mode = file.closed, getattr(file, "name", None), getattr(file, "mode", None)
    except ValueError:  # detached
        return leftover("a closed file")
    if closed:
        if type(file).__module__ == "_io" and isinstance(mode, str) and isinstance(name, str):
            return Shape(make_closed_file, (name, mode, getattr(file, "encoding", None)))
        return leftover("a closed file")
    path = os.path.abspath(name) if isinstance(name, str) and os.path.isfile(name) else None
    try:
        position = file.tell()
    except (OSError, ValueError):  # a pipe, or text that is being iterated
        return Handle("an open file", probe=UNKNOWN, origin=Origin.TOUCHED, files=[path] if path else ())
    if "a" in str(mode) and not file.readable():
        return Handle("an open file", origin=Origin.MADE)  # every write goes to the end, wherever it stands
    if file.writable():
        # The cell that opened it has already changed the file, so where it stands there says nothing.
        return Handle("an open file", probe=position, origin=Origin.TOUCHED if file.readable() else Origin.MADE)
    return Handle("an open file", (position,), origin=Origin.MADE, files=[path] if path else ())


def fill_lock(lock: Any, locked: bool) -> None:
    if locked != lock.locked():
        lock.acquire() if locked else lock.release()


def make_lock() -> Any:
    return threading.Lock()


def describe_pool(pool: Any) -> Shape:
    finished = getattr(pool, "_shutdown", False) or getattr(pool, "_shutdown_thread", False)
    if finished or getattr(pool, "_state", "RUN") != "RUN":
        return leftover("a pool that had been shut down")
    return Handle("a pool of workers")


def describe_thread(thread: threading.Thread) -> Shape:
    if thread.is_alive() or thread.ident is None:
        return Handle("a thread", (thread.ident is None,))
    return leftover("a finished thread")


def make_event_loop() -> Any:
    return library.find("asyncio", "get_event_loop")()


def _describe_loop(loop: Any) -> Shape:
    """The kernel's own is found again."""
    is_running = library.find("asyncio", "_get_running_loop")() is loop
    return Shape(make_event_loop, frozen=True) if is_running else Handle("an event loop")


def _describe_archive(archive: Any) -> Shape:
    if getattr(archive, "closed", False) or getattr(archive, "fp", archive) is None:
        return leftover("a closed archive")
    name = getattr(archive, "filename", None) or getattr(archive, "name", None)
    if archive.mode != "r" or not isinstance(name, str):
        return unknown(archive)
    return Handle("an open archive", (name,), origin=Origin.MADE, files=[os.path.abspath(name)])


def _describe_hash(hasher: Any) -> Shape:
    return Handle("a hash in progress", (hasher.name, hasher.digest() if hasher.digest_size else hasher.digest(32)))


EXACT: dict[type, Describer] = {
    ThisProcess: lambda _: Shape(call, (Named("os", "getpid"),), value=True),
    NotRecorded: describe_placeholder,
    Handle: lambda handle: handle,  # in a shape's key, it adds files or an origin to the fingerprint
    types.GeneratorType: _describe_generator,
    types.CoroutineType: _describe_generator,
    types.AsyncGeneratorType: _describe_generator,
    types.FrameType: lambda _: leftover("a frame"),
    types.TracebackType: lambda _: leftover("a traceback"),
    type(threading.Lock()): lambda lock: Shape(make_lock, (), fill_lock, (lock.locked(),)),
    type(threading.RLock()): lambda _: Shape(threading.RLock),
}

# By the top-level module and the name of a class in the MRO, so that none has to be imported.
BY_NAME: dict[str, Describer] = {
    "concurrent.Executor": describe_pool,
    "multiprocessing.Pool": describe_pool,
    "threading.Thread": describe_thread,
    **dict.fromkeys(("_io.TextIOWrapper", "_io.FileIO"), describe_file),
    **dict.fromkeys(("_io.BufferedReader", "_io.BufferedWriter", "_io.BufferedRandom"), describe_file),
    **dict.fromkeys(("zipfile.ZipFile", "tarfile.TarFile"), _describe_archive),
    # Never computed, nor asked anything: each attribute is a call to a server.
    **dict.fromkeys(
        ("pyspark.DataFrame", "pyspark.RDD", "py4j.JavaObject"), lambda remote: Handle(a(remote), origin=Origin.MADE)
    ),
    "_ssl._SSLContext": lambda _: Handle("a TLS context"),
    "asyncio.AbstractEventLoop": _describe_loop,
    **dict.fromkeys(("_hashlib.HASH", "_blake2.blake2b", "_blake2.blake2s"), _describe_hash),
    **dict.fromkeys(("gzip.GzipFile", "bz2.BZ2File", "lzma.LZMAFile", "zipfile.ZipExtFile"), describe_file),
}
