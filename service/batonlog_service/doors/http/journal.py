"""Handoffs' moves, read from the ledger, so that a stream can resume at any place for ever."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

import msgspec

from batonlog import Unreachable
from batonlog.link import Link
from batonlog_events.facts import AgentSet, Moved
from batonlog_events.ledger import Record, unpack
from batonlog_service.broker.jetstream import JetStream
from batonlog_service.broker.ledger_feed import LedgerFeed
from batonlog_service.workspace import Workspace

_PAGES_KEPT = 1024
_CONNECT_SECONDS = 5.0
_decode_record = msgspec.msgpack.Decoder(Record).decode


@dataclass(slots=True)
class Page:
    """What streams need of one record."""

    number: int
    time: int
    # Each with the `seq` of its entry.
    moves: list[tuple[int, Moved]]
    revoked: set[str]


class Journal:
    """Streams that are up to date share one reader. One that is behind has its own until it is."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._jetstream: JetStream | None = None
        self._connecting = asyncio.Lock()
        self._recent: deque[Page] = deque(maxlen=_PAGES_KEPT)
        self._last = self._followers = 0
        self._grown = asyncio.Event()
        self._tailing: asyncio.Task[None] | None = None

    @property
    def _stream(self) -> str:
        return self._workspace.subjects.ledger_stream

    async def head(self) -> int:
        """The last record's number."""
        async with self._connecting:
            if self._jetstream is None:
                await (link := Link(self._workspace.login())).open(_CONNECT_SECONDS)
                self._jetstream = JetStream(link)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await self._jetstream.last_sequence(self._stream) or 0
        except TimeoutError:
            raise Unreachable("JetStream does not answer") from None

    async def close(self) -> None:
        if self._jetstream is not None:
            await self._jetstream.link.close()

    async def follow(self, after: int, head: int) -> AsyncGenerator[list[Page], None]:
        """Every record after that number, in order. `head` is a recent answer of `head()`."""
        self._followers += 1
        if self._tailing is None or self._tailing.done():
            self._recent.clear()
            self._last, self._tailing = head, asyncio.create_task(self._tail(head))
            self._tailing.add_done_callback(lambda _: self._grown.set())
        tailing = self._tailing
        try:
            while not tailing.done():
                if after >= self._last:
                    self._grown.clear()
                    await self._grown.wait()
                elif self._is_recent(after):
                    pages = [self._recent[back] for back in range(after - self._last, 0)]
                    after = self._last
                    yield pages
                else:
                    async with aclosing(self._read(after)) as reading:
                        async for pages in reading:
                            yield pages
                            if self._is_recent(after := pages[-1].number):
                                break
            tailing.result()
        finally:
            self._followers -= 1
            if not self._followers and self._tailing is not None:
                self._tailing.cancel()
                self._tailing = None

    def _is_recent(self, after: int) -> bool:
        return after >= self._last - len(self._recent)

    async def _tail(self, after: int) -> None:
        async with aclosing(self._read(after)) as reading:
            async for pages in reading:
                self._recent.extend(pages)
                self._last = pages[-1].number
                self._grown.set()

    async def _read(self, after: int) -> AsyncGenerator[list[Page], None]:
        assert self._jetstream is not None
        async with LedgerFeed(self._jetstream, self._stream, after) as feed:
            while True:
                pages = [_page(data) for data in await feed.take()]
                if [page.number for page in pages] != [*range(after + 1, after + 1 + len(pages))]:
                    raise Unreachable(f"the ledger has a gap after record {after}")
                after = pages[-1].number
                yield pages
                # A long catch-up must not keep the other requests waiting.
                await asyncio.sleep(0)


def _page(data: bytes) -> Page:
    record = _decode_record(unpack(data)[0])
    page = Page(record.number, record.time, [], set())
    for seq, entry in enumerate(record.entries, record.first_seq):
        for fact in entry.facts:
            if type(fact) is Moved and fact.cause != "renewed":
                page.moves.append((seq, fact))
            elif type(fact) is AgentSet and fact.revoked:
                page.revoked.add(fact.name)
    return page
