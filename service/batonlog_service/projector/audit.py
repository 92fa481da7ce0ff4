"""Auditors' requests. The aggregator has checked who is asking."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from duckdb import DuckDBPyConnection

from batonlog_events.protocol import Delegated
from batonlog_events.state import ADMIN
from batonlog_events.verdict import Refusal
from batonlog_projections import catalog, recall, sandbox, why
from batonlog_projections.answers import Graph, Page, Position
from batonlog_projections.checkpoint import Checkpoint
from batonlog_projections.database import described_tables
from batonlog_service.projector import requests as r
from batonlog_service.projector.cursors import Cursors
from batonlog_service.projector.follower import Follower
from batonlog_service.projector.watchdog import QUERIES_AT_ONCE, Watchdog
from batonlog_service.workspace import Workspace

_CATCH_UP_SECONDS = 20.0
_WAIT_SECONDS_MAX = 10.0
_POSITION_SECONDS = 0.1


class Auditing:
    def __init__(self, follower: Follower, workspace: Workspace) -> None:
        self._follower, self._workspace = follower, workspace
        # Tells this process from other projectors, and from the one that it replaces.
        self.id = os.urandom(8).hex()
        self._watchdog = Watchdog(workspace.settings.query_seconds, follower.memory_bytes)
        self._cursors = Cursors(self._watchdog, self.id)
        self._turns: dict[str, asyncio.Semaphore] = {}
        follower.make_way = self._make_way

    async def serve(self, asked: Delegated) -> Any:
        follower = self._follower
        match request := msgspec.convert(asked.request, r.AnyRequest):
            case r.NextPage():
                cursor, number = request.cursor, request.number
                return await self._cursors.page(asked.author, cursor, number, request.seconds)
            case r.Records():
                return await follower.stored_records(request.first, request.last)
            case r.SignHead():
                await self._catch_up(asked.seq)
                workspace = self._workspace
                return Checkpoint.of(follower.projections.head, workspace.id, workspace.signer)
            case r.Wait():
                await self._approach(request.after + 1, request.seconds or _WAIT_SECONDS_MAX)
            case r.Rebuild():
                if asked.author != ADMIN:
                    raise Refusal("not_admin", "only admin may rebuild the projections")
                follower.rebuild()
                await follower.reach(0)
            case r.Locate():
                await self._approach(asked.seq, _POSITION_SECONDS)
            case _:
                # One auditor's queries leave threads for the others'.
                turns = asyncio.Semaphore(QUERIES_AT_ONCE - 2)
                async with self._turns.setdefault(asked.author, turns):
                    await self._catch_up(asked.seq)
                    return await self._read(asked.author, request)
        return Position(follower.projections.head.seq, asked.seq, self.id)

    async def _read(self, author: str, request: r.Request) -> Any:
        projections = self._follower.projections
        db, last_seq = projections.reader(), projections.head.seq
        if (pages := _pages(db, request)) is not None:
            return await self._cursors.first(author, db, pages, request.seconds)
        try:
            return await self._watchdog.run(
                db, lambda: _answer(db, request, last_seq), request.seconds
            )
        finally:
            if not self._watchdog.gave_up:
                db.close()

    async def _make_way(self, why: Refusal) -> None:
        await self._watchdog.stop_all(why)
        self._cursors.close_all()

    async def _approach(self, seq: int, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, _WAIT_SECONDS_MAX)):
                await self._follower.reach(seq)

    async def _catch_up(self, seq: int) -> None:
        try:
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                await self._follower.reach(seq)
        except TimeoutError:
            reached = self._follower.projections.head.seq
            raise Refusal(
                "behind", f"the projections are behind: at event {reached:,} of {seq:,}"
            ) from None


def _pages(db: DuckDBPyConnection, request: r.Request) -> Iterator[Page] | None:
    if isinstance(request, r.Snapshot):
        return sandbox.snapshot_pages(db)
    if isinstance(request, r.Sql) and request.pages:
        make = sandbox.json_pages if request.pages == "json" else sandbox.arrow_pages
        return make(db, request.sql, request.params)
    return None


def _answer(db: DuckDBPyConnection, request: r.Request, last_seq: int) -> Any:
    match request:
        case r.Sql():
            return sandbox.whole_answer(db, request.sql, request.params)
        case r.Ready():
            question = catalog.question(request.name)
            params = question.bound(request.params)
            return sandbox.whole_answer(db, question.limited(request.limit), params)
        case r.Why():
            return _why(db, request)
        case r.ShowAt(at=datetime() as time):
            return recall.handoff_at(db, request.handoff, recall.seq_at(db, time))
        case r.ShowAt(at=int() as seq):
            if seq > last_seq:
                raise Refusal("invalid_query", f"the ledger ends at event {last_seq}")
            return recall.handoff_at(db, request.handoff, seq)
    return described_tables(db)


def _why(db: DuckDBPyConnection, request: r.Why) -> Graph:
    if request.handoff is None:
        return why.why_event(db, request.seq or 0)
    if request.effect is not None:
        return why.why_effect(db, request.handoff, request.effect)
    if request.claim is not None:
        return why.why_claim(db, request.handoff, request.claim)
    return why.why_result(db, request.handoff)
