"""`/healthz` and `/readyz` for a role that has no web server, at no cost to its work."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from http import HTTPStatus

_REQUEST_SECONDS = 5.0


async def answer_probes(listening: socket.socket, is_ready: Callable[[], bool]) -> asyncio.Server:
    """It runs in the role's own event loop, so a role that hangs does not answer."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError):
            async with asyncio.timeout(_REQUEST_SECONDS):
                request = await reader.readuntil(b"\r\n\r\n")
            status = HTTPStatus.NOT_FOUND
            if request.startswith(b"GET /healthz "):
                status = HTTPStatus.OK
            elif request.startswith(b"GET /readyz "):
                status = HTTPStatus.OK if is_ready() else HTTPStatus.SERVICE_UNAVAILABLE
            writer.write(f"HTTP/1.0 {status} {status.phrase}\r\nContent-Length: 0\r\n\r\n".encode())

    return await asyncio.start_server(answer, sock=listening)
