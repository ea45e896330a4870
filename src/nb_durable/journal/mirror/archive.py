"""Export and import: one snapshot and its pieces in a zip file."""

from __future__ import annotations

import contextlib
import os
import threading
import zipfile
from collections.abc import Callable
from pathlib import Path

from nb_durable.errors import DurableError, Problem
from nb_durable.journal.blobs.sidelog import new_name
from nb_durable.journal.disk import TEMPORARY, Disk
from nb_durable.journal.faults import refusal
from nb_durable.journal.folder import check_outside
from nb_durable.journal.meta import Meta
from nb_durable.journal.mirror.envelope import Envelope
from nb_durable.journal.mirror.snapshot import RunSnapshot, Uploader
from nb_durable.journal.mirror.view import View
from nb_durable.journal.run import RunRef
from nb_durable.journal.signed import FORMAT
from nb_durable.settings import Settings

_SNAPSHOT = "snapshot"


class _Zip:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._lock = archive, threading.Lock()

    def put(self, name: str, data: bytes) -> None:
        with self._lock:
            self._archive.writestr(name, data)

    def get(self, name: str) -> bytes | None:
        try:
            # Ciphertext is never compressed, and unpacking a stranger's member could fill the memory.
            stored = self._archive.getinfo(name).compress_type == zipfile.ZIP_STORED
            return self._archive.read(name) if stored else b""
        except KeyError:
            return None
        except (zipfile.BadZipFile, EOFError, RuntimeError, ValueError, OSError):
            return b""  # which fails authentication


def export(ref: RunRef, file: Path, settings: Settings) -> None:
    envelope, partial = Envelope(settings, "an exported run"), f"{file}.{new_name(TEMPORARY)}"
    try:
        with ref.read() as reader, open(partial, "xb") as out:
            reader.verify()
            with zipfile.ZipFile(out, "w") as archive:
                objects = _Zip(archive)
                snapshot = Uploader(objects, envelope, lambda: new_name("")).upload(reader.extent())
                # An import copies the lines unread, so the file itself must say which format they may have.
                objects.put(_SNAPSHOT, envelope.seal_json(_SNAPSHOT, snapshot.fields(), FORMAT))
            out.flush()
            os.fsync(out.fileno())
        os.replace(partial, file)
    except OSError as error:
        raise DurableError(Problem.USAGE, f"{file} cannot be written: {error.strerror}. Name another file.") from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


def import_(file: Path, settings: Settings, disk: Disk, home: Callable[[str, Meta], tuple[str, Path]]) -> str:
    """Returns the run's folder."""
    envelope = Envelope(settings, str(file))
    with _opened(file) as archive:
        objects = _Zip(archive)
        snapshot = RunSnapshot.parse(envelope.fetch_json(objects, _SNAPSHOT))
        folder, workspace = home(snapshot.id, snapshot.meta)
        check_outside(settings, workspace)
        view = View(snapshot, lambda name: envelope.fetch(objects, name), folder, workspace)
        present = RunRef(disk, folder, settings)
        if disk.exists(folder):
            with present.read() as reader:
                if snapshot.is_contained_in(disk, folder):
                    return folder
                ours = reader.records
            with RunRef(view, folder, settings).read() as reader:
                if reader.records[: len(ours)] != ours:
                    raise refusal(Problem.NOT_ALLOWED, f"{folder} holds this run with work that {file} lacks")
        view.copy_to(disk, present.remove)
    return folder


def _opened(file: Path) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(file)
        if _SNAPSHOT in archive.namelist():
            return archive
        archive.close()
        cause = "it holds no run"
    except (OSError, zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it is cut short, or is another kind of file"
    raise DurableError(Problem.USAGE, f"{file} cannot be imported: {cause}. Give a file made by `nb-durable export`.")
