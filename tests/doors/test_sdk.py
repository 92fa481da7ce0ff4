"""The doors with the agent's own key behind them: the SDK, its blocking twin, and the CLI."""

import asyncio
import json
import subprocess
import sys

import msgspec
import pytest

from batonlog import Pending
from door_contract import EventContract


async def fields_of(publishing):
    try:
        return msgspec.to_builtins(await publishing)
    except Pending as pending:
        return msgspec.to_builtins(pending.verdict)


class TestSdk(EventContract):
    @pytest.fixture
    def door(self, sender):
        return lambda event: fields_of(sender.publish(event))


class TestBlockingSdk(EventContract):
    @pytest.fixture
    def door(self, shared, sender):
        with shared.blocking_agent(sender.name) as agent:
            yield lambda event: fields_of(asyncio.to_thread(agent.publish, event))


class TestCli(EventContract):
    @pytest.fixture
    def door(self, shared, sender):
        async def send(event):
            command = "publish", "--as", sender.name
            done = await asyncio.to_thread(shared.cli, *command, input=json.dumps(event))
            return json.loads(done.stdout)

        return send


def test_importing_the_sdk_loads_no_library_of_a_door():
    code = "import sys, batonlog; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert {"batonlog", "nats", "msgspec"} <= loaded
    assert not loaded & {
        "a2a", "agents", "batonlog_projections", "batonlog_service", "duckdb", "faststream",
        "httpx", "langchain_core", "langgraph", "mcp", "openai", "opentelemetry", "pyarrow",
        "pydantic", "starlette", "uvicorn",
    }  # fmt: skip
