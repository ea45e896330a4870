"""Writes to GitHub, through its REST API. `repo` is "owner/name".

Lookups read listings, which show a write at once. They never ask the search index, which lags.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal, Unpack

import httpx

from nb_durable.errors import DurableError, Problem
from nb_durable.inside.writes import marker, write_started
from nb_durable.providers.service import Api, ApiOptions, Receipt, declared

# GitHub gives up on a request after ten seconds, so until then one that got no answer may still take effect.
IN_FLIGHT = 15.0
_CLOCK_SLACK = 600.0
_REPO = re.compile(r"[\w-]+/(?!\.\.?$)[\w.-]+", re.ASCII)


class _Repository(Api):
    name = "GitHub"
    token_variables = ("GITHUB_TOKEN", "GH_TOKEN")
    url_variable = "GITHUB_API_URL"
    default_url = "https://api.github.com"

    def __init__(self, repo: str, options: ApiOptions) -> None:
        if not _REPO.fullmatch(repo):
            raise DurableError(Problem.USAGE, f'a GitHub repository is written "owner/name", not {repo!r}.')
        super().__init__(options)
        self._root = f"{self.url}/repos/{repo}"

    def headers(self, token: str) -> dict[str, str]:
        return {
            "Authorization": f"Bearer {token}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
        }

    def pause(self, reply: httpx.Response, tries: int) -> float | None:
        if reply.status_code not in (403, 429):
            return None
        if "retry-after" in reply.headers:
            return float(reply.headers["retry-after"])
        if reply.headers.get("x-ratelimit-remaining") == "0":
            return float(reply.headers["x-ratelimit-reset"]) - _server_time(reply) + 1
        return 60.0 * 2 ** (tries - 1) if reply.status_code == 429 or "rate limit" in reply.text.lower() else None

    def call(self, method: str, path: str, **fields: Any) -> Any:
        return self._data(self.request(method, self._root + path, reads=method == "GET", json=fields or None))

    def find(self, key: str, path: str) -> Receipt | None:
        """The entry of a listing that carries the key, or None if there certainly is none."""
        line = marker(key).strip()
        # Twice: for a request still in flight, and as an entry deleted meanwhile shifts another past a page's edge.
        for wait in (0, write_started() + IN_FLIGHT - time.time()):
            time.sleep(min(max(wait, 0), IN_FLIGHT))
            for entry in self._since_intent(path):
                if line in (entry["body"] or "").splitlines():
                    return _receipt(entry)
        return None

    def _since_intent(self, path: str) -> Iterator[Any]:
        here = write_started() - _CLOCK_SLACK
        since = min(here, here + _server_time(self.request("GET", self._root, reads=True)) - time.time())
        # Comments come oldest first and can be filtered by time. Pull requests cannot, but can come newest first.
        newest_first = not path.endswith("/comments")
        order = {"state": "all", "sort": "created", "direction": "desc"}
        query = order if newest_first else {"since": f"{datetime.fromtimestamp(since, UTC):%Y-%m-%dT%H:%M:%SZ}"}
        url = str(httpx.URL(self._root + path, params={"per_page": 100, **query}))
        while url:
            if not url.startswith(self.url + "/"):
                raise self.error(f"gave a next page outside {self.url}")
            reply = self.request("GET", url, reads=True)
            if not isinstance(page := self._data(reply), list):
                raise self.error("answered with something other than a listing")
            yield from page
            if newest_first and page and datetime.fromisoformat(page[-1]["created_at"]).timestamp() < since:
                return
            url = reply.links.get("next", {}).get("url", "")

    def _data(self, reply: httpx.Response) -> Any:
        data = self.json(reply)
        if reply.is_success:
            return data
        details = [str(detail) for detail in data.get("errors", ())]
        raise self.error(f"answered {reply.status_code}: {'; '.join([data.get('message', 'no reason'), *details])}")


def _server_time(reply: httpx.Response) -> float:
    return parsedate_to_datetime(reply.headers["date"]).timestamp() if "date" in reply.headers else time.time()


def _receipt(entry: Any) -> Receipt:
    return {"id": entry["id"], "url": entry["html_url"]} | ({"number": entry["number"]} if "number" in entry else {})


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _find_issue(key: str, repo: str, options: ApiOptions, **_: object) -> Receipt | None:
    return _Repository(repo, options).find(key, "/issues")


@declared(_find_issue)
def open_issue(
    repo: str,
    title: str,
    body: str = "",
    *,
    labels: str | Sequence[str] = (),
    assignees: str | Sequence[str] = (),
    **options: Unpack[ApiOptions],
) -> Receipt:
    """Open an issue. The receipt has its `number`, `id` and `url`."""
    fields = {"title": title, "body": body + marker(), "labels": _names(labels), "assignees": _names(assignees)}
    return _receipt(_Repository(repo, options).call("POST", "/issues", **fields))


def _find_comment(key: str, repo: str, number: int, options: ApiOptions, **_: object) -> Receipt | None:
    return _Repository(repo, options).find(key, f"/issues/{int(number)}/comments")


@declared(_find_comment)
def comment(repo: str, number: int, body: str, **options: Unpack[ApiOptions]) -> Receipt:
    """Comment on an issue or a pull request. The receipt has the comment's `id` and `url`."""
    return _receipt(_Repository(repo, options).call("POST", f"/issues/{int(number)}/comments", body=body + marker()))


def _find_pull_request(key: str, repo: str, options: ApiOptions, **_: object) -> Receipt | None:
    return _Repository(repo, options).find(key, "/pulls")


@declared(_find_pull_request)
def open_pull_request(
    repo: str, title: str, body: str = "", *, head: str, base: str, draft: bool = False, **options: Unpack[ApiOptions]
) -> Receipt:
    """Ask to merge the branch `head` into `base`. The receipt has the `number`, `id` and `url`."""
    fields = {"title": title, "body": body + marker(), "head": head, "base": base, "draft": draft}
    return _receipt(_Repository(repo, options).call("POST", "/pulls", **fields))


def _find_labels(key: str, repo: str, number: int, labels: str | Sequence[str], options: ApiOptions) -> Receipt | None:
    issue = _Repository(repo, options).call("GET", f"/issues/{int(number)}")
    present = {label["name"].casefold() for label in issue["labels"]}
    found = present.issuperset(map(str.casefold, _names(labels)))
    return {"number": int(number), "labels": _names(labels)} if found else None


@declared(_find_labels)
def add_labels(repo: str, number: int, labels: str | Sequence[str], **options: Unpack[ApiOptions]) -> Receipt:
    """Add labels to an issue or a pull request, keeping those that it has."""
    _Repository(repo, options).call("POST", f"/issues/{int(number)}/labels", labels=_names(labels))
    return {"number": int(number), "labels": _names(labels)}


def _find_state(
    key: str, repo: str, number: int, state: str, reason: str | None, options: ApiOptions
) -> Receipt | None:
    issue = _Repository(repo, options).call("GET", f"/issues/{int(number)}")
    found = issue["state"] == state and reason in (None, issue.get("state_reason"))
    return {"number": int(number), "state": state} if found else None


@declared(_find_state)
def set_state(
    repo: str,
    number: int,
    state: Literal["open", "closed"],
    *,
    reason: str | None = None,
    **options: Unpack[ApiOptions],
) -> Receipt:
    """Close or reopen an issue or a pull request. `reason` is GitHub's `state_reason`, such as "not_planned"."""
    fields = {"state": state} | ({"state_reason": reason} if reason else {})
    _Repository(repo, options).call("PATCH", f"/issues/{int(number)}", **fields)
    return {"number": int(number), "state": state}
