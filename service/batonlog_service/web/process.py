"""The web server."""

import os
import socket
from collections.abc import Callable, Sequence

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from batonlog_service.doors.http.app import api_route
from batonlog_service.endpoints import LOOPBACK_HOSTS
from batonlog_service.web import operations
from batonlog_service.web.console import app as console
from batonlog_service.workspace import Workspace


def web_app(workspace: Workspace, hosts: Sequence[str] = ()) -> Starlette:
    """Answers under loopback's names, `hosts`, and those in `BATONLOG_HTTP_HOSTS`.

    Any other name may be a stranger's, pointed at this machine to get past a browser's checks.
    """
    configured = os.environ.get("BATONLOG_HTTP_HOSTS", "").replace(",", " ").split()
    allowed = [host.lower() for host in (*LOOPBACK_HOSTS, *hosts, *configured)]
    return Starlette(
        routes=[*operations.routes(workspace), api_route(workspace), *console.routes(workspace)],
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=allowed, www_redirect=False)],
    )


async def run_web(
    workspace: Workspace,
    listening: socket.socket,
    on_ready: Callable[[], None],
    hosts: Sequence[str] = (),
) -> None:
    app = web_app(workspace, hosts)
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)
    on_ready()
    await uvicorn.Server(config).serve([listening])
