"""What identifies a write's arguments: their data alone, spelt the same under any library version and any release.

A change to what this module gives for some value would send that write a second time. Checked-in vectors pin it.
"""

from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import hashlib
import inspect
import io
import json
import re
import types
from collections import deque
from collections.abc import Callable, Iterable, Mapping, MappingView, Set
from typing import Any

from nb_durable.errors import DurableError, Problem
from nb_durable.inside.value_traits import CODE, is_data, is_tool, library_of
from nb_durable.locality import is_users
from nb_durable.secrets.keyring import keyring
from nb_durable.secrets.recognise import is_distinctive
from nb_durable.secrets.released import released_secrets
from nb_durable.state.values import masks

_DEEPEST = 100
_TOOL = ["tool"]
_BY_TEXT = frozenset({"decimal", "fractions", "uuid", "pathlib", "ipaddress", "zoneinfo", "yarl"})
# What a clock or a random source puts into a text.
_FLEETING = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![0-9a-z])(?=[a-f]*\d)[0-9a-f]{8,}(?:[._T-]\d+)?"
    r"|\d{4}-\d\d-\d\d|\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?|\d+\.\d{6,}(?:e-\d+)?"
)


def arguments_of(function: Any, key: Callable[..., Any] | None, args: Any, kwargs: Any) -> list[object]:
    if key:
        return [key(*args, **kwargs)]
    while isinstance(function, functools.partial):
        function, args, kwargs = function.func, (*function.args, *args), {**function.keywords, **kwargs}
    try:
        # By position, so that neither `to=` in the call nor a renamed parameter makes another write.
        bound = inspect.signature(function).bind(*args, **kwargs)
        args, kwargs = bound.args, bound.kwargs
    except ValueError:
        pass  # a built-in with no signature
    except TypeError:
        if not hasattr(function, "__wrapped__"):  # a decorator may supply arguments
            raise
    return [*args, *([dict(kwargs)] if kwargs else [])]


def spell(
    value: object,
    is_live: Callable[[object], bool],
    fingerprint: Callable[[object], str],
    left_out: dict[str, str] | None = None,
) -> str:
    """`is_live` says whether an object of a library holds something like a connection.

    `left_out` gains the environment variables whose names stand in the spelling for their values.
    """
    secrets, run = released_secrets(), keyring()
    speller = _Speller(is_live, fingerprint, secrets)
    text = _json(speller.tree(value))
    if left_out is not None:
        left_out |= {name: secrets[name] for name in speller.met}
    words = {name for name in speller.met if not is_distinctive(secrets[name])}
    if not (words or run.spellings):
        return text
    # With PGPASSWORD=postgres, the text "postgresql" is spelt by that variable. It must stay so after a rotation.
    certain = {name: secret for name, secret in secrets.items() if is_distinctive(secret)}
    exact = digest(_json(_Speller(is_live, fingerprint, certain).tree(value)).encode())
    if words and exact not in run.spellings:
        run.keep_spelling(exact, text)
    return run.spellings.get(exact, text)


def text_of(function: str, spellings: Iterable[str]) -> str:
    return "\n".join([function, *spellings])


def key_material(step: str, slot: tuple[str, int]) -> bytes:
    """What the run's keyed digest turns into a write's key."""
    return f"write {step} {slot[0]} {slot[1]}".encode()


def likeness(text: str, *, drawn: bool = False) -> str:
    """The same for texts that differ only in times and random values; empty for one that has none.

    `drawn`: random numbers are about, so even a short number may be one.
    """
    masked, count = _FLEETING.subn("~", text)
    if drawn and not count:
        masked, count = re.subn(r"\d+", "~", text)
    return masked if count else ""


