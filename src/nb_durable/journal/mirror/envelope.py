"""Encrypts all that leaves the state dir, with a key made from the user's secret."""

from __future__ import annotations

import functools
import json
from typing import Any

from nb_durable.errors import DurableError, Problem
from nb_durable.journal.faults import refusal
from nb_durable.journal.keys import KEY_SIZE, Cipher, Keys
from nb_durable.journal.mirror.buckets import Objects
from nb_durable.journal.signed import FORMAT, encode
from nb_durable.settings import Settings

_MAGIC = b"NBD"
# The mirror's objects have not changed since format 1. An earlier release thus reads whose run it is, refuses that run
# by its lines, and goes on with other notebooks on the same mirror.
_MIRROR_FORMAT = 1


class Envelope:
    """An object is bound to its name, so none can stand in for another."""

    def __init__(self, settings: Settings, where: str) -> None:
        if not settings.key:
            raise DurableError(
                Problem.KEY_MISSING,
                f"{where} needs a secret. Set NB_DURABLE_KEY to the same long random text on each machine, "
                "such as what `openssl rand -hex 32` prints.",
            )
        self.where, self._keys = where, _stretched(settings.key)

    def name(self, *parts: object) -> str:
        return self._keys.mac("name", encode(parts).encode())[:16].hex()

    def seal(self, name: str, plain: bytes, version: int = _MIRROR_FORMAT) -> bytes:
        start = _MAGIC + bytes([version])
        return start + self._cipher(name).seal(plain, start)

    def seal_json(self, name: str, fields: object, version: int = _MIRROR_FORMAT) -> bytes:
        return self.seal(name, encode(fields).encode(), version)

    def fetch(self, objects: Objects, name: str) -> bytes:
        sealed = objects.get(name)
        if sealed is None:
            raise refusal(Problem.DAMAGED, f"{name} is missing from {self.where}")
        start = sealed[: len(_MAGIC) + 1]
        plain = self._cipher(name).open(memoryview(sealed)[len(start) :], start)
        if plain is None:
            raise DurableError(
                Problem.FORGED,
                f"{name} in {self.where} was altered, or NB_DURABLE_KEY is not the secret that it was written with. "
                "Set the right secret, or start a fresh run with `%durable new` or `--new`.",
            )
        if start[-1] > FORMAT:
            raise refusal(Problem.NEWER_FORMAT, f"{name} in {self.where} has format {start[-1]}")
        return plain

    def fetch_json(self, objects: Objects, name: str) -> Any:
        return json.loads(self.fetch(objects, name))

    def _cipher(self, name: str) -> Cipher:
        return Cipher(self._keys.mac("object", name.encode()))


@functools.lru_cache(maxsize=4)
def _stretched(secret: str) -> Keys:
    """The salt is fixed because a fresh machine has nothing but the secret. Hence the advice to make it random."""
    from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

    kdf = Scrypt(b"nb_durable mirror", KEY_SIZE, n=1 << 15, r=8, p=1)
    return Keys(kdf.derive(secret.encode(errors="surrogateescape")), "mirror")
