"""An auditor's questions as methods, for commands and doors. This module loads no DuckDB."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import msgspec

from batonlog import Agent, BatonlogError, Pending
from batonlog.encoding import Value, from_json
from batonlog.errors import refusal
from batonlog_events.protocol import AuditQuery, Rows
from batonlog_projections.answers import Graph, Page, Position, Table
from batonlog_service.projector import requests as r

_GOODBYE_SECONDS = 1.0


class Auditor:
    """`me` needs the role `auditor`, or is admin. Each answer takes in every verdict so far."""

    def __init__(self, me: Agent) -> None:
        self.me = me

    async def ask(
        self, request: r.Request, type: type[Value], timeout: float | None = None
    ) -> Value:
        try:
            query = AuditQuery(msgspec.to_builtins(request))
            # A projector that is starting loses what is sent to it, so repeat soon.
            answer = await self.me.query(query, msgspec.Raw, timeout=timeout, repeat_seconds=0.25)
        except Pending:
            raise refusal("behind", "the projections are behind, or the service is down") from None
        return from_json(answer, type, exact=True)

    async def sql(self, sql: str, params: dict[str, Any] | list[Any] | None = None) -> Rows:
        return await self.ask(r.Sql(sql, params), Rows)

    async def question(self, name: str, limit: int | None = None, **params: Any) -> Rows:
        return await self.ask(r.Ready(name, params, limit), Rows)

    async def tables(self) -> list[Table]:
        return await self.ask(r.Tables(), list[Table])

    async def why(
        self,
        handoff: str | None = None,
        *,
        effect: str | None = None,
        claim: str | None = None,
        seq: int | None = None,
    ) -> Graph:
        return await self.ask(r.Why(handoff, effect, claim, seq), Graph)

    async def wait(self, after: int, seconds: float = 5.0) -> int:
        """The last projected `seq`, once it is beyond `after` or the time is up."""
        position = await self.ask(
            r.Wait(after, seconds=seconds), Position, self.me.timeout + seconds
        )
        return position.projected

    async def pages(self, request: r.Sql | r.Snapshot) -> AsyncGenerator[Page, None]:
        page = await self.ask(request, Page)
        try:
            yield page
            while not page.last:
                following = r.NextPage(
                    page.cursor, page.number + 1, projector=page.projector, seconds=request.seconds
                )
                yield (page := await self.ask(following, Page))
        finally:
            if not page.last:
                with suppress(BatonlogError):
                    goodbye = r.NextPage(page.cursor, projector=page.projector)
                    await self.ask(goodbye, Page, _GOODBYE_SECONDS)
