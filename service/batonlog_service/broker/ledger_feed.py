"""The ledger's records from some point on, for whoever follows it."""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from types import TracebackType
from typing import Self

from batonlog_events.limits import MIB
from batonlog_service.broker.jetstream import BrokerError, JetStream
from batonlog_service.broker.reader import StreamReader

log = logging.getLogger("batonlog")

_BUFFER_BYTES = 4 * MIB
# Records are packed, and may be a hundred times this size once they are read.
_TAKE_BYTES = 32 * 1024


class LedgerFeed:
    """It yields bytes as stored. `read_record` finds any gap, by the chain.

    With `rest_seconds` it fetches in bulk, that often or at `hurry`, instead of waking for each
    record. `wake` is set whenever there is something to take.
    """

    def __init__(
        self,
        jetstream: JetStream,
        stream: str,
        after: int,
        wake: asyncio.Event | None = None,
        rest_seconds: float = 0,
    ) -> None:
        self._next, self.rest_seconds = after + 1, rest_seconds
        self._jetstream, self._stream = jetstream, stream
        # A record that the consumer passed over.
        self._skipped = 0
        self._records: deque[bytes] = deque()
        self._bytes = 0
        self._changed, self._drained = wake or asyncio.Event(), asyncio.Event()
        self._hurried = asyncio.Event()
        self._reader = StreamReader(
            jetstream, stream, self._position, self._deliver, self._room, waits=not rest_seconds
        )

    def hurry(self) -> None:
        self._hurried.set()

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
        while self._records and size < _TAKE_BYTES:
            taken.append(self._records.popleft())
            size += len(taken[-1])
        self._bytes -= size
        self._drained.set()
        return taken

    async def _position(self) -> int:
        # The consumer may have been on a damaged replica, while the leader's copy is whole.
        if self._skipped == self._next:
            with suppress(BrokerError):
                if data := await self._jetstream.message(self._stream, self._next):
                    log.warning("a node lacks record %d of the ledger; another has it", self._next)
                    self._deliver(self._next, b"", data)
        return self._next

    def _deliver(self, sequence: int, subject: bytes, data: bytes) -> None:
        if sequence != self._next and self._skipped != self._next:
            self._skipped = self._next
            self._reader.restart()
            return
        self._next = sequence + 1
        self._records.append(data)
        self._bytes += len(data)
        self._changed.set()

    async def _room(self) -> None:
        while self._bytes > _BUFFER_BYTES:
            self._drained.clear()
            await self._drained.wait()
        if self.rest_seconds and self._reader.is_drained:
            with suppress(TimeoutError):
                async with asyncio.timeout(self.rest_seconds):
                    await self._hurried.wait()
        self._hurried.clear()
