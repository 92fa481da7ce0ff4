"""The first page: what needs attention, and how work flows."""

import asyncio
import time

from starlette.responses import Response

from batonlog_service.web.console.charts import PERIODS, activity, period_since
from batonlog_service.web.console.visit import Visit

_ITEMS_OF_A_KIND = 3


async def overview(visit: Visit) -> Response:
    now = max(visit.ledger.time, int(time.time() * 1000))
    if (chosen := visit.text("period")) not in PERIODS:
        [first] = await visit.rows("first_event")
        chosen = period_since(first["time"], now)
    period = PERIODS[chosen]
    start = period.start(now)
    attention, buckets, standing = await asyncio.gather(
        visit.rows("attention", each=_ITEMS_OF_A_KIND),
        visit.rows("activity", start=start, bucket=period.bucket_ms),
        visit.rows("standing"),
    )
    return visit.render(
        "overview",
        attention=attention,
        totals={item["kind"]: item["total"] for item in attention},
        periods=PERIODS,
        period=chosen,
        activity=activity(buckets, period, start),
        states=[row for row in standing if row["kind"] == "state"],
        agents=[row for row in standing if row["kind"] == "agent"],
    )
