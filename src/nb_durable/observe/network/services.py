"""Whether an HTTP request may change something. Any but GET, HEAD and OPTIONS may, unless it is known only to ask."""

from __future__ import annotations

import gzip
import json
import re
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

from nb_durable.observe.databases.statements import change_made_by
from nb_durable.observe.places import Packages, Places
from nb_durable.patterns import regex

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "CONNECT", "PROPFIND")
# All that these send is a question to a model, or a request for a token.
_HARMLESS_CLIENTS = Packages(
    "huggingface_hub.inference google.auth.compute_engine google.oauth2 botocore.credentials botocore.utils "
    "azure.identity msal"
)
# A POST to one of these only queries a model, whoever sends it.
_QUESTION = regex(
    r"(/chat/completions|/v1/completions|/v1/embeddings|/v1/messages/count_tokens|:(stream)?[gG]enerateContent"
    r"|:countTokens|:embedContent|:batchEmbedContents)$"
    r"|^bedrock-runtime[\w.-]+:\d+/.*/(invoke(-with-[\w-]+)?|converse(-stream)?|count-tokens|apply)$"
    r"|^runtime\.sagemaker[\w.-]+:\d+/endpoints/[^/]+/invocations"
    r"|^huggingface\.co:\d+/api/.*/paths-info/"
)
# Other services use these paths for writes, so they count only from a model's client or to a model's server.
_QUESTION_TO_A_MODEL = regex(
    r"/(messages|messages/count_tokens|responses|responses/(input_tokens|compact)|interactions|"
    r"completions|chat|generate|summarize|\w*embeddings|embed|rerank|classify|classifications|moderations|ocr|parse|"
    r"(de)?tokenize|predictions|audio/(speech|transcriptions|translations)|images/(generations|edits|variations)|"
    r"api/(show|pull|web_search|web_fetch)|oauth2?/token)$"
    r"|[:/](predict|rawPredict|streamRawPredict|computeTokens|fetchPredictOperation)$"
)
_CONVERSATION = regex(r"/(threads|conversations|sessions)/")  # the server keeps the messages that it is sent
_MODEL_CLIENTS = Packages(
    "openai anthropic cohere mistralai groq together replicate ollama litellm voyageai fireworks google.genai "
    "google.generativeai vertexai azure.ai.inference"
)
_MODEL_SERVER = regex(r"api\.openai\.com:|api\.anthropic\.com:|[^/]*:11434/")  # the port is Ollama's
# An async client may send from a task of its own, where the stack does not tell.
_MODEL_AGENT = regex(r"(?i)(async)?(azure)?(openai|anthropic|groq|litellm|ollama|google-genai)")

_SEARCH = regex(  # Elasticsearch and OpenSearch
    r"/_(m?search(/template|/scroll)?|async_search|count|mget|field_caps|analyze|m?termvectors|validate/query|pit|"
    r"query|sql(/close|/translate)?|eql/search|explain/[^/]+)$"
)
_END_OF_SEARCH = regex(r"/_(search/scroll|pit)$")
_SNOWFLAKE_SESSION = regex(
    r"/session(/v1/login-request|/(token|authenticator)-request|/heartbeat|\?delete=true)|/telemetry/send"
)
_AWS_READ = regex(
    r"(Batch|Transact)?(Get|List|Describe|Query|Scan|Search|Lookup|Filter|Select|Detect|AssumeRole)([A-Z]\w*)?"
)
# Where the SQL stands in a request's JSON, by the end of its path or by the name of its AWS operation.
_SQL_FIELDS = {
    regex(r"/bigquery/v2/projects/[^/]+/queries$"): ("query",),
    regex(r"/queries/v1/query-request$"): ("sqlText",),  # Snowflake
    regex(r"/api/(v2|2\.0/sql)/statements$"): ("statement",),  # Snowflake and Databricks
    regex(r"^(StartQueryExecution|/query-executions)$"): ("QueryString",),  # Athena
    regex(r"^ExecuteStatement$"): ("Statement", "Sql"),  # DynamoDB and Redshift
}
_QUERY_FIELD = regex(r'"(query|sqlText|[sS]tatement|QueryString|Sql)"')  # spares parsing any other document
_BIGQUERY_JOB = regex(r"/bigquery/v2/projects/[^/]+/jobs$")
_GRAPHQL_FIELDS = frozenset({"query", "variables", "operationName", "extensions"})
_GRAPHQL_TOKEN = regex(r'''"""(?:\\"""|.)*?"""|"(?:[^"\\]|\\.)*+"|#[^\n\r]*|(\w+|[{}()])''', re.DOTALL)


