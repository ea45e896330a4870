"""Requests and mail that change something on a server."""

from __future__ import annotations

import re
import socket
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from nb_durable.observe.events import Events
from nb_durable.observe.patches import Args, Patches, argument
from nb_durable.observe.places import Packages

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
# Model clients, and the libraries that only fetch a token.
_HARMLESS_CLIENTS = Packages(
    "openai anthropic cohere mistralai groq together replicate ollama litellm voyageai fireworks google.genai "
    "google.generativeai vertexai huggingface_hub.inference azure.ai.inference google.auth.compute_engine "
    "google.oauth2 botocore.credentials botocore.utils azure.identity msal"
)
_HARMLESS_ADDRESS = re.compile(
    r"(api\.openai\.com|api\.anthropic\.com|bedrock-runtime\.[\w.-]+|runtime\.sagemaker\.[\w.-]+)/"
    r"|.*(/chat/completions|/v1/completions|/v1/embeddings|:(stream)?[gG]enerateContent)$"
    r"|huggingface\.co/api/.*/paths-info/"
)

Request = tuple[object, object, object]  # method, host and path, as text or bytes


def _http_client(args: Args, kwargs: dict[str, Any]) -> Request:
    connection = args[0]
    host = getattr(connection, "_tunnel_host", None) or connection.host
    return argument(args, kwargs, 1, "method"), host, argument(args, kwargs, 2, "url")


def _httpcore(args: Args, kwargs: dict[str, Any]) -> Request:
    request = argument(args, kwargs, 1, "request")
    return request.method, request.url.host, request.url.target


def _aiohttp(args: Args, kwargs: dict[str, Any]) -> Request:
    url = argument(args, kwargs, 2, "url")
    return argument(args, kwargs, 1, "method"), url.host, url.path


def _tornado(args: Args, kwargs: dict[str, Any]) -> Request:
    request = argument(args, kwargs, 1, "request")
    url = urlsplit(getattr(request, "url", request))
    return getattr(request, "method", kwargs.get("method", "GET")), url.hostname, url.path


# requests, urllib, urllib3 and boto3 all go through http.client, and httpx through httpcore.
_CLIENTS: list[tuple[str, str, Callable[[Args, dict[str, Any]], Request]]] = [
    ("http.client", "HTTPConnection.putrequest", _http_client),
    *[
        (module, name, _httpcore)
        for module in ("httpcore", "httpcore2")
        for name in ("ConnectionPool.handle_request", "AsyncConnectionPool.handle_async_request")
    ],
    ("aiohttp.client_reqrep", "ClientRequest.__init__", _aiohttp),
    ("tornado.httpclient", "AsyncHTTPClient.fetch", _tornado),
]
_MESSAGES = [
    ("smtplib", "SMTP.mail", "sent mail"),
    ("aiosmtplib", "SMTP.mail", "sent mail"),
    ("ftplib", "FTP.storbinary", "uploaded by FTP"),
    ("ftplib", "FTP.storlines", "uploaded by FTP"),
]


def install(patches: Patches, events: Events) -> None:
    def requesting(describe: Callable[[Args, dict[str, Any]], Request], args: Args, kwargs: dict[str, Any]) -> None:
        events.remote()
        method, host, path = map(_text, describe(args, kwargs))
        if method.upper() in _SAFE_METHODS or _HARMLESS_ADDRESS.match(host + path.partition("?")[0]):
            return
        if not events.places.inside(_HARMLESS_CLIENTS):
            events.mark(f"sent {method.upper()} to {host}")  # a webhook's path is its secret

    def sending(text: str, args: Args, kwargs: dict[str, Any]) -> None:
        events.mark(text)

    def connecting(args: Args, kwargs: dict[str, Any]) -> None:
        if args[0].family in (socket.AF_INET, socket.AF_INET6):
            events.remote()

    patches.wrap(socket, "socket.connect", connecting)
    for module, name, describe in _CLIENTS:
        patches.wrap_on_import(module, name, partial(requesting, describe))
    for module, name, text in _MESSAGES:
        patches.wrap_on_import(module, name, partial(sending, text))


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
