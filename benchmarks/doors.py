"""What each door costs: one handoff, and one read of it, at three sizes of brief.

A handoff is the sender's whole wait, from offer to result, through that door. Its worker is always
the SDK's, in another process. Calls go one at a time; the figures are medians, in milliseconds.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager

from batonlog.encoding import new_id
from batonlog.local_service import BATONLOG
from batonlog.spawning import spawn
from batonlog.threads import run_loop
from batonlog_events.limits import MIB
from batonlog_service.doors.tokens import Tokens
from batonlog_service.scratch import scratch_service

os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"

SIZES = {"100 B": 100, "10 KB": 10_000, "1 MiB": MIB - 4096}
WORKER = """
from batonlog import Agent
worker = Agent("worker")
@worker.handler()
async def work(task):
    return "done"
worker.run()
"""


def offer(goal):
    return {"handoff": new_id(), "to": "worker", "brief": {"goal": goal, "next_step": "Do it"}}


def bearer(service):
    return {"Authorization": f"Bearer {Tokens(service.workspace).add('sender')[0]}"}


@contextmanager
def child(service, *command):
    with spawn(command, env=service.env, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()


def address_of(process):
    return process.stdout.readline().decode().split()[1]


# Each door yields `hand_off(goal)`, which returns an ID and the result, and `read(id)`, which
# returns whether that handoff is complete.


@asynccontextmanager
async def sdk(service):
    async with service.agent("sender") as agent:

        async def hand_off(goal):
            handoff = await agent.offer("worker", offer(goal)["brief"])
            return handoff.id, await handoff.result()

        async def read(name):
            return (await agent.show(name)).state == "completed"

        yield hand_off, read


@asynccontextmanager
async def blocking_sdk(service):
    with service.blocking_agent("sender") as agent:

        async def hand_off(goal):
            handoff = agent.offer("worker", offer(goal)["brief"])
            return handoff.id, handoff.result()

        async def read(name):
            return agent.show(name).state == "completed"

        yield hand_off, read


@asynccontextmanager
async def cli(service):
    def run(*arguments, input=b""):
        return json.loads(service.cli(*arguments, "--as", "sender", input=input).stdout)

    async def hand_off(goal):
        event = offer(goal)
        run("publish", input=json.dumps({"type": "offer", **event}))
        return event["handoff"], run("wait", event["handoff"])

    async def read(name):
        return run("show", name, "--json")["state"] == "completed"

    yield hand_off, read


@asynccontextmanager
async def http(service):
    import httpx

    api, headers = f"{service.running.http}/v1", bearer(service)
    async with httpx.AsyncClient(base_url=api, headers=headers, timeout=60, trust_env=False) as web:

        async def hand_off(goal):
            event = offer(goal)
            await web.post("/events", json={"type": "offer", **event})
            ended = await web.get(f"/handoffs/{event['handoff']}?wait=30")
            return event["handoff"], ended.json()["result"]

        async def read(name):
            return (await web.get(f"/handoffs/{name}")).json()["state"] == "completed"

        yield hand_off, read


def through_tools(client):
    async def call(tool, **arguments):
        return (await client.call_tool(tool, arguments)).structured_content

    async def hand_off(goal):
        await call("offer", **(event := offer(goal)))
        return event["handoff"], (await call("wait", handoff=event["handoff"]))["result"]

    async def read(name):
        return (await call("show", handoff=name))["state"] == "completed"

    return hand_off, read


@asynccontextmanager
async def mcp_stdio(service):
    from mcp import Client, StdioServerParameters

    arguments = [*BATONLOG[1:], "mcp", "--as", "sender"]
    server = StdioServerParameters(command=BATONLOG[0], args=arguments, env=service.env)
    async with Client(server) as client:
        yield through_tools(client)


@asynccontextmanager
async def mcp_http(service):
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    with child(service, *BATONLOG, "mcp", "--as", "sender", "--port", "0") as server:
        async with (
            httpx2.AsyncClient(headers=bearer(service), timeout=60, trust_env=False) as web,
            Client(streamable_http_client(address_of(server), http_client=web)) as client,
        ):
            yield through_tools(client)


@asynccontextmanager
async def a2a(service):
    import httpx
    from a2a import types
    from a2a.client import ClientConfig, create_client

    with child(service, *BATONLOG, "a2a", "serve", "worker", "--listen", "127.0.0.1:0") as server:
        async with httpx.AsyncClient(headers=bearer(service), timeout=60, trust_env=False) as web:
            config = ClientConfig(streaming=False, httpx_client=web)
            client = await create_client(address_of(server), config)

            async def hand_off(goal):
                parts = [types.Part(text=goal)]
                message = types.Message(message_id=new_id(), role=types.Role.ROLE_USER, parts=parts)
                request = types.SendMessageRequest(message=message)
                [reply] = [reply async for reply in client.send_message(request)]
                return reply.task.id, reply.task.artifacts[0].parts[0].text

            async def read(name):
                task = await client.get_task(types.GetTaskRequest(id=name))
                return task.status.state == types.TaskState.TASK_STATE_COMPLETED

            yield hand_off, read


DOORS = {door.__name__: door for door in (sdk, blocking_sdk, cli, http, mcp_stdio, mcp_http, a2a)}


async def medians(hand_off, read, size, options):
    handoffs, reads, end = [], [], time.monotonic() + options.seconds
    while len(reads) < options.calls and (len(reads) < 3 or time.monotonic() < end):
        goal = os.urandom(size // 2).hex()
        start = time.perf_counter()
        name, result = await hand_off(goal)
        middle = time.perf_counter()
        is_complete = await read(name)
        reads.append(time.perf_counter() - middle)
        handoffs.append(middle - start)
        if result != "done" or not is_complete:
            raise RuntimeError(f"the handoff {name} gave {result!r}")
    return {
        "handoff_ms": round(statistics.median(handoffs) * 1000, 2),
        "read_ms": round(statistics.median(reads) * 1000, 2),
        "calls": len(reads),
    }


async def main(service, options):
    figures = {}
    for name in options.doors:
        async with asyncio.timeout(300), DOORS[name](service) as (hand_off, read):
            await hand_off("warm up")
            figures[name] = {
                label: await medians(hand_off, read, size, options) for label, size in SIZES.items()
            }
        print(name, figures[name], file=sys.stderr)
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--doors", nargs="+", choices=DOORS, default=list(DOORS))
    parser.add_argument("--calls", type=int, default=200, help="for each door and size, at most")
    parser.add_argument("--seconds", type=float, default=1.5, help="the same, but three at least")
    options = parser.parse_args()
    with scratch_service() as service:
        service.add("sender", "worker")
        with child(service, sys.executable, "-c", WORKER):
            print(json.dumps(run_loop(main(service, options))))
