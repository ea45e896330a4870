"""Writes to Linear, through its GraphQL API.

Linear lets a client choose the id of what it creates, so the id is made from the write's key. A lookup then lists
that one id, whatever its age, and the server itself refuses a second copy.
"""

from __future__ import annotations

import hashlib
import re
import time
import uuid
from typing import Any, Unpack

import httpx

from nb_durable.inside.writes import marker, write_key
from nb_durable.providers.service import Api, ApiOptions, Receipt, declared

_FIELDS = {"issue": "id identifier url", "comment": "id url"}
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_TEAM = "query ($key: String!) { teams(filter: {key: {eqIgnoreCase: $key}}) { nodes { id } } }"
_BUDGETS = ("requests", "endpoint-requests", "complexity")


class _Linear(Api):
    name = "Linear"
    token_variables = ("LINEAR_API_KEY",)
    url_variable = "LINEAR_API_URL"
    default_url = "https://api.linear.app/graphql"

    def headers(self, token: str) -> dict[str, str]:
        bare = token.startswith(("lin_api_", "Bearer "))  # a personal key takes no scheme; an OAuth token does
        return {"Authorization": token if bare else f"Bearer {token}"}

    def pause(self, reply: httpx.Response, tries: int) -> float | None:
        if reply.status_code != 429 and not (reply.is_client_error and "ratelimited" in reply.text.lower()):
            return None
        if "retry-after" in reply.headers:
            return float(reply.headers["retry-after"])
        resets = [
            float(reply.headers[f"x-ratelimit-{budget}-reset"]) / 1000 - time.time()
            for budget in _BUDGETS
            if reply.headers.get(f"x-ratelimit-{budget}-remaining") == "0"
        ]
        return max(resets, default=15.0 * 2 ** (tries - 1))

    def graphql(self, query: str, **variables: Any) -> Any:
        content = {"query": query, "variables": variables}
        reply = self.request("POST", self.url, reads=query.startswith("query"), json=content)
        answer = self.json(reply)
        # Errors may come with status 200 and part of the data.
        if answer.get("errors") or not reply.is_success:
            reasons = [
                error.get("extensions", {}).get("userPresentableMessage") or error["message"]
                for error in answer.get("errors", ())
            ]
            raise self.error(f"answered {reply.status_code}: {'; '.join(reasons) or 'no reason'}")
        return answer["data"]

    def create(self, kind: str, **fields: Any) -> Receipt:
        mutation = f"{kind}Create(input: $input) {{ success {kind} {{ {_FIELDS[kind]} }} }}"
        query = f"mutation ($input: {kind.title()}CreateInput!) {{ {mutation} }}"
        result = self.graphql(query, input={**fields, "id": _id(write_key())})[f"{kind}Create"]
        if not result["success"]:
            raise self.error(f"did not create the {kind}")
        return dict(result[kind])

    def find(self, kind: str, key: str) -> Receipt | None:
        listing = f"{kind}s(filter: {{id: {{eq: $id}}}}, includeArchived: true) {{ nodes {{ {_FIELDS[kind]} }} }}"
        nodes = self.graphql(f"query ($id: ID!) {{ {listing} }}", id=_id(key))[f"{kind}s"]["nodes"]
        return dict(nodes[0]) if nodes else None

    def team_id(self, team: str) -> str:
        if _UUID.fullmatch(team):
            return team
        if not (teams := self.graphql(_TEAM, key=team)["teams"]["nodes"]):
            raise self.error(f'has no team with the key {team!r}. Give the letters before an issue\'s number, as "ENG"')
        return str(teams[0]["id"])


def _id(key: str) -> str:
    return str(uuid.UUID(bytes=hashlib.sha256(key.encode()).digest()[:16], version=4))


def _find_issue(key: str, options: ApiOptions, **_: object) -> Receipt | None:
    return _Linear(options).find("issue", key)


@declared(_find_issue)
def open_issue(
    team: str, title: str, body: str = "", *, fields: dict[str, Any] | None = None, **options: Unpack[ApiOptions]
) -> Receipt:
    """Open an issue in a team, given by its key ("ENG") or id. The receipt has its `identifier`, `id` and `url`.

    `fields` has any more of Linear's IssueCreateInput, such as `priority` or `labelIds`.
    """
    linear = _Linear(options)
    return linear.create("issue", **fields or {}, teamId=linear.team_id(team), title=title, description=body + marker())


def _find_comment(key: str, options: ApiOptions, **_: object) -> Receipt | None:
    return _Linear(options).find("comment", key)


@declared(_find_comment)
def comment(issue: str, body: str, **options: Unpack[ApiOptions]) -> Receipt:
    """Comment on an issue, given by its identifier ("ENG-123") or id. The receipt has the comment's `id` and `url`."""
    return _Linear(options).create("comment", issueId=issue, body=body + marker())
