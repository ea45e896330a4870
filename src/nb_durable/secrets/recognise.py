"""Telling a secret by its name, its shape or its place in an address.

`released.py` spells write keys with the patterns that it imports from here, so those must never change.
"""

from __future__ import annotations

import functools
import os
import re

from nb_durable.patterns import regex

REDACTED = "[redacted]"

_SECRET_NAME = regex(
    r"(?:token|secrets?|passw(?:or)?d|passphrase|credentials?|authorization|(?:^|_)(?:auth|pass)|_(?:pwd|pat|cookie)"
    r"|(?:api|access|secret|private|signing|encryption|master|account|license|subscription|auth|durable)_?keys?)"
    r"(?:_(?:\d+|v\d+|value|base|b64|json|old|new|dev|test|staging|prod))?$"
)
_HARMLESS_NAME = regex(
    r"(?:^|_)(?:(?:[be]os|pad|unk|sep|cls|mask|start|end|stop|next|first|last|per|page)_token"
    r"|(?:forward|backward|first|second|single|one|two|low|high|band|n|num)_pass|is_secret)$|^pass$"
)
# Names that leave it open, such as STRIPE_KEY and DATASET_KEY. There the value decides.
_DOUBTFUL_NAME = regex(r"(?:^|_)(?:secret|password|token|key)_|_key$")
_PLAIN_NAME = regex(
    r"(?:^|_)(?:(?:run|sort|partition|primary|foreign|cache|public|group|join|object|s3|gpg|project|issue|dataset|"
    r"experiment|write|idempotency)_key|file|path|dir|name|id|arn|url|prefix|column)$"
)
_PHRASE = regex(r"(?!.*\.[a-z]{2,8}$)\S{12,}")
_RANDOM = regex(r"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z0-9]{12}")
_COUNT = regex(r"[\d.-]{1,10}")
_SHAPES = [
    (literal, regex(rf"{re.escape(literal)}(?<![A-Za-z0-9]{re.escape(literal)}){rest}"))
    for literal, rest in {
        "gh": r"[pousr]_[A-Za-z0-9]{20,}",
        "github_pat_": r"\w{20,}",
        "glpat-": r"[\w-]{20,}",
        "sk-": r"(?=[\w-]{0,80}[A-Z0-9])[\w-]{20,}",
        "sk_": r"(?:live|test)_[A-Za-z0-9]{16,}",
        "xox": r"[abeprs]-[\w-]{10,}",
        "hf_": r"[A-Za-z0-9]{30,}",
        "lin_api_": r"[A-Za-z0-9]{20,}",
        "npm_": r"[A-Za-z0-9]{36,}",
        "pypi-": r"AgE[\w-]{40,}",
        "AKIA": r"[A-Z0-9]{16}\b",
        "ASIA": r"[A-Z0-9]{16}\b",
        "AIza": r"[\w-]{35}",
        "ya29.": r"[\w-]{20,}",
        "eyJ": r"(?<![_-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}",
        "-----BEGIN ": r"[A-Z ]{0,20}PRIVATE KEY-----[\w\s+/=\\:,]*(?:-----END [A-Z ]+-----)?",
    }.items()
]
_BEARER = regex(r"(Bearer )(?=[A-Za-z]*+[\d._-])[\w.~+/=-]{12,}")

_PASSWORD_NAME = regex(r"(?:passw(?:or)?d|passphrase|(?:^|_)pwd)$")
_WEBHOOK_NAME = regex(r"web_?hook(?:_ur[li])?$")
_FLAG_NAME = regex(r"(?:^|_)(?:use|enable|disable|require|skip|allow|is|has|no)_|_user(?:name)?$")
_FLAG = regex(r"|true|false|yes|no|on|off|[01]|none|null|(?:en|dis)abled?|required|optional", re.IGNORECASE)
_NUMBER = regex(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?%?")
# Five consonants in a row are no word.
_WORDS = regex(r"(?!.*(?i:[b-df-hj-np-tv-xz]{5}))[\W_]*+(?:[A-Z]?+[^\W\d_A-Z]++[\W_]*+|[A-Z]++(?:[\W_]++|$))*+")
_PIECE = regex(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
URL_USER = r"""://[^\s:/]{0,200}:(?!\d+[?#,"'])"""  # up to where a password, and not a port, begins
_PASSWORD = regex(
    rf"{URL_USER}([^\s/]{{1,500}})@"
    r"|(?i:(?<![^\s;?&])(?:password|pwd|accountkey|sharedaccesskey))=(?:\{([^}]+)\}|'([^']+)'|([^\s;&]+))"
)


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(words := _words(name))) and not _HARMLESS_NAME.search(words)


@functools.lru_cache(maxsize=4096)
def is_password_name(name: str) -> bool:
    """Under such a name even a word or a number is a secret."""
    return bool(_PASSWORD_NAME.search(_words(name)))


def looks_secret(name: str, value: object) -> bool:
    """By the name alone where that is clear, and otherwise by the value too."""
    if is_secret_name(name):
        is_count = isinstance(value, str | int | float) and _COUNT.fullmatch(str(value))
        return not (is_count and name.lower().endswith("token"))
    if not (isinstance(value, str) and _is_doubtful(name)):
        return False
    return bool(_RANDOM.search(value) or (name.isupper() and _PHRASE.fullmatch(value)))


def is_secret(name: str, value: str) -> bool:
    """Whether a variable or parameter is a secret as a whole. A flag, a user name or a count is none."""
    if _FLAG.fullmatch(value) or (_FLAG_NAME.search(_words(name)) and not is_distinctive(value)):
        return False
    if _WEBHOOK_NAME.search(_words(name)):
        return "://" in value
    return looks_secret(name, value) and (is_password_name(name) or not _NUMBER.fullmatch(value))


def secret_span(name: str, value: str) -> tuple[int, int] | None:
    """Which part of a variable is secret. Of an address that is the password: another user or host is a change."""
    whole = value.strip()
    is_address = "://" in value or len(re.findall(r"\w=\S", value)) > 1
    if is_address and not whole.startswith("{") and (span := password_span(value)):
        return span
    if os.path.isabs(whole) and os.path.exists(whole):  # where a secret is kept
        return None
    start = value.index(whole)
    return (start, start + len(whole)) if is_secret(name, whole) or without_shapes(value) != value else None


def password_span(address: str) -> tuple[int, int] | None:
    """In a URL or a connection string."""
    found = _PASSWORD.search(address)
    return found.span(found.lastindex or 0) if found else None


def is_ordinary(text: str) -> bool:
    """A number, or a few words."""
    return bool(_NUMBER.fullmatch(text) or (len(text) < 24 and _WORDS.fullmatch(text)))


def is_distinctive(text: str) -> bool:
    """Too long and random to occur by chance. The more often letters and digits alternate, the shorter it may be."""
    return len(text) >= min(max(19 - 2 * len(_PIECE.findall(text)), 10), 16) and not is_ordinary(text)


def without_shapes(text: str) -> str:
    """Each search starts from a literal, so long text that holds none is scanned at the speed of `in`."""
    for literal, shape in _SHAPES:
        if literal in text:
            text = shape.sub(REDACTED, text)
    return _BEARER.sub(rf"\1{REDACTED}", text) if "Bearer " in text else text


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name).lower()


@functools.lru_cache(maxsize=4096)
def _is_doubtful(name: str) -> bool:
    return bool(_DOUBTFUL_NAME.search(words := _words(name))) and not _PLAIN_NAME.search(words)
