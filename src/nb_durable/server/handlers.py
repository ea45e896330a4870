"""The routes, behind the server's own authentication and authorizer."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from jupyter_core.utils import ensure_async
from jupyter_server.base.handlers import APIHandler
from jupyter_server.utils import url_path_join
from tornado import iostream, web

from nb_durable.errors import DurableError, Problem, Refusal, bad_input

if TYPE_CHECKING:
    from nb_durable.server.bodies import Resume
    from nb_durable.server.service import Service

T = TypeVar("T")

PREFIX = "/nb-durable/v1"
RESOURCE = "nb_durable"
LISTED = 100
_STATUS = {
    Problem.USAGE: 400,
    Problem.AMBIGUOUS_RUN: 400,
    Problem.NOT_ALLOWED: 403,
    Problem.NO_SUCH_RUN: 404,
    Problem.UNWRITABLE: 500,
}
_POLL, _SLOWEST_POLL, _HEARTBEAT = 0.2, 5.0, 15.0


@cache
def _threads() -> ThreadPoolExecutor:
    """A start or a stop waits for seconds, which must not use up the server's own few threads."""
    return ThreadPoolExecutor(32, "nb-durable")


class _Refused(web.HTTPError):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(_STATUS.get(refusal.problem, 409))
        self.refusal = refusal


class ApiRoute(APIHandler):
    """Guards every method, so that no route can forget to."""

    auth_resource = RESOURCE

    async def prepare(self) -> None:  # type: ignore[override]
        await super().prepare()
        if self.request.method == "OPTIONS" and "Access-Control-Request-Method" in self.request.headers:
            return  # a browser sends its preflight with no credentials, and learns nothing from it
        if not self.current_user:
            raise web.HTTPError(403)
        await self.require("execute" if self.request.method == "POST" else "read", RESOURCE)

    async def require(self, action: str, resource: str) -> None:
        if not await ensure_async(self.authorizer.is_authorized(self, self.current_user, action, resource)):
            message = f"you may not {action} `{resource}` on this server. Ask whoever runs it."
            raise _Refused(DurableError(Problem.NOT_ALLOWED, message))

    @property
    def service(self) -> Service:
        from nb_durable.server.service import Service  # not at the server's start, which it would slow

        assert self.serverapp
        return Service(Path(self.serverapp.root_dir), allow_hidden=self.contents_manager.allow_hidden)

    async def call(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(_threads(), work, *arguments)
        except Refusal as refusal:
            raise _Refused(refusal) from None

    async def permit(self, body: Resume) -> None:
        """Whoever may not start a kernel or save a file there may not do so here."""
        await self.require("execute", "kernels")
        if body.output:
            await self.require("write", "contents")

    def respond(self, document: object, status: int = 200) -> None:
        self.set_status(status)
        self.finish(json.dumps(document))

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        words = getattr(error, "log_message", None) or HTTPStatus(status_code).phrase
        if isinstance(error, _Refused):
            envelope = error.refusal.envelope()
        elif status_code == 403 and not getattr(self, "_jupyter_current_user", None):
            status_code = 401
            self.set_header("WWW-Authenticate", "Bearer")
            envelope = DurableError(Problem.NOT_ALLOWED, "log in, or send the server's token.").envelope()
        elif status_code < 500:
            envelope = DurableError(Problem.NOT_ALLOWED if status_code == 403 else Problem.USAGE, words).envelope()
        else:
            envelope = {"code": None, "title": words, "message": "The server's log has the cause."}
        if status_code == 405:
            self.set_header("Allow", ", ".join(m.upper() for m in ("get", "post") if m in vars(type(self))))
        self.respond(envelope, status_code)


class RunsRoute(ApiRoute):
    @web.authenticated
    async def get(self) -> None:
        limit = self.get_query_argument("limit", str(LISTED))
        if not (limit.isascii() and limit.isdigit() and len(limit) < 10 and int(limit)):
            raise _Refused(bad_input("limit", "limit must be a whole number from 1 to 999999999."))
        self.respond(await self.call(self.service.runs, int(limit)))

    @web.authenticated
    async def post(self) -> None:
        from nb_durable.server.bodies import Start

        await self.permit(body := await self.call(Start.parse, self.request.body))
        status, run = await self.call(self.service.start, body)
        self.set_header("Location", url_path_join(self.base_url, PREFIX, "runs", str(run["id"])))
        self.respond(run, status)


class RunRoute(ApiRoute):
    @web.authenticated
    async def get(self, run: str) -> None:
        self.respond(await self.call(self.service.show, run))


class PlanRoute(ApiRoute):
    @web.authenticated
    async def get(self, run: str) -> None:
        self.respond(await self.call(self.service.plan, run))


class ResumeRoute(ApiRoute):
    @web.authenticated
    async def post(self, run: str) -> None:
        from nb_durable.server.bodies import Resume

        await self.permit(body := await self.call(Resume.parse, self.request.body))
        self.respond(await self.call(self.service.resume, run, body), 202)


class StopRoute(ApiRoute):
    @web.authenticated
    async def post(self, run: str) -> None:
        self.respond(await self.call(self.service.stop, run))


class EventsRoute(ApiRoute):
    _track_activity = False
    _open = True

    def on_connection_close(self) -> None:
        self._open = False

    @web.authenticated
    async def get(self) -> None:
        from nb_durable.server.feed import Feed

        feed = await self.call(Feed, self.service.local_runs, self.request.headers.get("Last-Event-ID"))
        self.set_header("Content-Type", "text/event-stream")
        self.set_header("Cache-Control", "no-cache")
        self.set_header("X-Accel-Buffering", "no")
        # A reader that is cut off before any event must have a position too.
        text, sent = f"id: {feed.position}\n\n", 0.0
        while self._open:
            began = time.monotonic()
            for position, event in await self.call(feed.poll):
                text += f"id: {position}\nevent: {event['type']}\ndata: {json.dumps(event)}\n\n"
            took = time.monotonic() - began
            if text or began - sent > _HEARTBEAT:
                self.write(text or ":\n\n")
                text, sent = "", began
                try:
                    await self.flush()
                except iostream.StreamClosedError:
                    return
            await asyncio.sleep(min(max(_POLL, 10 * took), _SLOWEST_POLL))


class OpenApiRoute(ApiRoute):
    @web.authenticated
    async def get(self) -> None:
        from nb_durable.server.openapi import document

        self.respond(document(url_path_join(self.base_url, PREFIX), LISTED))


class UnknownRoute(ApiRoute):
    async def prepare(self) -> None:  # type: ignore[override]
        await super().prepare()
        raise web.HTTPError(404, "there is no such route. See openapi.json.")


def routes(server: Any) -> list[tuple[str, type[ApiRoute]]]:
    table: dict[str, type[ApiRoute]] = {
        "/runs": RunsRoute,
        "/runs/([^/]+)": RunRoute,
        "/runs/([^/]+)/plan": PlanRoute,
        "/runs/([^/]+)/resume": ResumeRoute,
        "/runs/([^/]+)/stop": StopRoute,
        "/events": EventsRoute,
        r"/openapi\.json": OpenApiRoute,
        "/.*": UnknownRoute,
    }
    return [(url_path_join(server.base_url, PREFIX) + pattern, route) for pattern, route in table.items()]
