"""Requests and mail that change something on a server."""

from __future__ import annotations

import re
import socket
from collections.abc import Callable
from functools import partial
from urllib.parse import urlsplit

from nb_durable.observe.events import EventHub
from nb_durable.observe.hooking import Args, HookPatcher, Kwargs, argument
from nb_durable.observe.places import Packages

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
# All that these send is a question to a model, or a request for a token.
_HARMLESS_CLIENTS = Packages(
    "huggingface_hub.inference google.auth.compute_engine google.oauth2 botocore.credentials botocore.utils "
    "azure.identity msal"
)
# A POST to one of these only queries a model, whoever sends it.
_QUESTION = re.compile(
    r"(/chat/completions|/v1/completions|/v1/embeddings|/v1/messages/count_tokens|:(stream)?[gG]enerateContent"
    r"|:countTokens|:embedContent|:batchEmbedContents)$"
    r"|^bedrock-runtime[\w.-]+:\d+/.*/(invoke(-with-[\w-]+)?|converse(-stream)?|count-tokens|apply)$"
    r"|^runtime\.sagemaker[\w.-]+:\d+/endpoints/[^/]+/invocations"
    r"|^huggingface\.co:\d+/api/.*/paths-info/"
)
# Other services use these paths for writes, so they count only from a model's client or to a model's server.
_QUESTION_TO_A_MODEL = re.compile(
    r"/(messages|messages/count_tokens|responses|responses/(input_tokens|compact)|interactions|"
    r"completions|chat|generate|summarize|\w*embeddings|embed|rerank|classify|classifications|moderations|ocr|parse|"
    r"(de)?tokenize|predictions|audio/(speech|transcriptions|translations)|images/(generations|edits|variations)|"
    r"api/(show|pull|web_search|web_fetch)|oauth2?/token)$"
    r"|[:/](predict|rawPredict|streamRawPredict|computeTokens|fetchPredictOperation)$"
)
_CONVERSATION = re.compile(r"/(threads|conversations|sessions)/")  # the server keeps the messages that it is sent
_MODEL_CLIENTS = Packages(
    "openai anthropic cohere mistralai groq together replicate ollama litellm voyageai fireworks google.genai "
    "google.generativeai vertexai azure.ai.inference"
)
_MODEL_SERVER = re.compile(r"api\.openai\.com:|api\.anthropic\.com:|[^/]*:11434/")  # the port is Ollama's

Request = tuple[object, object, int | None, object]  # method, host, port and path; text may come as bytes


def _http_client(args: Args, kwargs: Kwargs) -> Request:
    connection = args[0]
    host = getattr(connection, "_tunnel_host", None) or connection.host
    return argument(args, kwargs, 1, "method"), host, connection.port, argument(args, kwargs, 2, "url")


def _httpcore(args: Args, kwargs: Kwargs) -> Request:
    request = argument(args, kwargs, 1, "request")
    return request.method, request.url.host, request.url.port, request.url.target


def _aiohttp(args: Args, kwargs: Kwargs) -> Request:
    url = argument(args, kwargs, 2, "url")
    return argument(args, kwargs, 1, "method"), url.host, url.port, url.path


def _tornado(args: Args, kwargs: Kwargs) -> Request:
    request = argument(args, kwargs, 1, "request")
    url = urlsplit(getattr(request, "url", request))
    return getattr(request, "method", kwargs.get("method", "GET")), url.hostname, url.port, url.path


# requests, urllib, urllib3 and boto3 all go through http.client, and httpx through httpcore.
_CLIENTS: list[tuple[str, str, Callable[[Args, Kwargs], Request]]] = [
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


def install(patcher: HookPatcher, events: EventHub) -> None:
    def requesting(describe: Callable[[Args, Kwargs], Request], args: Args, kwargs: Kwargs) -> None:
        events.note_remote()
        method, host, port, path = describe(args, kwargs)
        method, host = _text(method).upper(), _text(host)
        address = f"{host}:{port or 0}{_text(path).partition('?')[0].rstrip('/')}"
        if method in _SAFE_METHODS or (method == "POST" and asks(address)):
            return
        if not events.places.inside(_HARMLESS_CLIENTS):
            events.mark(f"sent {method} to {host}")  # a webhook's path is its secret

    def asks(address: str) -> bool:
        """A model's client also starts jobs, uploads files and stores messages."""
        if _QUESTION.search(address):
            return True
        to_a_model = _MODEL_SERVER.match(address) or events.places.inside(_MODEL_CLIENTS)
        return bool(to_a_model and _QUESTION_TO_A_MODEL.search(address) and not _CONVERSATION.search(address))

    def sending(text: str, args: Args, kwargs: Kwargs) -> None:
        events.mark(text)

    def connecting(args: Args, kwargs: Kwargs) -> None:
        events.find_drivers()
        if args[0].family in (socket.AF_INET, socket.AF_INET6):
            events.note_remote()

    patcher.wrap(socket, "socket.connect", connecting)
    for module, name, describe in _CLIENTS:
        patcher.wrap_on_import(module, name, partial(requesting, describe))
    for module, name, text in _MESSAGES:
        patcher.wrap_on_import(module, name, partial(sending, text))


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
