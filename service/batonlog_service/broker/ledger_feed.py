"""The ledger's records from some point on, for whoever follows it."""

import asyncio
from collections import deque
from types import TracebackType
from typing import Self

from batonlog_events.limits import MIB
from batonlog_service.broker.jetstream import JetStream
from batonlog_service.broker.reader import StreamReader

_BUFFER_BYTES = 8 * MIB


class LedgerFeed:
    """It yields bytes as stored. `read_record` finds any gap, by the chain."""

    def __init__(
        self, jetstream: JetStream, stream: str, after: int, wake: asyncio.Event | None = None
    ) -> None:
        self._next = after + 1
        self._records: deque[bytes] = deque()
        self._bytes = 0
        self._changed, self._drained = wake or asyncio.Event(), asyncio.Event()
        self._reader = StreamReader(jetstream, stream, self._position, self._deliver, self._room)

    async def __aenter__(self) -> Self:
        self._reading = asyncio.create_task(self._reader.run())
        self._reading.add_done_callback(lambda _: self._changed.set())
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._reading.cancel()
        await asyncio.wait([self._reading])

    async def take(self) -> list[bytes]:
        """Waits for at least one record. Safe to cancel."""
        while not (taken := self.take_ready()):
            self._changed.clear()
            await self._changed.wait()
        return taken

    def take_ready(self) -> list[bytes]:
        if self._reading.done():
            self._reading.result()
        taken, size = [], 0
        while self._records and size < MIB:
            taken.append(self._records.popleft())
            size += len(taken[-1])
        self._bytes -= size
        self._drained.set()
        return taken

    async def _position(self) -> int:
        return self._next

    def _deliver(self, sequence: int, subject: bytes, data: bytes) -> None:
        self._next = sequence + 1
        self._records.append(data)
        self._bytes += len(data)
        self._changed.set()

    async def _room(self) -> None:
        while self._bytes > _BUFFER_BYTES:
            self._drained.clear()
            await self._drained.wait()
