"""What the first release took for a secret. It is part of write keys and of the labels by which runs are found.

A change to what this module gives would send a write a second time, so its rule stays although it takes too much.
"""

from __future__ import annotations

import functools
import os
import re

from nb_durable.patterns import regex
from nb_durable.secrets.known import known
from nb_durable.secrets.pairs import without_values
from nb_durable.secrets.recognise import REDACTED, looks_secret, without_shapes

_SHORTEST = 6
_LOGIN = regex(r"(://([^\s:/@]{0,200}:))([^\s/@]{1,500})(?=@)")
_WORD = regex(r"\W*+[^\W\d]{0,19}\W*+")


def released_secrets() -> dict[str, str]:
    """By the name of the environment variable."""
    return _secrets_in(tuple(known.environment().items()))


@functools.lru_cache(maxsize=1)
def _secrets_in(variables: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {name: secret for name, value in variables if len(secret := _secret_in(name, value)) >= _SHORTEST}


def released_redact(text: str) -> str:
    forms = {form for value in released_secrets().values() for form in (value, value.strip(), repr(value)[1:-1])}
    for form in sorted(forms, key=len, reverse=True):
        if len(form) >= 12 or not (form.isalpha() or form.isdigit()):
            text = text.replace(form, REDACTED)
        else:
            text = re.sub(rf"(?<![A-Za-z0-9]){form}(?![A-Za-z0-9])", REDACTED, text)
    return without_values(_LOGIN.sub(rf"\1{REDACTED}", without_shapes(text)), _is_secret_pair)


def _is_secret_pair(name: str, between: str, value: str) -> bool:
    return looks_secret(name, value) and not (name.lower() == "token" and _WORD.fullmatch(value))


def _secret_in(name: str, value: str) -> str:
    if len(value.strip()) < _SHORTEST:
        return ""
    if looks_secret(name, value):
        return "" if os.path.isabs(value) and os.path.exists(value) else value
    if login := _LOGIN.search(value):
        return login[2] + login[3]
    return value if without_shapes(value) != value else ""
