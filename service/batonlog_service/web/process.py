"""The web server."""

import socket
from collections.abc import Callable

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from batonlog_service.workspace import Workspace


async def _alive(request: Request) -> Response:
    return PlainTextResponse("ok\n")


def web_app(workspace: Workspace) -> Starlette:
    return Starlette(routes=[Route("/healthz", _alive)])


async def run_web(
    workspace: Workspace, listening: socket.socket, on_ready: Callable[[], None]
) -> None:
    config = uvicorn.Config(web_app(workspace), log_level="warning", timeout_graceful_shutdown=1)
    on_ready()
    await uvicorn.Server(config).serve([listening])
