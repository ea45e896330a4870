"""The OpenAPI document. Its schemas come from the types that the routes really read and write."""

from __future__ import annotations

from typing import Any

from pydantic import TypeAdapter

from nb_durable import __version__
from nb_durable.batch.commands.documents import Error, ListedRun, PlanDocument, RunDocument
from nb_durable.server.bodies import Resume, Start
from nb_durable.server.feed import POSITION

Json = dict[str, Any]

_ERRORS = {
    "400": "Bad input (NBD-0001), or an ambiguous run prefix (NBD-0003)",
    "401": "Not authenticated",
    "403": "Not authorized, or not under the server's root (NBD-0028)",
    "404": "No such run (NBD-0002)",
    "409": "Refused: the run or its journal is not in a state that allows it",
    "500": "The journal cannot be written (NBD-0026), or a fault of the server's",
}
_ID = {
    "name": "id",
    "in": "path",
    "required": True,
    "description": "A run's id, or any unique start of it",
    "schema": {"type": "string", "minLength": 1},
}


def document(base: str, listed: int) -> Json:
    types = (Error, ListedRun, PlanDocument, RunDocument, Resume, Start)
    adapters: list[Any] = [(kind, "validation", TypeAdapter(kind)) for kind in types]
    schemas = TypeAdapter.json_schemas(adapters, ref_template="#/components/schemas/{model}")[1]["$defs"]
    run = _json(_ref(RunDocument))
    pending = {"description": "The run, which reads `pending`", **run}
    limit = {"type": "integer", "minimum": 1, "maximum": 999_999_999, "default": listed}
    position = {"name": "Last-Event-ID", "in": "header", "schema": {"type": "string", "pattern": POSITION}}
    stream = {
        "description": "`run`, `step` and `progress` events, with JSON data",
        "content": {"text/event-stream": {}},
    }
    paths = {
        "/runs": {
            "get": _operation(
                "listRuns",
                "List the runs under the server's root, newest first",
                {"200": {"description": "The runs", **_json({"type": "array", "items": _ref(ListedRun)})}},
                parameters=[{"name": "limit", "in": "query", "schema": limit}],
            ),
            "post": _operation(
                "startRun",
                "Execute a notebook, or go on with its unfinished run",
                {"200": {"description": "The key has completed, so nothing executes", **run}, "202": pending},
                requestBody={"required": True, **_json(_ref(Start))},
            ),
        },
        "/runs/{id}": {
            "get": _operation("getRun", "Get a run", {"200": {"description": "The run", **run}}, parameters=[_ID])
        },
        "/runs/{id}/plan": {
            "get": _operation(
                "getPlan",
                "Say what a resume would do with each step",
                {"200": {"description": "The plan", **_json(_ref(PlanDocument))}},
                parameters=[_ID],
            )
        },
        "/runs/{id}/resume": {
            "post": _operation(
                "resumeRun",
                "Go on with a failed or stopped run, from its stored source",
                {"202": pending},
                parameters=[_ID],
                requestBody=_json(_ref(Resume)),
            )
        },
        "/runs/{id}/stop": {
            "post": _operation(
                "stopRun",
                "Interrupt a run, and wait until it can be resumed",
                {"200": {"description": "The run, which has stopped", **run}},
                parameters=[_ID],
            )
        },
        "/events": {"get": _operation("followEvents", "Follow all runs", {"200": stream}, parameters=[position])},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "nb_durable", "version": __version__},
        "servers": [{"url": base}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _ref(kind: type) -> Json:
    return {"$ref": f"#/components/schemas/{kind.__name__}"}


def _json(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def _operation(name: str, summary: str, responses: Json, **more: Any) -> Json:
    errors = {status: {"description": words, **_json(_ref(Error))} for status, words in _ERRORS.items()}
    return {"operationId": name, "summary": summary, **more, "responses": responses | errors}
