"""What counts as a secret, and its removal from anything readable.

Three kinds go: the values of secret environment variables, known token shapes, and values that stand after a
secret-looking key. Every search starts from a literal, so long text that holds none is scanned at the speed of `in`.
"""

from __future__ import annotations

import functools
import heapq
import os
import re
import string
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, cast

T = TypeVar("T")

REDACTED = "[redacted]"
MAX_DEPTH = 200
# A shorter value is a flag or a count, and would be found in any text.
MIN_SECRET = 6
# A shorter secret may be an ordinary word, so it goes only where it stands alone.
_DISTINCTIVE = 12

_SECRET_NAME = re.compile(
    r"(?:token|secrets?|passw(?:or)?d|passphrase|credentials?|authorization|(?:^|_)(?:auth|pass)|_(?:pwd|pat|cookie)"
    r"|(?:api|access|secret|private|signing|encryption|master|account|license|subscription|auth|durable)_?keys?)"
    r"(?:_(?:\d+|v\d+|value|base|b64|json|old|new|dev|test|staging|prod))?$"
)
_HARMLESS_NAME = re.compile(
    r"(?:^|_)(?:(?:[be]os|pad|unk|sep|cls|mask|start|end|stop|next|first|last|per|page)_token"
    r"|(?:forward|backward|first|second|single|one|two|low|high|band|n|num)_pass|is_secret)$|^pass$"
)
# Names that leave it open, such as STRIPE_KEY and DATASET_KEY. There the value decides, since taking a setting for a
# secret would hide a change to it.
_DOUBTFUL_NAME = re.compile(r"(?:^|_)(?:secret|password|token|key)_|_key$")
_PLAIN_NAME = re.compile(
    r"(?:^|_)(?:(?:run|sort|partition|primary|foreign|cache|public|group|join|object|s3|gpg|project|issue|dataset|"
    r"experiment|write|idempotency)_key|file|path|dir|name|id|arn|url|prefix|column)$"
)
_PHRASE = re.compile(r"(?!.*\.[a-z]{2,8}$)\S{12,}")
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z0-9]{12}")

