"""One line of JSON that ends in its own HMAC: the form of a record, the head and meta.json."""

from __future__ import annotations

import hmac
import json
from typing import Any

from nb_durable.errors import Problem
from nb_durable.journal.faults import refusal
from nb_durable.journal.keys import Keys

# Every earlier format is still read, and one chain may hold lines of several.
FORMAT = 3
_TAIL = len(',"mac":""}') + 64

encode = json.JSONEncoder(separators=(",", ":")).encode


def sign(keys: Keys, purpose: str, fields: dict[str, Any], previous: bytes = b"") -> bytes:
    return _with_mac(keys, purpose, encode({"v": FORMAT, **fields})[:-1].encode(), previous)


def mac_of(line: bytes) -> bytes:
    return line[-66:-2]


def verified(keys: Keys, purpose: str, line: bytes, where: str, previous: bytes = b"") -> dict[str, Any] | None:
    """The fields, if every byte of the line is authentic."""
    authentic = hmac.compare_digest(line, _with_mac(keys, purpose, line[:-_TAIL], previous))
    fields = unverified(line)
    if not isinstance(fields, dict):
        return None
    # A newer format may authenticate in another way, so its version is believed as far as refusing goes.
    if isinstance(version := fields.get("v"), int) and version > FORMAT:
        raise refusal(Problem.NEWER_FORMAT, f"{where} has format {version}, and this release reads up to {FORMAT}")
    return fields if authentic else None


def unverified(line: bytes) -> object:
    """What the line claims; None if it is not complete JSON."""
    try:
        return json.loads(line.decode())
    except (ValueError, RecursionError):
        return None


def _with_mac(keys: Keys, purpose: str, opening: bytes, previous: bytes) -> bytes:
    return b'%b,"mac":"%b"}' % (opening, keys.mac(purpose, previous + opening).hex().encode())
