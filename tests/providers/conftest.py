"""GitHub and Linear on loopback: their paging, ordering, limits and error replies."""

import json
import re
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import graphql
import pytest

LINEAR = graphql.build_schema("""
    input ById { eq: ID }  input IdFilter { id: ById }
    input ByKey { eqIgnoreCase: String }  input TeamFilter { key: ByKey }
    input IssueCreateInput { id: String, teamId: String!, title: String, description: String, priority: Int }
    input CommentCreateInput { id: String, issueId: String, body: String }
    type Node { id: ID!, identifier: String!, url: String! }  type Page { nodes: [Node!]! }
    type Payload { success: Boolean!, issue: Node, comment: Node }
    type Query {
        issues(filter: IdFilter, includeArchived: Boolean): Page!
        comments(filter: IdFilter, includeArchived: Boolean): Page!
        teams(filter: TeamFilter): Page!
    }
    type Mutation {
        issueCreate(input: IssueCreateInput!): Payload!
        commentCreate(input: CommentCreateInput!): Payload!
    }
""")


class Services(ThreadingHTTPServer):
    """A fault is a pattern of "METHOD url body", the reply to give, and whether the request takes effect anyway."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.issues, self.comments, self.linear, self.faults, self.requests = [], [], [], [], []
        self.skew = 0

    def fail(self, pattern, status, body=None, headers=None, *, acts=False, times=1):
        self.faults += [(pattern, (status, body or {"message": "Server Error"}, headers or {}), acts)] * times

    def add(self, entries, age=0, **fields):
        number = len(entries) + 1
        created = f"{datetime.fromtimestamp(time.time() + self.skew - age, UTC):%Y-%m-%dT%H:%M:%SZ}"
        base = {"id": 1000 + number, "html_url": f"{self.url}/{number}", "created_at": created, "body": None}
        issue = {"number": number, "state": "open", "labels": []} if entries is self.issues else {}
        entries.append(base | issue | fields)
        return entries[-1]

    def github(self, method, path, query, body):
        match method, path.split("/")[4:]:
            case _ if path == "/search/issues":  # the index lags
                return 200, {"total_count": 0, "incomplete_results": False, "items": []}, {}
            case _ if not path.startswith("/repos/me/repo"):
                return 404, {"message": "Not Found"}, {}
            case "GET", []:
                return 200, {"full_name": "me/repo"}, {}
            case "POST", ["issues" | "pulls"] if not body["title"]:
                return 422, {"message": "Validation Failed", "errors": [{"field": "title", "code": "missing"}]}, {}
            case "POST", ["issues" | "pulls"]:
                return 201, self.add(self.issues, body=body["body"], head=body.get("head")), {}
            case "POST", ["issues", _, "comments"]:
                return 201, self.add(self.comments, body=body["body"]), {}
            case "POST", ["issues", number, "labels"]:
                self.issues[int(number) - 1]["labels"] += [{"name": name} for name in body["labels"]]
                return 200, self.issues[int(number) - 1]["labels"], {}
            case "GET" | "PATCH", ["issues", number]:
                self.issues[int(number) - 1].update(body or {})
                return 200, self.issues[int(number) - 1], {}
            case "GET", ["issues", _, "comments"]:
                return self.page(path, query, [c for c in self.comments if c["created_at"] >= query.get("since", "")])
            case "GET", [kind]:
                entries = [issue for issue in self.issues if query.get("state", "open") in ("all", issue["state"])]
                entries = [issue for issue in entries if kind == "issues" or issue.get("head")]
                return self.page(path, query, entries[:: 1 if query.get("direction") == "asc" else -1])

    def page(self, path, query, entries):
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        link = {"Link": f'<{self.url}{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'}
        return 200, entries[(page - 1) * size : page * size], link if page * size < len(entries) else {}

    def graphql(self, body):
        def create(info, input):
            if any(node["id"] == input["id"] for node in self.linear):
                raise ValueError("already exists")
            self.linear.append(node := input | {"identifier": f"ENG-{len(self.linear) + 1}", "url": self.url})
            return {"success": True, "issue": node, "comment": node}

        def listing(info, filter, includeArchived=False):
            nodes = [node for node in self.linear if includeArchived or not node.get("archived")]
            return {"nodes": [node for node in nodes if node["id"] == filter["id"]["eq"]]}

        def teams(info, filter):
            return {"nodes": [{"id": "team"}] * (filter["key"]["eqIgnoreCase"].upper() == "ENG")}

        root = {"issueCreate": create, "commentCreate": create, "issues": listing, "comments": listing, "teams": teams}
        return 200, graphql.graphql_sync(LINEAR, body["query"], root, variable_values=body["variables"]).formatted, {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        server.requests.append(line := f"{self.command} {self.path} {text}")
        fault = next((fault for fault in server.faults if re.search(fault[0], line)), None)
        if not re.fullmatch(r"Bearer gh-\w+|lin_api_\w+", self.headers["Authorization"]):
            reply = 401, {"message": "Bad credentials"}, {}
        elif not fault or fault[2]:
            body, query = json.loads(text or "null"), dict(parse_qsl(url.query))
            reply = (
                server.graphql(body) if url.path == "/graphql" else server.github(self.command, url.path, query, body)
            )
        if fault:
            server.faults.remove(fault)
            reply = fault[1]
        status, data, headers = reply
        payload = data.encode() if isinstance(data, str) else json.dumps(data).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(payload)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(payload)

    do_POST = do_PATCH = do_GET

    def date_time_string(self, timestamp=None):
        return super().date_time_string(time.time() + self.server.skew)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def services(monkeypatch):
    with Services() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("GITHUB_API_URL", server.url)
        monkeypatch.setenv("LINEAR_API_URL", server.url + "/graphql")
        monkeypatch.setenv("GITHUB_TOKEN", "gh-first7f3a9c")
        monkeypatch.setenv("LINEAR_API_KEY", "lin_api_7f3a9c")
        monkeypatch.delenv("GH_TOKEN", raising=False)
        yield server
        server.shutdown()
