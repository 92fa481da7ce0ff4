"""A caller's tasks, page by page. Only the projections know closed handoffs by their sender."""

from dataclasses import dataclass

from a2a import types as a2a
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import InvalidParamsError
from a2a.utils.task import (
    ListTasksCursor,
    decode_list_tasks_cursor,
    encode_list_tasks_cursor,
    validate_page_size,
)

from batonlog import Agent
from batonlog_service.a2a.tasks import STATES

_TASKS = """
WITH moves AS (
    SELECT handoff, max(entry) AS seq, max(time) AS time, arg_min(recipient, entry) AS first_to
    FROM log.fact_moved
    WHERE cause NOT IN ('renewed', 'rested')
        AND handoff IN (SELECT id FROM handoffs WHERE author = {caller})
    GROUP BY handoff
), tasks AS (
    SELECT
        id, case_id, moves.seq, moves.time,
        CASE WHEN state = 'offered' AND epoch > 0 THEN 'accepted' ELSE state END AS state
    FROM handoffs JOIN moves ON moves.handoff = handoffs.id
    WHERE first_to = {recipient}
), chosen AS (FROM tasks WHERE {filters})
SELECT total, id, seq
FROM (SELECT count(*) AS total FROM chosen)
LEFT JOIN (FROM chosen WHERE {after} ORDER BY seq DESC, id DESC LIMIT {limit}) ON true
ORDER BY seq DESC, id DESC
"""


@dataclass(frozen=True)
class Page:
    ids: list[str]
    size: int
    total: int
    next_token: str


def _text(value: str) -> str:
    """In hex, so that nothing in it is read as SQL."""
    return f"decode(unhex('{value.encode(errors='replace').hex()}'))"


def _after(token: str) -> str:
    if not token:
        return "true"
    cursor = decode_list_tasks_cursor(token)
    if cursor is None or not 0 <= (seq := cursor.timestamp_ns or -1) < 2**63:
        raise InvalidParamsError("the page token is not one that this agent gave out")
    return f"(seq < {seq} OR seq = {seq} AND id < {_text(cursor.task_id)})"


async def page_of(admin: Agent, caller: str, recipient: str, asked: a2a.ListTasksRequest) -> Page:
    size = asked.page_size if asked.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    validate_page_size(size)
    filters = ["true"]
    if asked.context_id:
        filters.append(f"case_id = {_text(asked.context_id)}")
    if asked.status:
        names = [f"'{name}'" for name, state in STATES.items() if state == asked.status]
        filters.append(f"state IN ({', '.join(names) or 'NULL'})")
    if asked.HasField("status_timestamp_after"):
        filters.append(f"epoch_ms(time) >= {asked.status_timestamp_after.ToMilliseconds()}")
    rows = await admin.sql(
        _TASKS.format(
            caller=_text(caller),
            recipient=_text(recipient),
            filters=" AND ".join(filters),
            after=_after(asked.page_token),
            limit=size + 1,
        )
    )
    found, token = [row for row in rows[:size] if row["id"] is not None], ""
    if len(rows) > size:
        # The ledger's order stands in for time: it is the same order, without the ties.
        token = encode_list_tasks_cursor(ListTasksCursor(found[-1]["seq"], found[-1]["id"]))
    return Page([row["id"] for row in found], size, rows[0]["total"], token)
