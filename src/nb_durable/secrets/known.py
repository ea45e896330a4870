"""The secrets that this process has, and what it was seen to do with them."""

from __future__ import annotations

import base64
import html
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntFlag
from functools import cached_property
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from nb_durable.secrets.recognise import is_distinctive, is_ordinary, secret_span

SHORTEST = 6  # a shorter value would be found in any text
PARAMETER = "parameter "  # before the name of a secret that is no environment variable


class Use(IntFlag):
    """Stored as numbers."""

    NONE = 0
    SEEN = 1  # it was set, restored, or copied with the whole environment
    LIBRARY = 2  # a library looked it up by name
    USER = 4  # the notebook's or a local module's code read it
    LOGIN = 8  # sent as a login or in an authentication header
    OTHER = 16  # sent in another way, or signed with
    STORED = 32  # a stored value holds it in a form that its successor could not replace


@dataclass(frozen=True)
class Secret:
    name: str
    text: str = field(repr=False)
    around: tuple[str, str] = ("", "")  # the rest of its variable, such as a URL's user and host

    @cached_property
    def distinctive(self) -> bool:
        return is_distinctive(self.text)

    @cached_property
    def spellings(self) -> set[str]:
        """As it is, and escaped for URLs, Python, JSON and HTML."""
        plain = {self.text, unquote(self.text)} if any(self.around) else {self.text}
        quoted = {
            each for data in map(os.fsencode, plain) for each in (quote(data), quote(data, safe=""), quote_plus(data))
        }
        escaped = {each for text in plain for each in (repr(text)[1:-1], json.dumps(text)[1:-1], html.escape(text))}
        return plain | quoted | escaped

    @cached_property
    def encodings(self) -> set[str]:
        """In hexadecimal, and in Base64 at each of the three offsets, less the letters that neighbours affect."""
        data = os.fsencode(self.text)
        cores = {
            encode(bytes(offset) + data).decode()[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6]
            for encode in (base64.b64encode, base64.urlsafe_b64encode)
            for offset in range(3)
        }
        return {each for each in (*cores, data.hex(), data.hex().upper()) if len(each) >= 8}


class Known:
    def __init__(self) -> None:
        self.uses: dict[str, Use] = {}  # by name; only of those that were read
        self.version = 0  # moves when the secrets or their uses do
        self.listener: Callable[[Secret], None] = lambda secret: None  # called with each new one
        self._raw: dict[Any, Any] = {}
        self._environment: dict[str, str] = {}
        self._secrets: dict[str, Secret] = {}
        self._to_redact: list[str] = []

    def environment(self) -> dict[str, str]:
        # The mapping beneath os.environ compares in a microsecond, and looking at it is not a step's read.
        raw = getattr(os.environ, "_data", os.environ)
        if raw != self._raw:
            raw, before = dict(raw), self._environment
            now = {os.fsdecode(name): os.fsdecode(value) for name, value in raw.items()}
            # Variables may still hold one that was read and then removed, as by `os.environ.pop`.
            secrets = {
                name: secret
                for name, secret in self._secrets.items()
                if before.get(name) == now.get(name) or (name in self.uses and name not in now)
            }
            for name, value in now.items():
                if value != before.get(name) and (span := secret_span(name, value)):
                    around = value[: span[0]].strip(), value[span[1] :].strip()
                    secrets[name] = Secret(name, value[span[0] : span[1]], around)
            self._replace(secrets)
            self._environment, self._raw = now, raw
        return self._environment

    def secrets(self) -> dict[str, Secret]:
        """By name."""
        self.environment()
        return self._secrets

    def has(self, name: str) -> bool:
        """As of the last look at the environment. It is asked at every read of a variable, so it must be quick."""
        return name in self._secrets

    def to_redact(self) -> list[str]:
        """Longest first, as one may hold another. A secret stays here after it was rotated or removed."""
        self.environment()
        return self._to_redact

    def note(self, name: str, use: Use) -> None:
        if use not in (before := self.uses.get(name, Use.NONE)):
            self.uses[name] = before | use
            self.version += 1

    def add_parameters(self, texts: Mapping[str, str]) -> None:
        added = {PARAMETER + name: Secret(PARAMETER + name, text) for name, text in texts.items()}
        self._replace(self.secrets() | added)
        for name in added:
            self.note(name, Use.USER)

    def redact_too(self, secrets: Iterable[Secret]) -> None:
        forms = set(self._to_redact)
        for secret in secrets:
            if secret.distinctive:
                forms |= secret.spellings | secret.encodings
            elif secret.name.startswith(PARAMETER) or any(secret.around):  # or the password in an address
                forms |= set() if len(secret.text) < SHORTEST or is_ordinary(secret.text) else secret.spellings
        self._to_redact = sorted(forms, key=len, reverse=True)

    def _replace(self, secrets: dict[str, Secret]) -> None:
        if secrets != self._secrets:
            new = [secret for name, secret in secrets.items() if secret != self._secrets.get(name)]
            self._secrets = secrets
            self.version += 1
            self.redact_too(new)
            for secret in new:
                self.listener(secret)


known = Known()
