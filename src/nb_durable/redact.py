"""Takes secrets out of text that people will read. Stored values never pass through here."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

from nb_durable.patterns import regex
from nb_durable.secrets.known import SHORTEST, known
from nb_durable.secrets.pairs import without_values
from nb_durable.secrets.recognise import (
    REDACTED,
    URL_USER,
    is_distinctive,
    is_ordinary,
    is_password_name,
    is_secret,
    password_span,
    without_shapes,
)

T = TypeVar("T")

MAX_DEPTH = 200
# urllib3 and aiohttp name a request by its path alone.
_URL = regex(r"""(://[^\s"'<>/\x1b]*+|url[:=] ?['"]?(?=/))([^\s"'<>?\x1b]*+)""")
_LOGIN = regex(rf"({URL_USER})[^\s/]{{1,500}}(?=@)")
# Other places where a password stands: after an option, in a URL although it holds a slash, and in drivers' addresses.
_PASSWORDS = [
    regex(r"""(--(?:password|passwd|token|secret|api-key)['"]?,? +['"]?)(?![-<])[^\s'",\]]{1,500}"""),
    regex(r"""(://[^\s:/@]{1,200}:)(?!\d+[/?#,"'])[^\s@"']{1,200}(?=@)"""),
    regex(r"(:)[^\s:@]{1,200}(?=@(?:tcp|unix)\()"),
    regex(r"(jdbc:oracle:\w{1,20}:[^\s/@]{1,200}/)[^\s@]{1,200}(?=@)"),
]
_HEAD = 16  # so much of a secret is enough to know it by, where a table has cut it short
_HOOK = regex(r"hooks?\b", re.IGNORECASE)
_RANDOM_RUN = regex(r"[A-Za-z0-9]{16,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<=\d:)[\w-]{20,}")
_QUERY = regex(r"""([?&;][\w-]{0,40}?(?i:sig|signature|key|code|token|secret|auth|pw|appid)=)([^\s&;"'<>)\x1b]++)""")
_BRACED = regex(r"(=\{)(?:(?<=(?i:pwd)=\{)|(?<=(?i:password)=\{))(?:[^}\n]|\}\}){1,500}+")


def redact_output(text: str) -> str:
    """Only what is certainly a secret, since a replay shows outputs in place of the cell's own."""
    for form in known.to_redact():
        if form in text:
            text = text.replace(form, REDACTED)
        if len(form) > _HEAD and form[:_HEAD] in text:
            text = _without_cut_form(text, form)
    return without_shapes(text)


def redact(text: str) -> str:
    """For errors, labels and reports: also whatever stands where a secret would, in an address or after a name."""
    text = redact_output(text)
    for secret in known.secrets().values():
        if len(secret.text) >= SHORTEST and not is_ordinary(secret.text):
            text = text.replace(secret.text, REDACTED)
    for pattern in (_LOGIN, *_PASSWORDS):
        text = pattern.sub(rf"\1{REDACTED}", text)
    text = _BRACED.sub(rf"\1{REDACTED}", _QUERY.sub(_without_signature, _URL.sub(_without_secret_path, text)))
    return without_values(text, _is_secret_pair)


def redact_data(value: T, redact_text: Callable[[str], str] = redact) -> T:
    """A copy of JSON-like data, with each text redacted."""
    return cast(T, _copy(value, "", lambda name, each: redact_text(each) if isinstance(each, str) else each))


def without_secret_parameters(values: Mapping[str, T]) -> dict[str, T]:
    """As they may be stored, encrypted. `resume` asks again for what is taken out here."""
    return cast("dict[str, T]", _copy(dict(values), "", _parameter))


def redact_parameters(values: Mapping[str, T]) -> dict[str, T]:
    """As they may be shown."""
    return redact_data(without_secret_parameters(values))


def remember_parameters(values: Mapping[str, Any]) -> None:
    """The secrets among them are treated like those of the environment from now on."""
    known.add_parameters(dict(_secrets_in(dict(values), without_secret_parameters(values), "")))


def _without_cut_form(text: str, form: str) -> str:
    cut = rf"{re.escape(form[:_HEAD])}\S{{0,{len(form)}}}?(?=\.\.\.|…)"
    return re.sub(cut, lambda found: REDACTED if form.startswith(found[0]) else found[0], text)


def _without_secret_path(url: re.Match[str]) -> str:
    host, path = url.groups()
    user, at, rest = host.removeprefix("://").rpartition("@")
    if ":" not in user and is_distinctive(user):  # a token in place of a user name
        host = f"://{REDACTED}{at}{rest}"
    segments = path.split("/")
    after_hook = bool(_HOOK.search(host))
    for index, segment in enumerate(segments):
        is_random = any(map(is_distinctive, _RANDOM_RUN.findall(segment)))
        if is_random or (after_hook and index > 1 and segment):
            segments[index] = REDACTED + segment[len(segment.rstrip(".,;:)")) :]
        after_hook = after_hook or bool(_HOOK.search(segment))
    return host + "/".join(segments)


def _without_signature(pair: re.Match[str]) -> str:
    name, value = pair.groups()
    return pair[0] if is_ordinary(value) and "sig" not in name.lower() else name + REDACTED


def _is_secret_pair(name: str, between: str, value: str) -> bool:
    if is_password_name(name) and between.strip() != ":":  # not prose, as "password: required" is
        return name != "PWD" or not value.startswith("/")
    return is_secret(name, value) and not is_ordinary(value)


def _parameter(name: str, value: object) -> object:
    if isinstance(value, str):
        if is_secret(name, value):
            return REDACTED
        span = password_span(value)
        return redact_output(value[: span[0]] + REDACTED + value[span[1] :] if span else value)
    if isinstance(value, dict | list | tuple):
        return REDACTED if value and is_secret(name, "text") and re.search("['\"]", repr(value)) else value
    return REDACTED if type(value) is int and is_password_name(name) and is_secret(name, str(value)) else value


def _secrets_in(value: Any, safe: Any, name: str) -> Iterator[tuple[str, str]]:
    """The texts that stand in `value` where its redacted copy has none, each with its path."""
    if isinstance(value, dict | list) and value != safe:
        items = list(value.items() if isinstance(value, dict) else enumerate(value))
        others = [REDACTED] * len(items) if safe == REDACTED else safe.values() if isinstance(safe, dict) else safe
        for (key, item), other in zip(items, others, strict=False):
            yield from _secrets_in(item, other, f"{name}.{key}" if name else str(key))
    elif isinstance(value, str) and value and value != safe:
        yield name, value[slice(*password_span(value) or (0, None))]


def _copy(value: object, name: str, change: Callable[[str, object], object], depth: int = MAX_DEPTH) -> object:
    """`change` gets each value with the key that it stands under. What lies too deep is withheld unread."""
    value = change(name, value)
    if not isinstance(value, dict | list | tuple):
        return value
    if not depth:
        return REDACTED
    if isinstance(value, dict):
        return {change("", key): _copy(item, str(key)[-80:], change, depth - 1) for key, item in value.items()}
    items = [_copy(item, "", change, depth - 1) for item in value]
    return tuple(items) if isinstance(value, tuple) else items
