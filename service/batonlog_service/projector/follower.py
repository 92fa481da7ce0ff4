"""Keeps the projections up with the ledger: in large commits, or at once for a waiting query."""

import asyncio
import logging
import time
from pathlib import Path

import duckdb

from batonlog_events.ledger import Head, LedgerDamaged, content_size, read_record
from batonlog_events.limits import MIB
from batonlog_projections.database import Outdated, Projections
from batonlog_projections.rows import Rows
from batonlog_service.aggregator.integrity import damaged, has_record
from batonlog_service.broker.jetstream import JetStream
from batonlog_service.broker.ledger_feed import LedgerFeed
from batonlog_service.workspace import Fatal

log = logging.getLogger("batonlog")

_COMMIT_EVENTS = 16_000
_COMMIT_BYTES = 48 * MIB
_REST_SECONDS = 0.25
_COMMIT_SECONDS = 2.0


class Follower:
    def __init__(self, jetstream: JetStream, stream: str, path: Path) -> None:
        self._jetstream, self._stream, self._path = jetstream, stream, path
        self.projections = self._open()
        self._wanted_seq = 0
        self._wake, self._committed = asyncio.Event(), asyncio.Condition()
        self._restart = False

    async def reach(self, seq: int) -> None:
        """Returns once the projections hold the ledger up to `seq`."""
        self.hurry(seq)
        async with self._committed:
            await self._committed.wait_for(
                lambda: not self._restart and self.projections.head.seq >= seq
            )

    def hurry(self, seq: int) -> None:
        self._wanted_seq = max(self._wanted_seq, seq)
        self._wake.set()

    def close(self) -> None:
        self.projections.close()

    def rebuild(self) -> None:
        self._restart = True
        self._wake.set()

    async def run(self) -> None:
        head = self.projections.head
        self._restart |= not await has_record(self._jetstream, self._stream, head.number, head.hash)
        while True:
            if self._restart:
                await asyncio.to_thread(self.projections.close)
                Projections.delete(self._path)
                self.projections, self._restart = self._open(), False
            try:
                await self._follow()
            except LedgerDamaged as error:
                raise damaged(str(error)) from None

    def _open(self) -> Projections:
        try:
            return Projections(self._path)
        except (Outdated, duckdb.Error) as error:
            if "Could not set lock" in str(error):
                raise Fatal(f"another process has {self._path} open: {error}") from None
            log.warning("rebuilding the projections from the ledger: %s", error)
            Projections.delete(self._path)
            return Projections(self._path)

    async def _follow(self) -> None:
        head = self.projections.head
        rows, size, commit_at = Rows(), 0, 0.0
        committing: asyncio.Task[None] | None = None
        feed = LedgerFeed(self._jetstream, self._stream, head.number, self._wake, _REST_SECONDS)
        async with feed:
            while not self._restart:
                self._wake.clear()
                records = feed.take_ready()
                for data in records:
                    # The chain is checked here; signatures are for the aggregator and `verify`.
                    record, head = read_record(data, head, service_key=None)
                    rows.add(record)
                    size += content_size(data)
                if size and not commit_at:
                    commit_at = time.monotonic() + _COMMIT_SECONDS
                if size and (
                    self.projections.head.seq < self._wanted_seq <= head.seq
                    or len(rows) >= _COMMIT_EVENTS
                    or size >= _COMMIT_BYTES
                    or time.monotonic() >= commit_at
                ):
                    if committing is not None:
                        await committing
                    committing = asyncio.create_task(self._commit(rows, head))
                    committing.add_done_callback(lambda _: self._wake.set())
                    rows, size, commit_at = Rows(), 0, 0.0
                if committing is not None and committing.done():
                    committing.result()
                if records:
                    await asyncio.sleep(0)
                else:
                    if head.seq < self._wanted_seq:
                        feed.hurry()
                    await _woken(self._wake, commit_at)
        if committing is not None:
            await committing

    async def _commit(self, rows: Rows, head: Head) -> None:
        await asyncio.to_thread(self.projections.commit, rows.tables(), head)
        async with self._committed:
            self._committed.notify_all()


async def _woken(event: asyncio.Event, at_latest: float) -> None:
    if not at_latest:
        await event.wait()
        return
    timer = asyncio.get_running_loop().call_later(at_latest - time.monotonic(), event.set)
    await event.wait()
    timer.cancel()
