"""An agent served over A2A, and the same A2A agent as a recipient of handoffs.

With `batonlog serve` running, and `batonlog[a2a]` installed:

    batonlog agent add translator partner editor remote-translator
    python examples/a2a_both_ways.py
"""

import asyncio
import os
import subprocess
import sys

os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"

import httpx
from a2a.client import ClientConfig, create_client
from a2a.types import Message, Part, Role, SendMessageRequest

from batonlog import Agent, Brief
from batonlog.a2a import Bridge

BATONLOG = [sys.executable, "-m", "batonlog_service"]

translator = Agent("translator")


@translator.handler()
async def translate(task):
    return f"Hallo Welt, for {task.sender}"


async def call_over_a2a(url, token):
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60) as http:
        client = await create_client(url, ClientConfig(streaming=False, httpx_client=http))
        message = Message(message_id="1", role=Role.ROLE_USER, parts=[Part(text="Hello world")])
        # With a handoff ID, sending this again is safe.
        message.metadata.update({"batonlog": {"handoff": "greeting-1"}})
        async for reply in client.send_message(SendMessageRequest(message=message)):
            print(f"Task {reply.task.id}:", reply.task.artifacts[0].parts[0].text)


async def offer_through_a_bridge(url, token):
    async with Agent("editor") as editor, Agent("remote-translator") as stand_in:
        bridge = Bridge(stand_in, url, token=token)
        bridging = asyncio.create_task(bridge.serve())
        handoff = await editor.offer("remote-translator", Brief("Hello world", "Translate it"))
        print("Through the bridge:", await handoff.result())
        bridge.stop()
        await bridging


async def main(url, token):
    async with translator:
        working = asyncio.create_task(translator.serve())
        await call_over_a2a(url, token)
        await offer_through_a_bridge(url, token)
        working.cancel()
        await asyncio.wait([working])


token = subprocess.check_output([*BATONLOG, "token", "add", "partner"], text=True).strip()
serve = [*BATONLOG, "a2a", "serve", "translator", "--listen", "127.0.0.1:0"]
with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
    try:
        _, url = server.stdout.readline().split()
        asyncio.run(main(url, token))
    finally:
        server.terminate()
