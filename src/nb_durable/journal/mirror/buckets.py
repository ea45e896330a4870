"""Where a mirror's objects lie: an object store or a folder. Every failure to reach one is an OSError."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Protocol

from nb_durable.errors import DurableError, Problem, bad_input
from nb_durable.journal.disk import Disk, Mode
from nb_durable.journal.mirror import credentials
from nb_durable.redact import redact
from nb_durable.settings import Settings


class Objects(Protocol):
    def get(self, name: str) -> bytes | None: ...

    def put(self, name: str, data: bytes) -> None: ...


class Bucket(Objects, Protocol):
    def create(self, name: str, data: bytes) -> bool:
        """False if the name is taken. Of two rivals, one gets True."""

    def names(self, folder: str) -> list[str]:
        """Everything below the folder, relative to it."""

    def delete(self, names: list[str]) -> None: ...


def open_bucket(settings: Settings) -> Bucket:
    folder = settings.mirror_folder
    return FolderBucket(os.path.abspath(folder)) if folder else ObjectBucket(settings)


class FolderBucket:
    """Not obstore's local store, which syncs nothing and needs hard links; a mounted Google Drive has none."""

    def __init__(self, root: str) -> None:
        self._root, self._disk = root, Disk()
        self._seen = False

    def get(self, name: str) -> bytes | None:
        try:
            return self._disk.read(self._path(name))
        except FileNotFoundError:
            return None

    def put(self, name: str, data: bytes) -> None:
        self._disk.replace(self._new_path(name), data)

    def create(self, name: str, data: bytes) -> bool:
        path = self._new_path(name)
        try:
            self._disk.write(path, data, Mode.EXCLUSIVE)
        except FileExistsError:
            return False
        self._disk.sync_folder(os.path.dirname(path))
        return True

    def names(self, folder: str) -> list[str]:
        path = self._path(folder)
        found = []
        for name in self._disk.names(path):
            if os.path.isdir(os.path.join(path, name)):
                found += [f"{name}/{inner}" for inner in self.names(f"{folder}/{name}")]
            else:
                found.append(name)
        return found

    def delete(self, names: list[str]) -> None:
        for path in map(self._path, names):
            with contextlib.suppress(FileNotFoundError):
                self._disk.remove(path)
            with contextlib.suppress(OSError):
                self._disk.remove_folder(os.path.dirname(path))  # goes only if that was its last file

    def _path(self, name: str) -> str:
        # A lost or forgotten mount must not pass for an empty mirror.
        if os.path.isdir(self._root):
            self._seen = True
        elif self._seen:
            raise OSError("the folder is gone")
        elif not os.path.isdir(os.path.dirname(self._root)):
            raise OSError("the folder that should hold it is missing, or not mounted")
        return os.path.join(self._root, *name.split("/"))

    def _new_path(self, name: str) -> str:
        self._disk.ensure_folder(os.path.dirname(path := self._path(name)))
        return path


class ObjectBucket:
    def __init__(self, settings: Settings) -> None:
        try:
            from obstore import exceptions, store
        except ImportError:
            message = "a mirror on an object store needs obstore. Run `pip install obstore`."
            raise DurableError(Problem.USAGE, message) from None
        self._errors, url = exceptions, settings.mirror or ""
        login = credentials.for_store(url, machine_identity=settings.machine_identity)
        try:
            self._store = store.from_url(
                url,
                # An endpoint that the user gave as http:// is meant, and sees only ciphertext.
                client_options={"allow_http": True, "connect_timeout": "5s", "timeout": "120s"},
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
                **login,
            )
        except (exceptions.BaseError, ValueError) as error:
            message = f"NB_DURABLE_MIRROR cannot be used: {_gist(error)}. Give a folder, or s3://, gs:// or az://."
            raise bad_input("mirror", message) from None

    def get(self, name: str) -> bytes | None:
        with self._reaching(), contextlib.suppress(FileNotFoundError):
            return bytes(self._store.get(name).bytes())
        return None

    def put(self, name: str, data: bytes) -> None:
        with self._reaching():
            self._store.put(name, data, use_multipart=False)

    def create(self, name: str, data: bytes) -> bool:
        with self._reaching(), contextlib.suppress(self._errors.AlreadyExistsError, self._errors.PreconditionError):
            self._store.put(name, data, mode="create")
            return True
        return False

    def names(self, folder: str) -> list[str]:
        with self._reaching():
            return [item["path"].removeprefix(f"{folder}/") for item in self._store.list(folder).collect()]

    def delete(self, names: list[str]) -> None:
        if names:
            with self._reaching(), contextlib.suppress(FileNotFoundError):
                self._store.delete(names)

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (self._errors.BaseError, NotImplementedError, ValueError, OSError) as error:
            raise OSError(_gist(error)) from None


def _gist(error: Exception) -> str:
    return redact(" ".join(str(error).partition("\n\nDebug source")[0].split()))[:600]
