"""The HTTP API's place in the web server."""

from starlette.routing import BaseRoute

from batonlog_service.doors.http.app import api_route
from batonlog_service.workspace import Workspace


def routes(workspace: Workspace) -> list[BaseRoute]:
    return [api_route(workspace)]
