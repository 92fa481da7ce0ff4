"""One caller's server-sent events.

An event's ID is `RECORD.N`: all before the Nth move of that ledger record has been sent.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from batonlog import Agent, BatonlogError
from batonlog.errors import refusal
from batonlog_events import protocol as p
from batonlog_events.facts import Moved
from batonlog_events.state import ROLE_PREFIX
from batonlog_service.doors.http.journal import Journal, Page
from batonlog_service.doors.http.problems import STOPPING, verdict_of
from batonlog_service.doors.http.shapes import Move
from batonlog_service.doors.serving import until_gone

_PULSE_SECONDS = 5.0
_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


class ChangeStream(Response):
    """`check` raises once the caller's token no longer holds."""

    def __init__(
        self,
        journal: Journal,
        agent: Agent,
        only: str | None,
        after: str | None,
        head: int,
        check: Callable[[], object],
        on_close: Callable[[], None],
    ) -> None:
        self._journal, self._agent, self._only, self._head = journal, agent, only, head
        self._check, self._on_close = check, on_close
        record, _, sent = (after or f"{head + 1}.0").partition(".")
        self._place = max(int(record), 1), int(sent or 0)
        if self._place > (head + 1, 0):
            raise refusal("invalid_request", f"{after} lies beyond the end of this ledger")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(data: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": more})

        async def pour() -> None:
            async with aclosing(self._chunks()) as chunks:
                async for chunk in chunks:
                    await write(chunk)

        async def pulse() -> None:
            while True:
                await asyncio.sleep(_PULSE_SECONDS)
                self._check()
                # Keeps a quiet stream open, and spares it a long search when it resumes.
                await write(b"id: %d.%d\n\n" % self._place)

        tasks: list[asyncio.Task[None]] = []
        try:
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            if scope["method"] == "HEAD":
                return await write(b"", more=False)
            await write(b"retry: 1000\n" + _event("ready", {}, self._place))
            tasks += map(
                asyncio.create_task, (pour(), pulse(), until_gone(Request(scope, receive)))
            )
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        except BatonlogError as error:
            await write(_event("refused", verdict_of(error)), more=False)
        except asyncio.CancelledError:
            await write(_event("refused", STOPPING), more=False)
        finally:
            for task in tasks:
                task.cancel()
            self._on_close()

    async def _chunks(self) -> AsyncGenerator[bytes, None]:
        async with aclosing(self._journal.follow(self._place[0] - 1, self._head)) as following:
            async for pages in following:
                if any(self._agent.name in page.revoked for page in pages):
                    raise refusal("agent_revoked", f"the agent {self._agent.name} has been revoked")
                if chunk := await self._render(pages):
                    self._check()
                    yield chunk
                self._place = max(self._place, (pages[-1].number + 1, 0))

    async def _render(self, pages: list[Page]) -> bytes:
        wanted = [
            (page, position, seq, move)
            for page in pages
            for position, (seq, move) in enumerate(page.moves, 1)
            if (page.number, position) > self._place and self._is_of_interest(move)
        ]
        unsure = {move.handoff for *_, move in wanted if not self._is_named(move)}
        readable = await self._readable(list(unsure))
        return b"".join(
            _event("change", _told(move, seq, page.time), (page.number, position))
            for page, position, seq, move in wanted
            if self._is_named(move) or move.handoff in readable
        )

    def _is_of_interest(self, move: Moved) -> bool:
        if self._only is not None:
            return move.handoff == self._only
        return self._is_named(move) or move.recipient.startswith(ROLE_PREFIX)

    def _is_named(self, move: Moved) -> bool:
        named = move.sender, move.recipient, move.responsible, move.offerer, move.holder
        return self._agent.name in named

    async def _readable(self, handoffs: list[str]) -> set[str]:
        """The service says who may read what does not name them."""
        readable: set[str] = set()
        while handoffs:
            query = p.StandingQuery(handoffs[:500])
            standing = await self._agent.query(query, list[p.Change | None])
            readable.update(change.handoff for change in standing if change)
            del handoffs[: len(standing)]
        return readable


def _told(move: Moved, seq: int, time: int) -> Move:
    standing = move.state, move.responsible, move.recipient, move.epoch
    return Move(move.handoff, move.cause, *standing, move.reason, seq=seq, time=time)


def _event(name: str, data: Any, place: tuple[int, int] | None = None) -> bytes:
    """JSON escapes line breaks, so nothing that an agent wrote can start a field."""
    id_line = b"id: %d.%d\n" % place if place else b""
    return b"%sevent: %s\ndata: %s\n\n" % (id_line, name.encode(), msgspec.json.encode(data))
