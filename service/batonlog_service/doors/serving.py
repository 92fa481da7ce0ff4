"""The HTTP server under the console, the HTTP API, MCP and A2A."""

import asyncio
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from types import FrameType
from typing import Any, TypeVar

import uvicorn
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from batonlog_service.doors.http.problems import STOPPING, problem
from batonlog_service.endpoints import LOOPBACK_HOSTS

Value = TypeVar("Value")

HEAD_BYTES_MAX = 64 * 1024
# Clients and proxies reuse a connection for up to 90 s. If we closed it first, their next request
# could cross the closing and be lost.
_KEEP_ALIVE_SECONDS = 120
_STOP_SECONDS = 1


class HttpServer(uvicorn.Server):
    """Made inside the loop that runs it. After a signal it stops, and raises that signal again."""

    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            _answering_when_stopped(app),
            # The parsers that uvicorn prefers, where they are installed, ignore this limit.
            http="h11",
            h11_max_incomplete_event_size=HEAD_BYTES_MAX,
            ws="none",
            # Its own handlers would write plain lines into a JSON log.
            log_config=None,
            access_log=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_STOP_SECONDS,
        )
        super().__init__(config)
        self._loop, self._signalled = asyncio.get_running_loop(), asyncio.Event()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        self._loop.call_soon_threadsafe(self._signalled.set)

    async def main_loop(self) -> None:
        """The original wakes ten times a second to look for a signal; `Date` needs only one."""
        while not await self.on_tick(0):
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._signalled.wait()


def _answering_when_stopped(app: ASGIApp) -> ASGIApp:
    """uvicorn cancels the requests that outlast its stop, and would report each as a crash."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def send_and_note(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            await app(scope, receive, send_and_note)
        except asyncio.CancelledError:
            if scope["type"] != "http":
                raise
            if not has_begun:
                await problem(STOPPING)(scope, receive, send)

    return answer


def only_under(hosts: Iterable[str]) -> Middleware:
    """Any name but these and loopback's may be a stranger's, pointed here to deceive a browser."""
    allowed = [*LOOPBACK_HOSTS, *hosts]
    return Middleware(TrustedHostMiddleware, allowed_hosts=allowed, www_redirect=False)


async def until_gone(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def while_connected(request: Request, work: Coroutine[Any, Any, Value]) -> Value:
    """Cancels the work and raises `ClientDisconnect` if the client leaves. Read the body first."""
    working, gone = asyncio.create_task(work), asyncio.create_task(until_gone(request))
    try:
        await asyncio.wait([working, gone], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        gone.cancel()
