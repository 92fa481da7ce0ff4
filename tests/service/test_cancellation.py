"""A cancellation ends a task, at whichever turn of the event loop it comes.

On Python 3.11, `asyncio.wait_for` drops one that comes in the same turn as its result, and nats-py
waits with it. A loop that retries then never ends, nor does the process.
"""

import asyncio
import socket
from itertools import count

import pytest

from batonlog.credentials import Address
from batonlog.link import Link
from batonlog_service.broker.nodes import ask_nodes


async def survived_turns(start, turns):
    """Runs `start()` once for each turn, and cancels it at that turn."""
    survived = []
    for turn in range(turns):
        task = asyncio.create_task(start())
        for _ in range(turn):
            await asyncio.sleep(0)
        if task.cancel():
            await asyncio.wait([task])
            if not task.cancelled():
                survived.append((turn, task.exception()))
    return survived


async def test_while_the_broker_refuses_connections(shared):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"nats://127.0.0.1:{closed.getsockname()[1]}"
        link = Link(Address("admin", url, data=shared.folder))
        assert await survived_turns(lambda: link.open(patience=0), 40) == []


@pytest.fixture
async def prompt_broker():
    """In this event loop, so that each answer comes after a fixed number of turns."""

    async def greet(reader, writer):
        writer.write(b"INFO {}\r\n")
        try:
            while line := await reader.readline():
                if line.startswith(b"PING"):
                    writer.write(b"PONG\r\n")
                elif line.startswith(b"PUB"):
                    writer.write(b"MSG %s %d 2\r\n{}\r\n" % (line.split()[2], next(subscriptions)))
        except ConnectionError:
            pass
        finally:
            writer.close()

    subscriptions = count(2)
    server = await asyncio.start_server(greet, "127.0.0.1", 0)
    yield f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    server.close()


async def test_while_a_link_is_opened_used_and_closed(shared, prompt_broker):
    async def use():
        link = Link(Address("admin", prompt_broker, data=shared.folder))
        try:
            await link.open(patience=0)
            await link.flush()
        finally:
            await link.close()
        finished.append(link)

    finished = []
    assert await survived_turns(use, 80) == []
    assert finished, "the turns must reach to the end"


async def test_while_the_nodes_are_asked(shared, prompt_broker):
    async def ask():
        finished.append(await ask_nodes(link, "HEALTHZ", alone=True))

    link, finished = Link(Address("admin", prompt_broker, data=shared.folder)), []
    await link.open(patience=0)
    assert await survived_turns(ask, 20) == []
    assert finished, "the turns must reach to the end"
    await link.close()
