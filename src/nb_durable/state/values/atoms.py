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
from typing import IO, Any

import xxhash

from nb_durable.state.values import masks
from nb_durable.state.values.masks import Masks

# Libraries' scalar types are added as they are met.
ATOMS: set[type] = {
    *(type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented), re.Pattern),
    *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone, decimal.Decimal),
}
_PIECE = 1 << 18
WIDE = masks.WIDE
# Atoms that code tells by `is`, and how each shows in a pickle.
_MARKERS = (("numpy", "nan"), ("math", "nan"), ("argparse", "SUPPRESS"))
_MARKS = (b"G\x7f\xf8\0\0\0\0\0\0", b"==SUPPRESS==")


def _markers() -> dict[int, str]:
    loaded = (marker for marker in _MARKERS if marker[0] in sys.modules)
    return {id(getattr(sys.modules[module], name)): f"{module}.{name}" for module, name in loaded}


class _Writer:
    """Hands a pickle's pieces on as they come, and notices a secret or one of `marks` among them."""

    def __init__(self, take: Callable[[bytes], object], secrets: Masks, marks: tuple[bytes, ...] = ()) -> None:
        self.take, self.secrets, self.marks, self.found = take, secrets, marks, False

    def write(self, piece: bytes) -> None:
        # The pickler never splits a string between two pieces, and a very long piece is one text, so no marker.
        for mark in self.marks if len(piece) < _PIECE else ():
            self.found = self.found or mark in piece
        self.found = self.found or self.secrets.are_in(piece)
        self.take(piece)


class _MaskingPickler(pickle.Pickler):
    """`markers` are written by name. They are no part of a fingerprint, where one NaN is as good as another."""

    def __init__(self, file: Any, secrets: Masks, markers: dict[int, str]) -> None:
        super().__init__(file, 4)
        self.secrets, self.markers = secrets, markers

    def persistent_id(self, obj: object) -> Any:
        if id(obj) in self.markers or not self.secrets.encoded:
            return self.markers.get(id(obj))
        if type(obj) is str or type(obj) is bytes:
            return self.secrets.split(obj)
        if type(obj) in ATOMS and isinstance(obj, str | bytes):  # NumPy's, which pickle with a fixed width
            plain = str(obj) if isinstance(obj, str) else bytes(obj)
            return [type(obj), plain] if self.secrets.split(plain) else None
        return None


class Unpickler(pickle.Unpickler):
    def persistent_load(self, pid: Any) -> Any:
        if isinstance(pid, str):
            module, name = pid.split(".")
            return getattr(importlib.import_module(module), name)
        return pid[0](pid[1]) if isinstance(pid, list) else masks.join(pid)


def secret_bytes() -> tuple[bytes, ...]:
    return masks.for_fingerprints().encoded


def holds_secret(buffer: Any, encoding: str | None = None) -> bool:
    """Whether a buffer of text holds a secret. It is searched a piece at a time, never copied whole."""
    secrets = secret_bytes()
    if encoding:
        secrets = tuple(os.fsdecode(secret).encode(encoding, "surrogatepass") for secret in secrets)
    if not secrets:
        return False
    view, overlap = memoryview(buffer).cast("B"), max(map(len, secrets))
    pieces = (bytes(view[start : start + _PIECE + overlap]) for start in range(0, len(view), _PIECE))
    return any(secret in piece for piece in pieces for secret in secrets)


def _hash(pickler: pickle.Pickler, value: object) -> None:
    pickler.fast = True  # Without the memo, equal values give equal bytes whatever they share.
    pickler.dump(value)


def digest(value: object) -> str:
    """The same for equal plain data in any process."""
    hasher, secrets = xxhash.xxh3_128(), masks.for_fingerprints()
    writer = _Writer(hasher.update, secrets)
    try:
        _hash(pickle.Pickler(writer, 4), value)
        if writer.found:
            hasher.reset()
            _hash(_MaskingPickler(writer, secrets, {}), value)
    except Exception:  # a time in a zone that does not pickle, say: it is never known to be the same
        return os.urandom(16).hex()
    return hasher.hexdigest()


def encode(value: object) -> list[bytes]:
    """Plain data as the pieces of a pickle. A large bytes is one of the pieces, not a copy."""
    pieces: list[bytes] = []
    writer = _Writer(pieces.append, masks.for_storage(), _MARKS)
    pickle.Pickler(writer, 4).dump(value)
    if writer.found:
        pieces.clear()
        _MaskingPickler(writer, writer.secrets, _markers()).dump(value)
    masks.check_stored(pieces)
    return pieces


def decode(data: bytes | IO[bytes]) -> Any:
    return Unpickler(io.BytesIO(data) if isinstance(data, bytes) else data).load()


def equal(a: object, b: object) -> bool:
    """Whether two atoms cannot be told apart: 1 is not True, 0.0 is not -0.0, and NaN is NaN, markers apart."""
    if type(a) is not type(b) or (type(a) is float and a != a and _markers().get(id(a)) != _markers().get(id(b))):
        return False
    return a == b if type(a) in (str, int, bytes) else digest(a) == digest(b)
