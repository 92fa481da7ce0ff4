"""The pages of events, conflicts and effects."""

from starlette.responses import Response

from batonlog_service.web.console.comparison import side_by_side
from batonlog_service.web.console.visit import Problem, Row, Visit


async def _one(visit: Visit, name: str) -> Row:
    seq = visit.seq("seq")
    if not (rows := await visit.rows(name, seq=seq or 0)):
        raise Problem(404, "Not found", f"the ledger has no {name} at {seq or 0}")
    return rows[0]


async def events(visit: Visit) -> Response:
    filters = {name: visit.text(name) for name in ("author", "outcome", "handoff")}
    rows, older = await visit.newest("events", first=0, **filters)
    return visit.render("events", rows=rows, older=older, filters=filters)


async def event(visit: Visit) -> Response:
    return visit.render("event", event=await _one(visit, "event"))


async def conflicts(visit: Visit) -> Response:
    rows, older = await visit.newest("conflicts")
    return visit.render("conflicts", rows=rows, older=older)


async def conflict(visit: Visit) -> Response:
    found = await _one(visit, "conflict")
    [refused] = await visit.rows("event", seq=found["seq"])
    [original] = await visit.rows("event", seq=found["original_seq"])
    lines = side_by_side(original["body"] or "", refused["body"] or "", found["differs"])
    return visit.render("conflict", conflict=found, original=original, refused=refused, lines=lines)


async def effects(visit: Visit) -> Response:
    rows, older = await visit.newest("effects", status=(status := visit.text("status")))
    return visit.render("effects", rows=rows, older=older, status=status)
