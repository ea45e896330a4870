"""What the providers share: options, the identity of a write, and requests that wait out a rate limit."""

from __future__ import annotations

import functools
import inspect
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, ParamSpec, Protocol, TypedDict, cast

import httpx

from nb_durable.errors import DurableError, Problem
from nb_durable.inside.writes import write
from nb_durable.redact import redact

P = ParamSpec("P")
Receipt = dict[str, Any]

TRIES = 4
LONGEST_WAIT = 900.0
_TIMEOUT = 30.0


class ApiOptions(TypedDict, total=False):
    token: str
    base_url: str
    key: object  # stands for the arguments, when the text differs from one attempt to the next


class DeclaredWrite(Protocol[P]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Receipt: ...
    def defer(self, *args: P.args, **kwargs: P.kwargs) -> None: ...


class ServiceError(Exception):
    """The service refused a request, or its answer could not be read."""


def declared(lookup: Callable[..., Receipt | None]) -> Callable[[Callable[P, Receipt]], DeclaredWrite[P]]:
    """A write whose identity leaves out the token. Its lookup gets the key, then the arguments by name."""

    def declare(function: Callable[P, Receipt]) -> DeclaredWrite[P]:
        find, identify = functools.partial(_find, function, lookup), functools.partial(_identify, function)
        return cast(DeclaredWrite[P], write(function, lookup=find, key=identify))

    return declare


def _named(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    # A mistake must be found here, before the intent is on disk.
    if unknown := bound.arguments["options"].keys() - ApiOptions.__optional_keys__:
        raise TypeError(f"{function.__name__}() got an unexpected keyword argument {min(unknown)!r}")
    return bound.arguments


def _find(function: Callable[..., Any], lookup: Callable[..., Any], key: str, /, *args: Any, **kwargs: Any) -> Any:
    return lookup(key, **_named(function, args, kwargs))


def _identify(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> object:
    named = _named(function, args, kwargs)
    options = named.pop("options")
    return function.__module__, options.get("key", named)


class Api(ABC):
    name: ClassVar[str]
    token_variables: ClassVar[tuple[str, ...]]
    url_variable: ClassVar[str]
    default_url: ClassVar[str]

    def __init__(self, options: ApiOptions) -> None:
        self.url = (options.get("base_url") or os.environ.get(self.url_variable) or self.default_url).rstrip("/")
        self._token = (options.get("token") or next(filter(None, map(os.getenv, self.token_variables)), "")).strip()
        if not self._token:
            message = f"{self.name} needs a token. Set {self.token_variables[0]}, or pass `token=`."
            raise DurableError(Problem.USAGE, message)

    @abstractmethod
    def headers(self, token: str) -> dict[str, str]: ...

    @abstractmethod
    def pause(self, reply: httpx.Response, tries: int) -> float | None:
        """Seconds to wait if the request was turned away by a rate limit, and so did nothing."""

    def request(self, method: str, url: str, *, reads: bool, **content: Any) -> httpx.Response:
        """Only a request that `reads` is made again after a failure: a write may have arrived all the same."""
        headers, tries = {"User-Agent": "nb-durable", **self.headers(self._token)}, 0
        while True:
            tries += 1
            again = reads and tries < TRIES
            try:
                reply = httpx.request(method, url, headers=headers, timeout=_TIMEOUT, follow_redirects=True, **content)
            except httpx.HTTPError as error:
                if not again:
                    raise self.error(f"did not answer: {error}") from None
            else:
                if (pause := self.pause(reply, tries)) is not None:
                    if pause > LONGEST_WAIT or tries >= TRIES:
                        raise self.error(f"is limiting requests for another {pause:.0f} s. Run the cell again then")
                    time.sleep(max(pause, 0))
                    continue
                if reply.request.method != method:
                    raise self.error(f"has moved to {reply.url}, and took no write. Use that address")
                if not (reply.is_server_error and again):
                    return reply
            time.sleep(2 ** (tries - 1))

    def json(self, reply: httpx.Response) -> Any:
        try:
            return reply.json()
        except ValueError:
            raise self.error(f"answered {reply.status_code} with something other than JSON") from None

    def error(self, what: str) -> ServiceError:
        return ServiceError(redact(f"{self.name} {what}.".replace(self._token, "[redacted]")))
