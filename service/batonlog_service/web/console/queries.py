"""The SQL page."""

import time
from contextlib import aclosing
from typing import Any

import msgspec
from starlette.responses import Response

from batonlog import Refused, Revoked
from batonlog_projections.catalog import questions, table_guides
from batonlog_service.projector.requests import Sql
from batonlog_service.web.console.visit import Visit

ROWS_SHOWN = 500
_EXAMPLE = "SELECT state, count(*) AS n\nFROM handoffs\nGROUP BY state\nORDER BY n DESC"
_PARAMETER = "$"
# As a float, a number could be rounded, or out of range.
_decode_rows = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


def _page(visit: Visit, status_code: int = 200, **context: Any) -> Response:
    blank = {"result": None, "error": None, "questions": questions(), "tables": table_guides()}
    return visit.render("sql", status_code, **blank | context)


async def editor(visit: Visit) -> Response:
    """It only fills the form in: a link from elsewhere must not run anything."""
    if question := questions().get(visit.text("question")):
        return _page(visit, sql=question.sql, params=question.params)
    return _page(visit, sql=visit.text("sql") or _EXAMPLE, params={})


async def run(visit: Visit) -> Response:
    sql = visit.form.get("sql", "")
    params = {
        name.removeprefix(_PARAMETER): value
        for name, value in visit.form.items()
        if name.startswith(_PARAMETER) and name in sql
    }
    started = time.perf_counter()
    try:
        async with aclosing(visit.auditor.pages(Sql(sql, params, "json"))) as pages:
            page = await anext(pages)
    except Revoked:
        raise
    except Refused as refused:
        return _page(visit, 400, sql=sql, params=params, error=refused.verdict.message)
    seconds = time.perf_counter() - started
    rows = _decode_rows(page.rows)
    result = {
        "columns": page.columns,
        "rows": rows[:ROWS_SHOWN],
        "whole": page.last and len(rows) <= ROWS_SHOWN,
        "seconds": seconds,
    }
    return _page(visit, sql=sql, params=params, result=result)
