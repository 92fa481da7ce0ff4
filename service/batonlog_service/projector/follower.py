"""Keeps the projections up with the ledger: in large commits, or at once for a waiting query."""

import asyncio
import errno
import logging
import os
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb

from batonlog_events.ledger import Head, LedgerDamaged, content_size, read_record
from batonlog_events.limits import MIB
from batonlog_events.verdict import Refusal
from batonlog_projections.database import ROW_GROUP_ROWS, Outdated, Projections
from batonlog_projections.rows import Rows
from batonlog_service.aggregator.integrity import damaged, has_record
from batonlog_service.broker.jetstream import JetStream
from batonlog_service.broker.ledger_feed import LedgerFeed
from batonlog_service.workspace import Fatal

log = logging.getLogger("batonlog")

# A handoff takes two events or more, so its tables fill a row group too.
_COMMIT_EVENTS = 3 * ROW_GROUP_ROWS
_COMMIT_BYTES = 48 * MIB
# A commit must fit DuckDB's memory, and a byte that is not UTF-8 becomes three.
_COMMITS_IN_MEMORY = 8
_REST_SECONDS, _IDLE_SECONDS = 0.25, 1.0
_COMMIT_SECONDS = 2.0
_FULL_DISK_SECONDS = 2.0
_EXPORT_BYTES = 2 * MIB
_EXPORT_RECORDS_AT_ONCE = 128


class Follower:
    def __init__(self, jetstream: JetStream, stream: str, path: Path, memory_bytes: int) -> None:
        self._jetstream, self._stream, self._path = jetstream, stream, path
        self.memory_bytes, self._quiet_until = memory_bytes, 0.0
        self.projections = self._open()
        # Ends all reading of the projections, giving the readers a reason.
        self.make_way: Callable[[Refusal], Awaitable[None]] = lambda why: asyncio.sleep(0)
        self._writer = ThreadPoolExecutor(1)
        self._wanted: list[int] = []
        self._wake, self._committed = asyncio.Event(), asyncio.Condition()
        self._restart = self._checked = False

    async def reach(self, seq: int) -> None:
        """Returns once the projections hold the ledger up to `seq`."""
        self._wanted.append(seq)
        self._wake.set()
        try:
            async with self._committed:
                await self._committed.wait_for(
                    lambda: self._checked and not self._restart and self.projections.head.seq >= seq
                )
        finally:
            self._wanted.remove(seq)

    async def stored_records(self, first: int, last: int) -> list[bytes]:
        """Straight from the ledger: at least one, and about as many as make a good answer."""
        found: list[bytes] = []
        size, at_once = 0, 2
        while size < _EXPORT_BYTES and first <= last:
            numbers = range(first, first := min(first + at_once, last + 1))
            fetching = (self._jetstream.message(self._stream, number) for number in numbers)
            for number, data in zip(numbers, await asyncio.gather(*fetching), strict=True):
                if data is None:
                    raise Refusal("query_failed", f"the ledger has no record {number}")
                found.append(data)
                # Large records after small ones must not make a huge answer.
                if (size := size + len(data)) > 4 * _EXPORT_BYTES:
                    break
            at_once = min(2 * at_once, _EXPORT_RECORDS_AT_ONCE)
        return found

    async def close(self) -> None:
        self._checked = False
        await self.make_way(Refusal("behind", "the projector is stopping"))
        await self._in_turn(self.projections.close)

    def rebuild(self) -> None:
        self._restart = True
        self._wake.set()

    async def run(self) -> None:
        head = self.projections.head
        if not await has_record(self._jetstream, self._stream, head.number, head.hash):
            self._restart = True
        # Until here the file may have been that of another ledger, as after a restore.
        self._checked = True
        while True:
            if self._restart:
                await self.make_way(Refusal("behind", "the projections are being rebuilt"))
                await self._in_turn(self.projections.close)
                Projections.delete(self._path)
                self.projections, self._restart = self._open(), False
            await self._tell_waiters()
            try:
                await self._follow()
            except LedgerDamaged as error:
                raise damaged(str(error)) from None
            except duckdb.Error as error:
                if not _is_disk_full(error):
                    raise
                # A failed write may leave DuckDB unusable, so go back to what the file holds.
                self._checked = False
                await self.make_way(Refusal("behind", "the projector's disk is full"))
                await self._in_turn(self.projections.close)
                await asyncio.to_thread(self._wait_for_room)
                self.projections, self._checked = await asyncio.to_thread(self._open), True

    def _open(self) -> Projections:
        """Blocks for as long as the disk is full."""
        is_discarded = False
        while True:
            try:
                return Projections(self._path, self.memory_bytes)
            except (Outdated, duckdb.Error, OSError) as error:
                if _is_disk_full(error):
                    self._wait_for_room()
                    is_discarded = False
                elif "Could not set lock" in str(error):
                    raise Fatal(f"another process has {self._path} open: {error}") from None
                elif is_discarded:
                    raise
                else:
                    log.warning("rebuilding the projections from the ledger: %s", error)
                    Projections.delete(self._path)
                    is_discarded = True

    def _wait_for_room(self) -> None:
        if time.monotonic() > self._quiet_until:
            log.warning("the disk of %s is full; queries wait until there is room", self._path)
        time.sleep(_FULL_DISK_SECONDS)
        self._quiet_until = time.monotonic() + 60

    async def _follow(self) -> None:
        head = self.projections.head
        rows, size, commit_at, committed = Rows(), 0, 0.0, head.seq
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
                    any(committed < seq <= head.seq for seq in self._wanted)
                    or len(rows) >= _COMMIT_EVENTS
                    or size >= min(_COMMIT_BYTES, self.memory_bytes // _COMMITS_IN_MEMORY)
                    or time.monotonic() >= commit_at
                ):
                    if committing is not None:
                        await committing
                    committing = asyncio.create_task(self._commit(rows, head))
                    committing.add_done_callback(lambda _: self._wake.set())
                    rows, size, commit_at, committed = Rows(), 0, 0.0, head.seq
                if committing is not None and committing.done():
                    committing.result()
                if records:
                    await asyncio.sleep(0)
                else:
                    feed.rest_seconds = _REST_SECONDS if size or self._wanted else _IDLE_SECONDS
                    if head.seq < max(self._wanted, default=0):
                        feed.hurry()
                    await _woken(self._wake, commit_at)
        if committing is not None:
            await committing

    async def _commit(self, rows: Rows, head: Head) -> None:
        tables = rows.tables()
        await self._write(lambda: self.projections.commit(tables, head))
        await self._tell_waiters()
        await self._write(self.projections.checkpoint_if_due)

    async def _tell_waiters(self) -> None:
        async with self._committed:
            self._committed.notify_all()

    def _in_turn(self, step: Callable[[], None]) -> Awaitable[None]:
        """One thread does all writing, so the file is never closed under a commit."""
        return asyncio.get_running_loop().run_in_executor(self._writer, step)

    async def _write(self, step: Callable[[], None]) -> None:
        try:
            await self._in_turn(step)
        except duckdb.Error as error:
            if _is_disk_full(error):
                raise
            # Most likely queries have taken the memory. A second failure ends the process.
            log.warning("a commit failed, and is tried again: %s", error)
            await self.make_way(Refusal("query_failed", "stopped: the projector needs the memory"))
            await self._in_turn(step)


def _is_disk_full(error: Exception) -> bool:
    return any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT))


async def _woken(event: asyncio.Event, at_latest: float) -> None:
    if not at_latest:
        await event.wait()
        return
    timer = asyncio.get_running_loop().call_later(at_latest - time.monotonic(), event.set)
    await event.wait()
    timer.cancel()
