"""Atoms, the values with neither identity nor parts, and the bytes that stand for plain data made of them.

Every byte that this layer hashes or stores of a str or a bytes passes through here, so here secrets are taken out.
"""

from __future__ import annotations

import datetime
import decimal
import importlib
import io
import os
import pickle
import re
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import IO, Any

import xxhash

from nb_durable.redact import secret_values
from nb_durable.state.shape import Unrestorable

# Libraries' scalar types are added as they are met.
ATOMS: set[type] = {
    *(type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented), re.Pattern),
    *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone, decimal.Decimal),
}
_PIECE = 1 << 18
# How NumPy holds text.
WIDE = f"utf-32-{sys.byteorder[0]}e"
# Atoms that code tells by `is`, and how each shows in a pickle.
_MARKERS = (("numpy", "nan"), ("math", "nan"), ("argparse", "SUPPRESS"))
_MARKS = (b"G\x7f\xf8\0\0\0\0\0\0", b"==SUPPRESS==")


def _markers() -> dict[int, str]:
    loaded = (marker for marker in _MARKERS if marker[0] in sys.modules)
    return {id(getattr(sys.modules[module], name)): f"{module}.{name}" for module, name in loaded}


class _Writer:
    """Hands a pickle's pieces on as they come, and notices one of `sought` among them."""

    def __init__(self, take: Callable[[bytes], object], sought: tuple[bytes, ...]) -> None:
        self.take, self.sought, self.found = take, sought, False

    def write(self, piece: bytes) -> None:
        # The pickler never splits a string between two pieces.
        for each in self.sought:
            # So long a piece is one text, and no marker.
            self.found = self.found or ((len(piece) < _PIECE or each not in _MARKS) and each in piece)
        self.take(piece)


class _MaskingPickler(pickle.Pickler):
    """Writes a text that holds secrets as its other pieces, with the names of the variables between them."""

    def __init__(self, file: Any, protocol: int) -> None:
        super().__init__(file, protocol)
        variables = sorted(secret_values().items(), reverse=True)
        self.names = {form(value): name for name, value in variables for form in (_text, _bytes)}

    def persistent_id(self, obj: object) -> Any:
        if type(obj) is not str and type(obj) is not bytes:
            if type(obj) in ATOMS and isinstance(obj, str | bytes):  # NumPy's, which pickle with a fixed width
                plain = str(obj) if isinstance(obj, str) else bytes(obj)
                return [type(obj), plain] if self.persistent_id(plain) else None
            return None
        held: list[Any] = sorted((secret for secret in self.names if type(secret) is type(obj)), key=len, reverse=True)
        if not any(secret in obj for secret in held):
            return None
        patterns = [re.escape(secret) for secret in held]
        either: Any = f"({'|'.join(patterns)})" if type(obj) is str else b"(%b)" % b"|".join(patterns)
        pieces = re.compile(either).split(obj)
        # Spelt as numbers, a name is safe from being masked in its turn.
        return pieces[::2], [list(self.names[secret].encode()) for secret in pieces[1::2]]


class _StoringPickler(_MaskingPickler):
    """Also writes the markers by name. They are no part of a fingerprint, where one NaN is as good as another."""

    def __init__(self, file: Any, protocol: int) -> None:
        super().__init__(file, protocol)
        self.markers = _markers()

    def persistent_id(self, obj: object) -> Any:
        return self.markers.get(id(obj)) or (super().persistent_id(obj) if self.names else None)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, pid: Any) -> Any:
        if isinstance(pid, str):
            module, name = pid.split(".")
            return getattr(importlib.import_module(module), name)
        if isinstance(pid, list):
            return pid[0](pid[1])
        (text, *rest), names = pid
        form = _text if isinstance(text, str) else _bytes
        pieces = [text]
        for spelt, piece in zip(names, rest, strict=True):
            name = bytes(spelt).decode()
            if name not in secret_values():
                raise Unrestorable(f"it holds the value of {name}, which is not set")
            pieces += [form(secret_values()[name]), piece]
        return text[:0].join(pieces)


def _text(secret: str) -> str:
    return secret.strip()


def _bytes(secret: str) -> bytes:
    return os.fsencode(secret.strip())


@lru_cache(maxsize=1)
def _encoded(secrets: tuple[str, ...]) -> tuple[bytes, ...]:
    return tuple({form for value in secrets for form in (_bytes(value), _text(value).encode("utf-8", "surrogatepass"))})


@lru_cache(maxsize=4)
def _recoded(secrets: tuple[bytes, ...], encoding: str) -> tuple[bytes, ...]:
    return tuple(os.fsdecode(secret).encode(encoding, "surrogatepass") for secret in secrets)


def secret_bytes() -> tuple[bytes, ...]:
    return _encoded(tuple(secret_values().values()))


def holds_secret(buffer: Any, encoding: str | None = None) -> bool:
    """Whether a buffer of text holds a secret. It is searched a piece at a time, never copied whole."""
    secrets = secret_bytes()
    if encoding:
        secrets = _recoded(secrets, encoding)
    if not secrets:
        return False
    view, overlap = memoryview(buffer).cast("B"), max(map(len, secrets))
    pieces = (bytes(view[start : start + _PIECE + overlap]) for start in range(0, len(view), _PIECE))
    return any(secret in piece for piece in pieces for secret in secrets)


def _write(value: object, take: Callable[[bytes], object], kind: type[pickle.Pickler], *, fast: bool) -> bool:
    secrets = secret_bytes()
    writer = _Writer(take, secrets + _recoded(secrets, WIDE) + (() if fast else _MARKS))
    pickler = kind(writer, 4)
    pickler.fast = fast  # Without the memo, equal values give equal bytes whatever they share.
    pickler.dump(value)
    return not writer.found


def digest(value: object) -> str:
    """The same for equal plain data in any process."""
    hasher = xxhash.xxh3_128()
    try:
        if not _write(value, hasher.update, pickle.Pickler, fast=True):
            hasher.reset()
            _write(value, hasher.update, _MaskingPickler, fast=True)
    except Exception:  # a time in a zone that does not pickle, say: it is never known to be the same
        return os.urandom(16).hex()
    return hasher.hexdigest()


def encode(value: object) -> list[bytes]:
    """Plain data as the pieces of a pickle. A large bytes is one of the pieces, not a copy."""
    pieces: list[bytes] = []
    if not _write(value, pieces.append, pickle.Pickler, fast=False):
        pieces.clear()
        _write(value, pieces.append, _StoringPickler, fast=False)
    return pieces


def decode(data: bytes | IO[bytes]) -> Any:
    return _Unpickler(io.BytesIO(data) if isinstance(data, bytes) else data).load()


def equal(a: object, b: object) -> bool:
    """Whether two atoms cannot be told apart: 1 is not True, 0.0 is not -0.0, and NaN is NaN, markers apart."""
    if type(a) is not type(b) or (type(a) is float and a != a and _markers().get(id(a)) != _markers().get(id(b))):
        return False
    return a == b if type(a) in (str, int, bytes) else digest(a) == digest(b)
