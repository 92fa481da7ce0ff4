"""Where a library does something other than one would expect."""

import asyncio
import os
import socket
import struct
import threading
from urllib.parse import urlsplit

import msgspec
import pytest

from batonlog import Agent, HandoffEnded, Pending
from batonlog.effects import Call, call_function
from batonlog.encoding import to_json
from batonlog.errors import SourceUnavailable
from batonlog.pinning import Reach
from waiting import eventually
from working import brief, working

CALL = Call("send", "mail", None, "key")


@pytest.mark.parametrize("fault", ["reset while idle", "silence while writing"])
async def test_a_link_comes_back(shared, cast, fault):
    address = (await cast("ann")).address
    broker, clients = urlsplit(address.urls()[0]), []

    async def copy(reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        finally:
            writer.close()

    async def relay(reader, writer):
        clients.append(writer)
        from_broker, to_broker = await asyncio.open_connection(broker.hostname, broker.port)
        await asyncio.gather(
            copy(reader, to_broker), copy(from_broker, writer), return_exceptions=True
        )

    proxy = await asyncio.start_server(relay, "127.0.0.1", 0)
    url = f"nats://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    async with Agent(address.name, data=shared.workspace.folder, url=url) as agent:
        link = (await agent.connect())[0].link
        # The last thing sent is a ping, as on any idle connection.
        await link.flush()
        if fault == "reset while idle":
            linger = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            clients[0].get_extra_info("socket").setsockopt(*linger)
            clients[0].transport.abort()
        else:
            clients[0].transport.pause_reading()
            link.send_all([(link.reply_prefix, bytes(2**19))] * 64)
        await eventually(lambda: link.connections == 2, seconds=20)
        assert await agent.inbox() == []
    clients[0].transport.abort()
    proxy.close()


async def test_an_event_on_its_way_at_close_is_pending(cast, unique):
    ann, bo = await cast("ann"), await cast("bo")
    session, _ = await ann.connect()
    offering = asyncio.create_task(ann.offer(bo.name, brief(), id=unique("job")))
    while not session._publisher._sent:
        await asyncio.sleep(0)
    await session.close()
    assert [item.handoff for item in await eventually(bo.inbox)] == [unique("job")]
    with pytest.raises(Pending):
        await offering


async def test_plain_effects_do_not_wait_for_each_others_threads():
    together = threading.Barrier(40, timeout=10)
    runs = (call_function(lambda: together.wait(), CALL, lambda: None) for _ in range(40))
    assert sorted(await asyncio.gather(*runs)) == list(range(40))


async def test_a_plain_effect_that_raises_stop_iteration_ends():
    with pytest.raises(RuntimeError, match="StopIteration"):
        await asyncio.wait_for(call_function(lambda: next(iter(())), CALL, lambda: None), 10)


async def test_a_response_that_is_cut_short_has_no_version():
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nthe first half")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        host = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(SourceUnavailable, match="cut short"):
            await asyncio.to_thread(Reach([], [host]).version, f"http://{host}/")


def test_a_folder_as_a_source_leaves_nothing_open(tmp_path):
    before = len(os.listdir("/dev/fd"))
    for _ in range(50):
        with pytest.raises(SourceUnavailable):
            Reach([tmp_path], []).version(tmp_path.as_uri())
    assert len(os.listdir("/dev/fd")) < before + 50


def test_raw_json_is_sent_beside_a_null():
    assert to_json([msgspec.Raw(b"[1]"), None]) == b"[[1],null]"


async def test_a_forward_that_is_called_wrongly_fails_the_handoff(cast):
    ann, bo = await cast("ann"), await cast("bo")

    async def handle(task):
        await task.forward(ann.name, "go on", open_point="misspelt")

    async with working(bo, handle):
        handoff = await ann.offer(bo.name, brief())
        with pytest.raises(HandoffEnded, match="open_point"):
            await asyncio.wait_for(handoff.result(), 10)
