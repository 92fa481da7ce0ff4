"""The web server."""

import socket
from collections.abc import Callable

import uvicorn
from starlette.applications import Starlette

from batonlog_service.web import api, operations
from batonlog_service.workspace import Workspace


def web_app(workspace: Workspace) -> Starlette:
    return Starlette(routes=[*operations.routes(workspace), *api.routes(workspace)])


async def run_web(
    workspace: Workspace, listening: socket.socket, on_ready: Callable[[], None]
) -> None:
    config = uvicorn.Config(web_app(workspace), log_level="warning", timeout_graceful_shutdown=1)
    on_ready()
    await uvicorn.Server(config).serve([listening])
