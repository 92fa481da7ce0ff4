"""Effects that await a person. The decision is an event, signed with that person's own key."""

import msgspec
from starlette.responses import RedirectResponse, Response

from batonlog import Pending
from batonlog.encoding import new_id
from batonlog_events import events
from batonlog_events.protocol import AgentsQuery, AgentView, ApprovalsQuery, ApprovalView
from batonlog_service.web.console.rendering import HEADERS, url
from batonlog_service.web.console.visit import Problem, Visit

_DECIDED = {"approve": "approved", "deny": "denied"}
_GONE = "This request no longer awaits your decision."


class Request(ApprovalView):
    # Shown as sent: decoding could round a number.
    args: msgspec.Raw


async def pending(visit: Visit) -> list[Request]:
    return await visit.me.query(ApprovalsQuery(), list[Request])


async def _may_decide(visit: Visit, request: Request) -> bool:
    """Auditors see everyone's requests; others see only those that they may decide."""
    if visit.status is None:
        return True
    agents = await visit.me.query(AgentsQuery(), list[AgentView])
    mine = next(agent.roles for agent in agents if agent.name == visit.me.name)
    return not set(mine).isdisjoint(request.roles)


async def approvals(visit: Visit) -> Response:
    """The chosen request is named in the address, so none takes another's place under a click."""
    requests, digest = await pending(visit), visit.text("digest")
    chosen = next((request for request in requests if request.digest == digest), None)
    decided = visit.text("decided")
    return visit.render(
        "approvals",
        requests=requests,
        chosen=chosen,
        gone=digest and not chosen and _GONE,
        may_decide=chosen and await _may_decide(visit, chosen),
        decided=decided if decided in _DECIDED.values() else None,
    )


async def decide(visit: Visit) -> Response:
    verb, digest = visit.form.get("decision", ""), visit.form.get("digest")
    if verb not in _DECIDED:
        raise Problem(400, "No decision", "Choose approve or deny.")
    request = next((request for request in await pending(visit) if request.digest == digest), None)
    if request is None:
        raise Problem(409, "Nothing was decided", _GONE)
    which = {"id": new_id(), "handoff": request.handoff, "key": request.key, "digest": digest}
    event = (
        msgspec.convert(which, events.Approve)
        if verb == "approve"
        else msgspec.convert(which | {"reason": visit.form.get("reason") or None}, events.Deny)
    )
    try:
        await visit.me.apply(event)
    except Pending:
        text = "Your decision was sent and may still be applied. Look at the request again later."
        raise Problem(504, "No verdict yet", text) from None
    return RedirectResponse(url("/approvals", decided=_DECIDED[verb]), 303, HEADERS)
