"""The web server."""

import os
import socket
from collections.abc import Callable

from starlette.applications import Starlette

from batonlog_service.doors.http.app import api_route
from batonlog_service.doors.serving import HttpServer, only_under
from batonlog_service.web import operations
from batonlog_service.web.console import app as console
from batonlog_service.workspace import Workspace


def web_app(workspace: Workspace) -> Starlette:
    hosts = os.environ.get("BATONLOG_HTTP_HOSTS", "").replace(",", " ").split()
    return Starlette(
        routes=[*operations.routes(workspace), api_route(workspace), *console.routes(workspace)],
        middleware=[only_under(hosts)],
    )


async def run_web(
    workspace: Workspace, listening: socket.socket, on_ready: Callable[[], None]
) -> None:
    server = HttpServer(web_app(workspace))
    on_ready()
    await server.serve([listening])
