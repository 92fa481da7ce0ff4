"""The HTTP server that every door shares."""

import asyncio
import logging
import socket
from contextlib import nullcontext

import pytest
from starlette.responses import PlainTextResponse

from batonlog_service.doors.serving import HEAD_BYTES_MAX, HttpServer


@pytest.fixture
async def ask():
    """Sends raw bytes to a server of its own, and gives the status line."""
    listening = socket.create_server(("127.0.0.1", 0))
    server = HttpServer(PlainTextResponse("Hello"))
    server.config.lifespan, server.capture_signals = "off", nullcontext
    running = asyncio.create_task(server.serve([listening]))

    async def send(data):
        reading, writing = await asyncio.open_connection(*listening.getsockname())
        writing.write(data)
        line = await reading.readline()
        writing.close()
        return line

    send.server = server
    yield send
    server.should_exit = True
    await running


async def test_a_head_that_never_ends_is_refused_in_our_own_log(ask, caplog):
    head = b"GET / HTTP/1.1\r\nHost: localhost\r\nCookie: "
    assert b" 200 " in await ask(head + b"x" * (HEAD_BYTES_MAX - 100) + b"\r\n\r\n")
    with caplog.at_level(logging.WARNING):
        assert b" 400 " in await ask(head + b"x" * HEAD_BYTES_MAX)
    assert "Invalid HTTP request" in caplog.text
    # Go's client keeps an idle connection longest of the common ones.
    assert ask.server.config.timeout_keep_alive > 90
