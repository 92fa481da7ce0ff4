from starlette.routing import BaseRoute

from batonlog_service.workspace import Workspace


def routes(workspace: Workspace) -> list[BaseRoute]:
    return []
