"""Auditors' requests. The aggregator has checked who is asking."""

import asyncio
from typing import Any

import msgspec

from batonlog_events.brief import Strict
from batonlog_events.protocol import Delegated
from batonlog_events.state import ADMIN
from batonlog_events.verdict import Refusal
from batonlog_projections.sandbox import run_query
from batonlog_service.projector.follower import Follower

_CATCH_UP_SECONDS = 20.0


class Request(Strict, tag_field="op", frozen=True):
    pass


class Sql(Request, tag="sql", frozen=True):
    sql: str


class Rebuild(Request, tag="rebuild", frozen=True):
    pass


class Position(Request, tag="position", frozen=True):
    """How far the projections are. It does not wait for them."""


class Auditing:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower

    async def serve(self, asked: Delegated) -> Any:
        follower = self._follower
        match msgspec.convert(asked.request, Sql | Rebuild | Position):
            case Sql(sql=sql):
                await self._catch_up(asked.seq)
                return await asyncio.to_thread(run_query, follower.projections, sql)
            case Rebuild():
                if asked.author != ADMIN:
                    raise Refusal("not_admin", "only admin may rebuild the projections")
                follower.rebuild()
                await follower.reach(1)
            case Position():
                follower.hurry(asked.seq)
        return {"projected": follower.projections.head.seq, "seq": asked.seq}

    async def _catch_up(self, seq: int) -> None:
        try:
            await asyncio.wait_for(self._follower.reach(seq), _CATCH_UP_SECONDS)
        except TimeoutError:
            reached = self._follower.projections.head.seq
            raise Refusal(
                "behind", f"the projections are behind: at event {reached:,} of {seq:,}"
            ) from None
