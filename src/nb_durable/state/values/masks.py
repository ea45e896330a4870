"""Takes secrets out of the texts in a pickle, and puts them back.

A text that holds secrets is written as its other pieces, with a label between each two. A label is spelt as numbers,
which keeps it from being masked in its turn when that pickle goes inside another.
"""

from __future__ import annotations

import base64
import binascii
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote, unquote

from nb_durable.secrets.keyring import keyring
from nb_durable.secrets.known import Secret, Use, known
from nb_durable.secrets.released import released_secrets
from nb_durable.state.values.shape import Unrestorable

# How NumPy holds text.
WIDE = f"utf-32-{sys.byteorder[0]}e"
# The ways to spell a secret in which its successor can be spelt too. Labels name them.
_FORMS: dict[str, Callable[[str], str]] = {
    "": str,
    "quoted": lambda text: quote(os.fsencode(text), safe=""),
    "unquoted": unquote,
}
_BASIC = r"Basic ([A-Za-z0-9+/]{8,}={0,2})"  # HTTP's header for a user and a password
_BASIC_IN: dict[type, re.Pattern[Any]] = {str: re.compile(_BASIC), bytes: re.compile(_BASIC.encode())}
_INSIDE_URL = re.compile(r"://\S*$")

Spelling = tuple[Secret, list[str]]  # and the names of the forms that give one text


class Masks:
    def __init__(self, labels: Mapping[str, Callable[[], str]], *, basic: bool = True, storing: bool = False) -> None:
        """`labels`: for each text to take out, what gives its label."""
        self._labels: dict[Any, Callable[[], str]] = {**labels, **{os.fsencode(t): f for t, f in labels.items()}}
        self._basic, self._storing = basic and bool(labels), storing
        self.encoded = tuple({form for text in labels for form in (os.fsencode(text), _pickled(text))})
        self._sought = (*self.encoded, *(text.encode(WIDE, "surrogatepass") for text in labels))

    def are_in(self, piece: bytes) -> bool:
        for each in self._sought:
            if each in piece:
                return True
        return self._basic and b"Basic " in piece and any(map(self._login_in, _BASIC_IN[bytes].finditer(piece)))

    def split(self, text: Any) -> Any:
        """What to pickle in place of a str or bytes, if it holds a secret."""
        for found in _BASIC_IN[type(text)].finditer(text) if self._basic else ():
            if login := self._login_in(found):
                return {"before": text[: found.start(1)], "login": login, "after": text[found.end(1) :]}
        held = [each for each in self._labels if type(each) is type(text) and each in text]
        if not held:
            return None
        patterns: list[Any] = [re.escape(each) for each in sorted(held, key=len, reverse=True)]
        either: Any = f"({'|'.join(patterns)})" if type(text) is str else b"(%b)" % b"|".join(patterns)
        pieces = re.compile(either).split(text)
        labels = [list(self._labels[each]().encode()) for each in pieces[1::2]]
        if self._storing and type(text) is bytes and re.search(rb"[\x00-\x08\x80-\xff]", text):
            _note_stored(text)  # binary data has lengths in it, which a successor would not fit
        return (pieces[::2], labels, "identified") if self._storing else (pieces[::2], labels)

    def _login_in(self, header: re.Match[Any]) -> bytes | None:
        try:
            login = base64.b64decode(header[1])
        except binascii.Error:
            return None
        is_exact = base64.b64encode(login) == os.fsencode(header[1])
        return login if is_exact and any(each in login for each in self.encoded) else None


_instead: ContextVar[Masks | None] = ContextVar("nb_durable_masks", default=None)


def for_fingerprints() -> Masks:
    """Read or not, so that a fingerprint does not depend on which cells have executed."""
    known.secrets()
    return _instead.get() or _masks(known.version, False)


def for_storage() -> Masks:
    known.secrets()
    return _masks(known.version, True)


@contextmanager
def instead(masks: Masks) -> Iterator[None]:
    """Fingerprints use these masks meanwhile."""
    token = _instead.set(masks)
    try:
        yield
    finally:
        _instead.reset(token)


def as_released() -> Masks:
    """Those of the first release, for the fingerprints that enter a write's key."""
    by_name = sorted(released_secrets().items(), reverse=True)
    return Masks({text.strip(): partial(str, name) for name, text in by_name}, basic=False)


