"""The pages of handoffs and cases."""

import asyncio
from typing import get_args

from starlette.responses import Response

from batonlog_events.facts import Phase
from batonlog_events.verdict import shown
from batonlog_service.web.console.timeline import timeline
from batonlog_service.web.console.visit import Problem, Visit

STATES = ("open", *get_args(Phase), "escalated", "overdue")
_CASE_HANDOFFS, _CASE_STEPS = 60, 600


async def handoffs(visit: Visit) -> Response:
    text, state, agent = (visit.text(name).strip() for name in ("q", "state", "agent"))
    rows, older = await visit.newest("handoffs", text=text, state=state, agent=agent)
    filters = {"q": text, "state": state, "agent": agent}
    return visit.render("handoffs", rows=rows, older=older, states=STATES, filters=filters)


async def handoff(visit: Visit) -> Response:
    view = await visit.me.show(visit.text("id"))
    [standing] = await visit.rows("handoff", handoff=view.id)
    first = standing["offer_seq"]
    (events, older), effects = await asyncio.gather(
        visit.newest("events", first=first, handoff=view.id, author="", outcome=""),
        visit.rows("handoff_effects", handoff=view.id, first=first),
    )
    return visit.render(
        "handoff",
        view=view,
        standing=standing,
        events=events,
        older=older,
        effects=effects,
        claims={claim.id: claim for claim in view.brief.claims},
        contested={id for found in view.brief.contradictions for id in found.claims},
        changed={source.uri for source in view.brief.sources if source.status == "changed"},
    )


async def cases(visit: Visit) -> Response:
    rows, older = await visit.newest("cases")
    return visit.render("cases", rows=rows, older=older)


async def case(visit: Visit) -> Response:
    case_id, start = visit.text("id"), visit.seq("start") or 0
    rows = await visit.rows("case", case=case_id, start=start, limit=_CASE_HANDOFFS + 1)
    if not rows:
        raise Problem(404, "Not found", f"there is no case {shown(case_id)}")
    later = rows.pop()["seq"] if len(rows) > _CASE_HANDOFFS else None
    among = {"handoffs": [row["id"] for row in rows], "first": rows[0]["seq"]}
    moves, marks = await asyncio.gather(
        visit.rows("case_moves", **among, limit=_CASE_STEPS + 1),
        visit.rows("case_marks", **among, limit=_CASE_STEPS),
    )
    cut = len(moves) > _CASE_STEPS or len(marks) == _CASE_STEPS
    return visit.render(
        "case",
        id=case_id,
        rows=rows,
        later=later,
        cut=cut and _CASE_STEPS,
        timeline=timeline(moves[:_CASE_STEPS], marks),
    )
