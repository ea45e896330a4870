"""Sees where a secret goes: out as a login, out in some other way, or into a signature.

It reads the bytes on their way to a socket, before TLS, so it needs to know no HTTP client. A login that is missed
makes the secret an ordinary input, which costs a re-run when it is rotated.
"""

from __future__ import annotations

import base64
import binascii
import hmac
import os
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from nb_durable.observe.events import EventHub
from nb_durable.observe.hooking import ALWAYS, Args, HookPatcher, Kwargs
from nb_durable.observe.places import Packages, Places
from nb_durable.patterns import regex
from nb_durable.secrets.known import Secret, Use, known
from nb_durable.secrets.recognise import is_password_name, password_span

_PIECE, _OVERLAP = 1 << 20, 1 << 13
_REQUEST_LINE = regex(rb"[A-Z]+ \S+ HTTP/")
# A header that authenticates, and the password in a login form or in OAuth's request for a token.
_LOGIN = regex(
    rb"(?im)^[\w-]{0,60}(?:auth[a-z]{0,12}|key|token|secret|password|cookie): *+(.++)"
    rb"""|\b(?:password|client_secret)(?:=|": ?")([^&"\s]++)"""
)
_BASIC = regex(rb"(?i)basic (\S+)")
_LOGGING_IN = regex(r"_*(?:on_)?(?:connect|login|authenticat|handle_auth)", re.IGNORECASE)
_JOURNAL, _HMAC = Packages("nb_durable.journal"), Packages("nb_durable.observe hmac")
# Besides the `connect` of any DB-API driver. These log in natively, encoded, or from a thread or task of their own.
_LOGINS = {
    "psycopg.connection": "conninfo_attempts",
    "psycopg.connection_async": "conninfo_attempts_async",
    "pymongo": "MongoClient.__init__ AsyncMongoClient.__init__",
    "smtplib": "SMTP.login",
    "asyncpg.connect_utils": "_parse_connect_arguments",
}


def install(patcher: HookPatcher, events: EventHub) -> None:
    def connecting(args: Args, kwargs: Kwargs) -> None:
        """A driver in Python holds its password while it connects, however it then proves it."""
        for frame in events.places.library_frames() if _awaits_login() else ():
            for names in (frame.f_locals, getattr(frame.f_locals.get("self"), "__dict__", {})):
                _note_login(value for name, value in list(names.items()) if is_password_name(name))

    def signing(args: Args, kwargs: Kwargs) -> None:
        for value in (*args, *kwargs.values()):
            found = type(value) is bytes and _found_in(value)
            if found and not events.places.inside(_JOURNAL) and not _logging_in(events.places):
                _note(found, Use.OTHER | (Use.USER if events.places.only_through(_HMAC) else Use.NONE))

    patcher.wrap(socket, "socket.connect", connecting, when=ALWAYS)
    for module, names in _LOGINS.items():
        for name in names.split():
            patcher.wrap_on_import(module, name, given_login, when=ALWAYS)
    for name in ("HMAC.__init__", "HMAC.update", "digest"):
        patcher.wrap(hmac, name, signing, when=ALWAYS)


def given_login(args: Args, kwargs: Kwargs) -> None:
    """A hook for a function that is given a password, alone or in an address."""
    values = [*args, *kwargs.values()]
    _note_login([*values, *(value.get("password") for value in values if type(value) is dict)])


def sending(view: memoryview, places: Places) -> None:
    for start in range(0, len(view), _PIECE) if _searched_for(known.version) else ():
        data = bytes(view[start : start + _PIECE + _OVERLAP])
        if b"asic " in data or _found_in(data):
            _note_sent(data, _logging_in(places))


def _logging_in(places: Places) -> bool:
    return any(_LOGGING_IN.match(frame.f_code.co_name) for frame in places.library_frames())


@lru_cache(maxsize=1)
def _searched_for(version: int) -> list[tuple[bytes, Secret]]:
    """Those that may yet be credentials. A short one that nobody has read could only be found by chance."""
    return [
        (os.fsencode(form), secret)
        for name, secret in known.secrets().items()
        if (secret.distinctive or name in known.uses) and Use.USER | Use.OTHER not in known.uses.get(name, Use.NONE)
        for form in secret.spellings
    ]


def _found_in(data: bytes) -> list[Secret]:
    return [secret for form, secret in _searched_for(known.version) if form in data]


def _awaits_login() -> bool:
    return any(Use.USER in use and Use.LOGIN not in use for use in list(known.uses.values()))


def _note(secrets: Iterable[Secret], use: Use) -> None:
    for secret in secrets:
        known.note(secret.name, use)


def _note_sent(data: bytes, logging_in: bool) -> None:
    if line := _REQUEST_LINE.match(data):
        _note(_found_in(line[0]), Use.OTHER)
        data = data[line.end() :]
    for login in (found[found.lastindex or 0].strip() for found in _LOGIN.finditer(data)):
        if basic := _BASIC.match(login):
            with suppress(binascii.Error):
                login = base64.b64decode(basic[1])
        for form, secret in _searched_for(known.version):
            if re.search(rb"(?<![A-Za-z0-9])%b(?![A-Za-z0-9])" % re.escape(form), login):
                known.note(secret.name, Use.LOGIN)
    _note(_found_in(_LOGIN.sub(b"", data)), Use.LOGIN if logging_in else Use.OTHER)


def _note_login(values: Iterable[object]) -> None:
    """Each is a password, or an address with one in it."""
    for text in (os.fsdecode(value) for value in values if isinstance(value, str | bytes)):
        passwords = {text, text[slice(*password_span(text) or (0, 0))]}
        _note((secret for secret in known.secrets().values() if passwords & secret.spellings), Use.LOGIN)