_START = r"(?<![A-Za-z0-9]{})"
_SHAPES = [
    (literal, re.compile(re.escape(literal) + _START.format(re.escape(literal)) + rest))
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
_LOGIN = re.compile(r"(://([^\s:/@]{0,200}:))([^\s/@]{1,500})(?=@)")
# What stands before the secret is kept.
_INTRODUCED = [("://", _LOGIN), ("Bearer ", re.compile(r"(Bearer )(?=[A-Za-z]*+[\d._-])[\w.~+/=-]{12,}"))]
_TO_SEPARATOR = r"""\w{0,12}+(?=\\?["']?\]?[ \t]{0,16}[:=])"""
_KEYS = [
    (word, re.compile(word + (r"(?<=[\w-]key)" if word == "key" else "") + _TO_SEPARATOR))
    for word in ("token", "secret", "pass", "pwd", "credential", "auth", "key", "cookie")
]
_NAME_LETTERS = string.ascii_letters + string.digits + "_-"
_BARE = r"""[^\s"'`,;&()\[\]{}<>\\\x1b]"""
_VALUE = re.compile(
    r"""\\?["']?\]?[ \t]*[:=][ \t]{0,16}(?:b?"((?:[^"\\\n]|\\.){1,4096}+)"|b?'((?:[^'\\\n]|\\.){1,4096}+)'"""
    rf"""|\\"([^"\n]{{1,4096}}?)\\"|(?:Bearer |Basic |token )?(?!=)({_BARE}{{1,4096}}+)(?![(\[]))"""
)
_NOT_A_VALUE = re.compile(r"none|null|true|false|str|bearer|basic|token", re.IGNORECASE)
# Text about language is full of tokens that are words or counts.
_WORD = re.compile(r"\W*+[^\W\d]{0,19}\W*+")
_COUNT = re.compile(r"[\d.-]{1,10}")


class _Environment:
    """The secrets in os.environ, worked out again only when it has changed."""

    def __init__(self) -> None:
        self.raw: dict[Any, Any] = {}
        self.secrets: dict[str, str] = {}
        # A secret stays one after its variable was rotated or removed. Longest first, as one may hold another.
        self.ever: list[str] = []

    def refresh(self) -> _Environment:
        # The mapping beneath os.environ compares in a microsecond, and looking at it is not a step's read.
        raw = getattr(os.environ, "_data", os.environ)
        if raw != self.raw:
            raw = dict(raw)
            variables = ((os.fsdecode(name), os.fsdecode(value)) for name, value in raw.items())
            self.secrets = {
                name: secret for name, value in variables if len(secret := _secret_in(name, value)) >= MIN_SECRET
            }
            forms = {form for value in self.secrets.values() for form in (value, value.strip(), repr(value)[1:-1])}
            self.ever = sorted({*self.ever, *forms}, key=len, reverse=True)
            self.raw = raw
        return self


_environment = _Environment()


def secret_values() -> dict[str, str]:
    """The secret environment variables, now. The same object is returned until the environment changes."""
    return _environment.refresh().secrets


def remember_secrets(values: Iterable[str]) -> None:
    """Redact these too from now on, such as the values of secret parameters."""
    long_enough = (value for value in values if len(value) >= MIN_SECRET)
    _environment.ever = sorted({*_environment.ever, *long_enough}, key=len, reverse=True)


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a variable, parameter or key of this name holds a secret, whatever its value."""
    return bool(_SECRET_NAME.search(words := _words(name))) and not _HARMLESS_NAME.search(words)


def redact(text: str) -> str:
    return _redact(text, _environment.refresh().ever)


def redact_code(text: str) -> str:
    """What follows `token:` in a program is more program, so only known values and shapes go."""
    return _without_known(text, _environment.refresh().ever)


def redact_data(value: T) -> T:
    """A redacted copy of JSON-like data. What lies deeper than MAX_DEPTH is withheld unread."""
    return cast(T, _redact_data(value, _environment.refresh().ever, MAX_DEPTH))


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name).lower()


@functools.lru_cache(maxsize=4096)
def _is_doubtful(name: str) -> bool:
    return bool(_DOUBTFUL_NAME.search(words := _words(name))) and not _PLAIN_NAME.search(words)


def _holds_secret(name: str, value: object) -> bool:
    if is_secret_name(name):
        return not (
            name.lower().endswith("token") and isinstance(value, str | int | float) and _COUNT.fullmatch(str(value))
        )
    if not (isinstance(value, str) and _is_doubtful(name)):
        return False
    return bool(_RANDOM.search(value) or (name.isupper() and _PHRASE.fullmatch(value)))


def _secret_in(name: str, value: str) -> str:
    """The part of an environment variable that is secret. Of a URL that is the login: another host is a change."""
    if len(value.strip()) < MIN_SECRET:
        return ""
    if _holds_secret(name, value):
        return "" if os.path.isabs(value) and os.path.exists(value) else value  # where one is kept is no secret
    if login := _LOGIN.search(value):
        return login[2] + login[3]
    return value if _without_shapes(value) != value else ""


def _redact_data(value: object, secrets: list[str], depth: int) -> object:
    if isinstance(value, str):
        return _redact(value, secrets)
    if not isinstance(value, dict | list | tuple):
        return value
    if not depth:
        return REDACTED
    if not isinstance(value, dict):
        items = [_redact_data(item, secrets, depth - 1) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    result = {}
    for key, item in value.items():
        if isinstance(key, str):
            if item and item is not True and _holds_secret(key[-80:], item):
                item = REDACTED
            if len(key) >= _DISTINCTIVE:
                key = _redact(key, secrets)
        result[key] = _redact_data(item, secrets, depth - 1)
    return result


def _redact(text: str, secrets: list[str]) -> str:
    if len(text) < MIN_SECRET:
        return text
    text = _without_known(text, secrets)
    return REDACTED.join(_around_keyed_values(text)) if "=" in text or ":" in text else text


def _without_known(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        if secret in text:
            if len(secret) >= _DISTINCTIVE or not (secret.isalpha() or secret.isdigit()):
                text = text.replace(secret, REDACTED)
            else:
                text = re.sub(rf"(?<![A-Za-z0-9]){secret}(?![A-Za-z0-9])", REDACTED, text)
    return _without_shapes(text)


def _without_shapes(text: str) -> str:
    for literal, shape in _SHAPES:
        if literal in text:
            text = shape.sub(REDACTED, text)
    for literal, shape in _INTRODUCED:
        if literal in text:
            text = shape.sub(rf"\1{REDACTED}", text)
    return text


def _name_at_end(text: str) -> str:
    return text[len(text.rstrip(_NAME_LETTERS)) :]


def _around_keyed_values(text: str) -> Iterator[str]:
    """The pieces of text between the values of secret-looking keys."""
    done = 0
    lower = text.replace("İ", "I").lower()  # the one letter whose lower case is longer
    found_keys = [pattern.finditer(lower) for word, pattern in _KEYS if word in lower]
    for key in heapq.merge(*found_keys, key=re.Match.start) if found_keys else ():
        if key.start() < done:
            continue
        name = _name_at_end(text[max(key.start() - 40, 0) : key.end()])
        if (is_secret_name(name) or _is_doubtful(name)) and (found := _VALUE.match(text, key.end())):
            start, end = found.span(found.lastindex or 0)
            value = text[start:end]
            prose = _NOT_A_VALUE.fullmatch(value) or (name.lower() == "token" and _WORD.fullmatch(value))
            if not prose and _holds_secret(name, value):
                yield text[done:start]
                done = end
    yield text[done:]
