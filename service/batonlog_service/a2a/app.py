"""The HTTP server: who is calling, and what they may send."""

import signal
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes import create_agent_card_routes
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.types import AgentCard
from a2a.utils import errors
from google.protobuf import json_format
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from batonlog import Agent, BatonlogError, Refused
from batonlog_events.limits import EVENT_BYTES_MAX
from batonlog_service.a2a.card import agent_card
from batonlog_service.a2a.handler import HandoffHandler
from batonlog_service.a2a.requests import a2a_error
from batonlog_service.doors.gateway import Gateway
from batonlog_service.doors.serving import HttpServer, only_under, while_connected
from batonlog_service.doors.tokens import BadToken
from batonlog_service.workspace import Workspace

# A bridge sends its brief twice, as text and as fields, and JSON escapes can double both.
_BODY_BYTES_MAX = 4 * EVENT_BYTES_MAX
_JSON_TYPES = ("application/json", "application/a2a+json")
_CLIENT_GONE = 499


class _Surrogates:
    """Stands in for the pattern with which protobuf checks each string that it parses.

    That pattern takes longer over a large brief than all else that we do with it. Python's JSON
    decoder joins pairs, so any surrogate is unpaired; and encoding finds one at once.
    """

    @staticmethod
    def search(text: str) -> bool:
        try:
            str.encode(text)
        except UnicodeEncodeError:
            return True
        return False


def _refusal(status: int, error: errors.A2AError) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return JSONResponse(build_error_response(None, error), status, headers)


class _Endpoint:
    def __init__(self, gateway: Gateway, handler: HandoffHandler, anonymous: str | None) -> None:
        self._gateway, self._anonymous = gateway, anonymous
        self._dispatcher = JsonRpcDispatcher(handler)

    async def _caller(self, request: Request) -> Agent:
        authorization = request.headers.get("authorization")
        if authorization is None and self._anonymous is not None:
            return await self._gateway.agent(self._anonymous)
        return await self._gateway.authenticate(authorization)

    async def serve(self, request: Request) -> Response:
        try:
            request.scope["auth"] = await self._caller(request)
        except Refused as refused:
            return _refusal(401 if isinstance(refused, BadToken) else 403, a2a_error(refused))
        except BatonlogError as error:
            return _refusal(503, a2a_error(error))
        # Any web page can make a browser send the other types, unasked.
        if request.headers.get("content-type", "").split(";")[0].strip().lower() not in _JSON_TYPES:
            return _refusal(415, errors.ContentTypeNotSupportedError("send application/json"))
        try:
            await request.body()
            # A blocking call may wait for hours. When its caller leaves, only the waiting stops.
            return await while_connected(request, self._dispatcher.handle_requests(request))
        except ClientDisconnect:
            return Response(status_code=_CLIENT_GONE)


def a2a_app(
    workspace: Workspace,
    recipient: str,
    url: str,
    *,
    card: AgentCard | None = None,
    anonymous: str | None = None,
    hosts: Sequence[str] = (),
) -> Starlette:
    """Serves `recipient` under the public `url`. Callers without a token act as `anonymous`."""
    gateway = Gateway(workspace, via="a2a")
    card = agent_card(recipient, url, anonymous is None, card)
    endpoint = _Endpoint(gateway, HandoffHandler(gateway, recipient, card), anonymous)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        await gateway.close()

    return Starlette(
        routes=[
            *create_agent_card_routes(card, cache_control="max-age=300"),
            Route("/", endpoint.serve, methods=["POST"], max_body_size=_BODY_BYTES_MAX),
        ],
        middleware=[only_under(hosts)],
        lifespan=lifespan,
    )


async def serve_app(app: Starlette, listening: socket.socket, on_ready: Callable[[], None]) -> None:
    server = HttpServer(app)
    vars(json_format)["_UNPAIRED_SURROGATE_PATTERN"] = _Surrogates
    # Once it has stopped, uvicorn raises the signal again, which would end us with an error.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, server.handle_exit)
    on_ready()
    await server.serve([listening])