class HttpRequest(NamedTuple):
    method: str
    authority: str  # the host, perhaps with a port
    target: str
    headers: dict[str, str]  # by lower-case name

    @property
    def path(self) -> str:
        path = self.target if self.target.startswith("/") else urlsplit(self.target).path  # a proxy gets the whole URL
        return path.partition("?")[0].rstrip("/")

    @property
    def aws_operation(self) -> str:
        return self.headers.get("x-amz-target", "").rpartition(".")[2]


def change_made_by_request(request: HttpRequest, places: Places) -> str | None:
    """In words, as far as its head tells."""
    if request.method in _SAFE_METHODS or (request.method == "DELETE" and _END_OF_SEARCH.search(request.path)):
        return None
    server = urlsplit(f"//{request.authority}")
    if request.method == "POST" and (
        _SEARCH.search(request.path)
        or _SNOWFLAKE_SESSION.match(request.target)
        or _AWS_READ.fullmatch(request.aws_operation)
        or _asks_a_model(request, f"{server.hostname}:{server.port or 0}{request.path}", places)
    ):
        return None
    # Without the path, which is a webhook's secret.
    return None if places.inside(_HARMLESS_CLIENTS) else f"sent {request.method} to {server.hostname}"


def _asks_a_model(request: HttpRequest, address: str, places: Places) -> bool:
    """A model's client also starts jobs, uploads files and stores messages."""
    if _QUESTION.search(address):
        return True
    if not _QUESTION_TO_A_MODEL.search(address) or _CONVERSATION.search(address):
        return False
    agent = request.headers.get("user-agent", "")
    return bool(_MODEL_SERVER.match(address) or _MODEL_AGENT.match(agent) or places.inside(_MODEL_CLIENTS))


def query_test(request: HttpRequest) -> Callable[[bytes], bool] | None:
    """Where the body may yet show that the request only asks: the test of that."""
    content_type = request.headers.get("content-type", "")
    may_ask = not content_type or any(word in content_type for word in ("json", "graphql", "urlencoded"))
    return partial(_is_query, request) if request.method == "POST" and may_ask else None


def _is_query(request: HttpRequest, body: bytes) -> bool:
    content_type = request.headers.get("content-type", "")
    try:
        text = (gzip.decompress(body) if request.headers.get("content-encoding") == "gzip" else body).decode()
        if content_type.startswith("application/graphql"):
            return _is_graphql_query({"query": text})
        if text.lstrip().startswith(("{", "[")):
            return bool(_QUERY_FIELD.search(text)) and _is_json_query(request, json.loads(text))
        form = parse_qs(text)
        if request.headers.get("authorization", "").startswith("AWS4-"):
            return bool(_AWS_READ.fullmatch(form["Action"][0]))
        # OAuth's request for a token. Any other grant may use up what it presents.
        return form["grant_type"] == ["client_credentials"]
    except (ValueError, LookupError, TypeError, AttributeError, OSError, EOFError, RecursionError, zlib.error):
        return False  # not the form that a query has


def _is_json_query(request: HttpRequest, document: Any) -> bool:
    for pattern, fields in _SQL_FIELDS.items():
        if pattern.search(request.aws_operation or request.path):
            return [change_made_by(document[field]) for field in fields if field in document] == [None]
    if _BIGQUERY_JOB.search(request.path):
        job = document["configuration"]["query"]
        return "destinationTable" not in job and not change_made_by(job["query"])
    return bool(document) and all(map(_is_graphql_query, document if isinstance(document, list) else [document]))


def _is_graphql_query(operation: dict[str, Any]) -> bool:
    """Whether it defines queries and fragments, and nothing else."""
    if not operation.keys() <= _GRAPHQL_FIELDS:
        return False
    depth, at_start, ended = 0, True, False
    for token in filter(None, _GRAPHQL_TOKEN.findall(operation["query"])):
        if at_start and token not in ("query", "fragment", "{"):
            return False
        depth += (token in "{(") - (token in "})")
        at_start = ended = token == "}" and not depth
    return ended
