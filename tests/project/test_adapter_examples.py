"""The adapters' examples. They run in this process, since their libraries are slow to import."""

import asyncio
import runpy

import pytest

import no_telemetry  # noqa: F401  # isort: skip

from faststream import TestApp
from faststream.nats import TestNatsBroker

from batonlog import otel
from checkout import set_up_example
from working import brief


@pytest.fixture
def run(shared, monkeypatch):
    monkeypatch.setenv("BATONLOG_DATA", str(shared.folder))
    for name in ("BATONLOG_URL", "BATONLOG_CREDS"):
        monkeypatch.delenv(name, raising=False)

    async def run(name):
        return await asyncio.to_thread(runpy.run_path, str(set_up_example(shared, name)))

    yield run
    otel.uninstrument()


PRINTED = {
    "a2a_both_ways.py": [
        "Task greeting-1: Hallo Welt, for partner",
        "Through the bridge: Hallo Welt, for partner",
    ],
    "openai_agents_tools.py": [
        "Drafting: An apology",
        "Mailing customer 42: We are sorry.",
        "Result: The customer has our apology.",
    ],
    "langgraph_node.py": [
        "Writing: The weather",
        "Asked: For which town?",
        *["Article: It will rain in Bergen."] * 2,
    ],
    "one_trace.py": [
        "offer planner",
        "  process planner",
        "    offer triage",
        "      process triage",
        "        forward packer",
        "          process packer",
        "            complete",
        "    complete",
    ],
}


@pytest.mark.parametrize("name", PRINTED)
async def test_an_example_prints_what_it_promises(run, name, capsys):
    await run(name)
    assert capsys.readouterr().out.splitlines() == PRINTED[name]


async def test_the_faststream_app(run, cast, monkeypatch):
    # Never dialled: the app's own broker is replaced by FastStream's in-memory one.
    monkeypatch.setenv("APP_NATS_URL", "nats://127.0.0.1:0")
    example, buyer = await run("faststream_app.py"), await cast("buyer")
    async with TestNatsBroker(example["broker"], connect_only=True), TestApp(example["app"]):
        handoff = await buyer.offer("pricer", brief({"seats": 3}))
        assert await handoff.result() == {"total": 120}
