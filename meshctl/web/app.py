"""The routes, all under `/TOKEN/`."""

from importlib.resources import files
from pathlib import PurePath
from typing import Any

import msgspec
import trio
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import Receive, Scope, Send

from meshctl.client import AsyncClient, BadInput, Client, MeshError, StoreUnreachable
from meshctl.model.names import check_name
from meshctl.web import changes, logs
from meshctl.web.board import Board
from meshctl.web.views.frame import Query, View
from meshctl.web.views.page import page_view
from meshctl.web.views.programs import scores_view
from meshctl.wording.text import inert

MOST_LOG_VIEWERS = 16
_MOST_BODY_BYTES = 1 << 14
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Site:
    def __init__(self, board: Board, client: AsyncClient, blocking: Client, *, allow_changes: bool) -> None:
        self._board, self._client, self._blocking, self._allow_changes = board, client, blocking, allow_changes
        self._explaining, self._log_viewers = trio.CapacityLimiter(1), trio.CapacityLimiter(MOST_LOG_VIEWERS)
        # Read now, so that an upgrade cannot give this server another version's page.
        self._files = {each.name: each.read_bytes() for each in (files(__package__) / "static").iterdir()}

    def app(self, token: str) -> Starlette:
        routes = [
            Route("/api/page", self._page),
            Route("/api/explain", self._explain),
            Route("/api/logs", self._logs),
            Route("/api/change", self._change, methods=["POST"]),
            Route("/", self._file),
            Route("/{name}", self._file),
        ]
        handlers = dict.fromkeys((MeshError, ClientDisconnect), _failure)
        return Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=handlers)

    async def _file(self, request: Request) -> Response:
        if (name := request.path_params.get("name", "index.html")) not in self._files:
            return PlainTextResponse("Not Found", 404)
        return Response(self._files[name], media_type=_TYPES.get(PurePath(name).suffix))

    async def _page(self, request: Request) -> Response:
        try:
            query = msgspec.convert(dict(request.query_params), Query, strict=False)
        except msgspec.ValidationError as error:
            raise BadInput(f"the query is wrong: {error}") from None
        frame = await self._board.frame_after(query.after)
        return _json(page_view(frame, query) | {"allow_changes": self._allow_changes})

    async def _explain(self, request: Request) -> Response:
        """In a thread, as it takes seconds in a large mesh, and the other viewers must not wait."""
        scores = await trio.to_thread.run_sync(
            self._blocking.explain, _program(request), limiter=self._explaining, abandon_on_cancel=True
        )
        return _json(scores_view(scores))

    async def _logs(self, request: Request) -> Response:
        return _LogStream(self._client, _program(request), self._log_viewers)

    async def _change(self, request: Request) -> Response:
        if not self._allow_changes:
            return _json({"error": "this server only reads; start it with `meshctl web --allow-changes`"}, 403)
        body = b""
        async for part in request.stream():
            if len(body := body + part) > _MOST_BODY_BYTES:
                raise BadInput(f"a change takes at most {_MOST_BODY_BYTES} bytes")
        return _json({"said": await changes.make(self._client, changes.read_change(body))})


class _LogStream(Response):
    """A JSON object a line. Starlette's own streams are generators, in which no nursery may be open."""

    def __init__(self, client: AsyncClient, program: str, viewers: trio.CapacityLimiter) -> None:
        self._client, self._program, self._viewers = client, program, viewers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_line(line: View) -> None:
            await send({"type": "http.response.body", "body": msgspec.json.encode(line) + b"\n", "more_body": True})

        async def until_gone(whole: trio.CancelScope) -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            whole.cancel()

        if not self._viewers.available_tokens:
            raise MeshError(f"{MOST_LOG_VIEWERS} viewers follow logs already")
        async with self._viewers, trio.open_nursery() as nursery:
            nursery.start_soon(until_gone, nursery.cancel_scope)
            await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/plain")]})
            await logs.relay(self._client, self._program, send_line)
            await send({"type": "http.response.body"})
            nursery.cancel_scope.cancel()


def _program(request: Request) -> str:
    return check_name("program", request.query_params.get("program", ""))


async def _failure(_: Request, error: Exception) -> Response:
    status = 400 if isinstance(error, BadInput) else 503 if isinstance(error, StoreUnreachable) else 409
    return _json({"error": str(error)}, status)


def _json(view: View, status: int = 200) -> Response:
    return Response(msgspec.json.encode(_harmless(view)), status, media_type="application/json")


def _harmless(value: Any) -> Any:
    """The page puts strings only into text nodes, where marks that reorder text would still act."""
    if isinstance(value, dict):
        return {key: _harmless(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_harmless, value))
    return inert(value) if isinstance(value, str) else value
