"""Where the defaults of httpx and the A2A SDK would not do."""

import asyncio
import gzip
import json
from contextlib import asynccontextmanager

import pytest

import no_telemetry  # noqa: F401  # isort: skip

from a2a.types import Message

from batonlog.a2a import Bridge, bridge, remote
from batonlog.a2a.remote import Remote, RemoteFailure
from waiting import eventually


@asynccontextmanager
async def answering(result):
    """An agent that gives every call this result, gzipped. Yields its URL and the calls' heads."""
    calls = []

    async def answer(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = {
            "supportedInterfaces": [
                {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
            ]
        }
        if head.startswith(b"post"):
            await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
            calls.append(head)
            body = {"jsonrpc": "2.0", "id": 1, "result": result}
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n")
        writer.write(gzip.compress(json.dumps(body).encode()))
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield url, calls


@asynccontextmanager
async def calling(url, token=None):
    agent = Remote(url, token, patience=0)
    try:
        yield agent
    finally:
        await agent.close()


async def test_an_answer_is_limited_by_its_unpacked_size(monkeypatch):
    async with answering({"id": "x" * 5000}) as (url, _), calling(url) as agent:
        assert len((await agent.get("x")).id) == 5000
        monkeypatch.setattr(remote, "_ANSWER_BYTES_MAX", 4000)
        with pytest.raises(RemoteFailure, match="larger than"):
            await agent.get("x")


async def test_a_token_for_this_machine_goes_through_no_proxy(monkeypatch):
    async with answering({"id": "a"}) as (url, calls), answering({}) as (proxy, proxied):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        async with calling(url, "secret") as agent:
            await agent.get("a")
    assert b"bearer secret" in calls[0] and not proxied


@pytest.mark.parametrize("trace", [f"00-{'a' * 32}-{'b' * 16}-01", "café", "two\nlines"])
async def test_only_a_well_formed_trace_becomes_a_header(trace):
    async with answering({"task": {"id": "a"}}) as (url, calls), calling(url) as agent:
        assert (await agent.send(Message(message_id="m"), trace)).id == "a"
    assert (b"traceparent" in calls[0]) == trace.startswith("00-")


async def test_sweeps_go_on_after_a_malformed_answer(cast, monkeypatch):
    monkeypatch.setattr(bridge, "_SWEEP_SECONDS", 0.01)
    async with answering({"tasks": 7}) as (url, calls):
        worker = Bridge(await cast("proxy"), url)
        running = asyncio.create_task(worker.serve())
        try:
            await eventually(lambda: len(calls) > 5)
        finally:
            worker.stop()
            await running