def digest(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _json(tree: object) -> str:
    return json.dumps(tree, separators=(",", ":"))


class _Speller:
    def __init__(
        self, is_live: Callable[[object], bool], fingerprint: Callable[[object], str], secrets: Mapping[str, str]
    ) -> None:
        self._is_live, self._fingerprint = is_live, fingerprint
        self._secrets = sorted(secrets.items(), key=lambda item: (-len(item[1]), item[0]))
        self.met: set[str] = set()
        self._within: list[int] = []

    def tree(self, value: Any) -> object:
        if value is None or type(value) in (bool, int, float):
            return value
        if type(value) is str:
            for name, secret in self._secrets:  # rotating a token makes no other write
                if secret.strip() in value:
                    value = value.replace(secret.strip(), f"${name}")
                    self.met.add(name)
            return value
        if id(value) in self._within:
            return ["again", self._within.index(id(value))]
        if len(self._within) > _DEEPEST:
            raise DurableError(Problem.USAGE, f"a write's arguments are nested over {_DEEPEST} deep. Give it a `key=`.")
        self._within.append(id(value))
        try:
            return self._standard(value) or self._object(value)
        finally:
            self._within.pop()

    def _standard(self, value: Any) -> object:
        if isinstance(value, bytes | bytearray | memoryview):
            return ["bytes", "h" + digest(bytes(value))]
        if isinstance(value, datetime.date | datetime.time):
            return ["time", value.isoformat()]
        if isinstance(value, datetime.timedelta):
            return ["seconds", value.total_seconds()]
        if isinstance(value, enum.Enum):
            return ["enum", value.name]
        if isinstance(value, CODE):
            return ["named", value.__name__]
        if isinstance(value, Mapping):
            return ["dict", *sorted(([self.tree(k), self.tree(v)] for k, v in value.items()), key=_json)]
        if isinstance(value, Set):
            return ["set", *sorted(map(self.tree, value), key=_json)]
        if isinstance(value, list | tuple | deque | MappingView):
            return ["list", *map(self.tree, value)]  # type: ignore[arg-type]
        if isinstance(value, io.BytesIO | io.StringIO):
            return ["buffer", self.tree(value.getvalue())]
        if isinstance(value, io.IOBase) and isinstance(getattr(value, "name", None), str):
            return ["file", self.tree(value.name)]  # type: ignore[attr-defined]
        if isinstance(value, BaseException):
            return ["error", type(value).__name__, self.tree(str(value))]
        if library_of(type(value)) in _BY_TEXT or isinstance(value, complex | range) or type(value).__name__ == "URL":
            return ["text", self.tree(str(value))]
        return None

    def _object(self, value: Any) -> object:
        kind, home = type(value), library_of(type(value))
        for base in (str, int, float):
            if isinstance(value, base):
                return self.tree(base.__getnewargs__(value)[0])  # type: ignore[arg-type]
        if home == "pandas":
            return self._pandas(value)
        if home == "numpy" and hasattr(value, "dtype"):
            return self._array(value)
        if hasattr(kind, "get_content_type"):  # a mail, less the boundary that is drawn at random
            headers = [(name, re.sub(r";\s*boundary=.*", "", str(text))) for name, text in value.items()]
            return ["mail", self.tree(headers), self.tree(value.get_payload())]
        if hasattr(kind, "model_fields_set"):  # pydantic: a new field with a default makes no other write
            return [kind.__name__, self.tree({name: getattr(value, name) for name in value.model_fields_set})]
        if is_users(kind) or dataclasses.is_dataclass(kind) or kind is types.SimpleNamespace or home == "argparse":
            state: Any = object.__getstate__(value)
            parts = state if isinstance(state, tuple) else [state]
            return [kind.__name__, self.tree({name: each for part in parts for name, each in (part or {}).items()})]
        if home == "polars" and hasattr(kind, "to_dicts"):
            return ["table", self.tree(value.to_dict(as_series=False))]
        for method in ("to_pydict", "to_pylist", "to_list", "tolist", "tobytes"):  # Arrow, polars, torch, Pillow
            if hasattr(kind, method):
                return ["table", self.tree(getattr(value, method)())]
        if is_tool(kind) or (not hasattr(kind, "__next__") and self._is_live(value)):
            return _TOOL  # the way to the write, not part of it
        if is_data(kind) and not hasattr(kind, "__next__"):  # such as a model, which has no spelling but its state
            with masks.instead(masks.as_released()):
                return [kind.__name__, "h" + self._fingerprint(value)]
        message = (
            f"a write cannot be known again by a {kind.__name__}, which is neither plain data nor a client. "
            "Give the write a `key=`, a function of its arguments such as `key=lambda figure, name: name`."
        )
        raise DurableError(Problem.USAGE, message)

    def _array(self, array: Any) -> object:
        if array.dtype.kind in "mM":
            return self.tree(array.astype(f"{array.dtype.char}8[us]").tolist())
        if array.dtype.kind not in "biuf" or not array.ndim:
            return self.tree(array.tolist())
        widest = {"b": "?", "i": "<i8", "u": "<u8", "f": "<f8"}[array.dtype.kind]
        return ["array", list(array.shape), "h" + digest(array.astype(widest, order="C").ravel().data)]

    def _pandas(self, value: Any) -> object:
        if hasattr(type(value), "columns"):
            return ["frame", self.tree(value.index), *([self.tree(n), self._column(c)] for n, c in value.items())]
        if hasattr(type(value), "loc"):
            return ["series", self.tree(value.index), self._column(value)]
        return self._column(value) if hasattr(value, "dtype") else ["text", str(value)]

    def _column(self, column: Any) -> object:
        if library_of(type(column.dtype)) == "numpy" and column.dtype.kind in "biuf":
            return self._array(column.to_numpy())
        values = column.tolist()
        missing = [False] * len(values) if hasattr(column, "levels") else column.isna()
        return self.tree([None if gap else each for each, gap in zip(values, missing, strict=True)])
