"""One key per purpose, all derived from a root key and bound to a context such as the run id."""

from __future__ import annotations

import hmac
import os
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_SIZE = 32
NONCE_SIZE = 12
TAG_SIZE = 16
OVERHEAD = NONCE_SIZE + TAG_SIZE


class Cipher:
    """AES-256-GCM with a random nonce in front. Opening gives None for anything that is not authentic."""

    def __init__(self, key: bytes) -> None:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self.aead: AESGCM = AESGCM(key)
        self._failures = (InvalidTag, ValueError)

    def seal(self, plain: bytes | memoryview, context: bytes) -> bytes:
        nonce = os.urandom(NONCE_SIZE)
        return nonce + self.aead.encrypt(nonce, plain, context)

    def seal_into(self, plain: bytes | memoryview, context: bytes, out: memoryview) -> memoryview:
        out = out[: len(plain) + OVERHEAD]
        out[:NONCE_SIZE] = nonce = os.urandom(NONCE_SIZE)
        self.aead.encrypt_into(nonce, plain, context, out[NONCE_SIZE:])
        return out

    def open(self, sealed: bytes | memoryview, context: bytes) -> bytes | None:
        try:
            return self.aead.decrypt(sealed[:NONCE_SIZE], sealed[NONCE_SIZE:], context)
        except self._failures:
            return None

    def open_into(self, sealed: memoryview, context: bytes, out: memoryview) -> bool:
        try:
            self.aead.decrypt_into(sealed[:NONCE_SIZE], sealed[NONCE_SIZE:], context, out)
        except self._failures:
            out[:] = bytes(len(out))
            return False
        return True


class Keys:
    def __init__(self, root: bytes, context: str) -> None:
        self.root, self.context = root, context
        self._derived: dict[str, bytes] = {}

    def derive(self, purpose: str) -> bytes:
        if purpose not in self._derived:
            label = f"nb_durable 1 {purpose} {self.context}".encode()
            self._derived[purpose] = hmac.digest(self.root, label, "sha256")
        return self._derived[purpose]

    def mac(self, purpose: str, data: bytes) -> bytes:
        return hmac.digest(self.derive(purpose), data, "sha256")

    @cached_property
    def frames(self) -> Cipher:
        return Cipher(self.derive("frame"))

    @cached_property
    def chunks(self) -> Cipher:
        return Cipher(self.derive("chunk"))

    @cached_property
    def _namer(self) -> Cipher:
        return Cipher(self.derive("chunk name"))

    def chunk_name(self, data: memoryview) -> bytes:
        """GMAC as a keyed hash: as fast as a checksum, with no collisions to be had without the key.

        The fixed nonce is sound only while names stay secret. They are stored encrypted, and nowhere else.
        """
        return self._namer.aead.encrypt(bytes(NONCE_SIZE), b"", data)
