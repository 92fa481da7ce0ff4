"""The console's routes."""

from pathlib import Path

from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from batonlog_events.values import digest_of
from batonlog_service.web.console import approvals, handoffs, ledger, overview, queries, why
from batonlog_service.web.console.gate import Gate
from batonlog_service.web.console.rendering import HEADERS
from batonlog_service.web.console.visit import Visit
from batonlog_service.workspace import Workspace

_AUDITORS_PAGES = {
    "/": overview.overview,
    "/handoffs": handoffs.handoffs,
    "/handoff": handoffs.handoff,
    "/cases": handoffs.cases,
    "/case": handoffs.case,
    "/conflicts": ledger.conflicts,
    "/conflict": ledger.conflict,
    "/effects": ledger.effects,
    "/events": ledger.events,
    "/event": ledger.event,
    "/why": why.why,
    "/sql": queries.editor,
}


async def _pulse(visit: Visit) -> Response:
    """A text that changes whenever this person's pages may have."""
    if visit.status is not None:
        return PlainTextResponse(str(visit.status.seq), headers=HEADERS)
    digests = [request.digest for request in await approvals.pending(visit)]
    return PlainTextResponse(digest_of(digests), headers=HEADERS)


def routes(workspace: Workspace) -> list[BaseRoute]:
    gate = Gate(workspace)
    return [
        *(Route(path, gate.guard(page)) for path, page in _AUDITORS_PAGES.items()),
        Route("/sql", gate.guard(queries.run), methods=["POST"]),
        Route("/approvals", gate.guard(approvals.approvals, auditors_only=False)),
        Route("/approvals", gate.guard(approvals.decide, auditors_only=False), methods=["POST"]),
        Route("/pulse", gate.guard(_pulse, auditors_only=False)),
        Route("/login", gate.login),
        Route("/logout", gate.guard(gate.logout, auditors_only=False), methods=["POST"]),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