def by_name(met: set[Secret]) -> Masks:
    """For a fingerprint that is needed before there is a run. The secrets that it holds are added to `met`."""

    def label(spellings: list[Spelling]) -> str:
        met.update(secret for secret, _ in spellings)
        return " ".join(secret.name + forms[0] for secret, forms in spellings)

    return _make(known.secrets().values(), label)


def join(masked: Any) -> Any:
    """The text that `Masks.split` took apart."""
    if isinstance(masked, dict):
        login = base64.b64encode(masked["login"])
        return masked["before"] + (login.decode() if isinstance(masked["before"], str) else login) + masked["after"]
    (text, *rest), labels, *identified = masked
    pieces = [text]
    for label, piece in zip(map(bytes, labels), rest, strict=True):
        secret = _identified(json.loads(label), pieces[-1]) if identified else _vouched_for(label.decode())
        pieces += [secret if isinstance(text, str) else os.fsencode(secret), piece]
    return text[:0].join(pieces)


def check_stored(pieces: Iterable[bytes]) -> None:
    """A secret that is stored after all, being short or encoded, would come back stale once it is rotated."""
    if sought := _replaceable(known.version):
        for piece in pieces:
            for name, form in sought:
                if form in piece:
                    known.note(name, Use.STORED)


def _note_stored(data: bytes) -> None:
    for secret in known.secrets().values():
        if os.fsencode(secret.text) in data:
            known.note(secret.name, Use.STORED)


@lru_cache(maxsize=1)
def _replaceable(version: int) -> list[tuple[str, bytes]]:
    return [
        (name, _pickled(form))
        for name, secret in known.secrets().items()
        if (use := known.uses.get(name, Use.NONE)) > Use.SEEN and Use.STORED not in use
        for form in secret.spellings | secret.encodings
    ]


@lru_cache(maxsize=2)
def _masks(version: int, storing: bool) -> Masks:
    secrets = [secret for name, secret in known.secrets().items() if name in known.uses or not storing]
    return _make(secrets, _stored_label if storing else _hashed_label, storing=storing)


def _make(secrets: Iterable[Secret], label: Callable[[list[Spelling]], str], *, storing: bool = False) -> Masks:
    spellings: dict[str, list[Spelling]] = {}  # two variables may hold one secret
    for secret in sorted(secrets, key=lambda secret: secret.name):
        texts = {form: spell(secret.text) for form, spell in _FORMS.items()} if secret.distinctive else {}
        for text in set(texts.values()):
            spellings.setdefault(text, []).append((secret, [form for form in texts if texts[form] == text]))
    return Masks({text: partial(label, each) for text, each in spellings.items()}, storing=storing)


def _hashed_label(spellings: list[Spelling]) -> str:
    return " ".join(secret.name + forms[0] + keyring().identity(secret) for secret, forms in spellings)


def _stored_label(spellings: list[Spelling]) -> str:
    return json.dumps([(secret.name, keyring().identity(secret), forms) for secret, forms in spellings])


def _identified(label: list[Any], before: str | bytes) -> str:
    """A secret that needed no escaping does not show whether the code escapes it, which its successor may need."""
    texts = set()
    for name, identity, forms in label:
        if keyring().identity(secret := _present(name)) != identity:
            raise Unrestorable(f"it holds the value of {name}, which has changed")
        from_url, into_url = "://" in secret.around[0], bool(_INSIDE_URL.search(os.fsdecode(before[-200:])))
        likely = {"", "unquoted" if from_url and not into_url else "quoted" if into_url and not from_url else ""}
        texts |= {_FORMS[form](secret.text) for form in likely.intersection(forms) or forms}
    if len(texts) > 1:
        raise Unrestorable(f"it holds the value of {label[0][0]}, which has changed")
    return texts.pop()


def _vouched_for(name: str) -> str:
    """The first release kept no digest, and masked ordinary words too, so today's value may be the wrong text."""
    if keyring().read_only:  # the value is only to be looked at
        return f"[redacted:{name}]"
    if (text := released_secrets().get(name)) is None or not keyring().is_vouched(name, text):
        raise Unrestorable(f"an earlier release left the value of {name} out of it, and cannot say which that was")
    if name in known.secrets():
        known.note(name, Use.SEEN)
    return text.strip()


def _present(name: str) -> Secret:
    if not (secret := known.secrets().get(name)):
        raise Unrestorable(f"it holds the value of {name}, which is not set")
    known.note(name, Use.SEEN)
    return secret


def _pickled(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
