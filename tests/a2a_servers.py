"""Servers on loopback for the A2A tests: ours, and one made only of the A2A library."""

import asyncio
import socket
from contextlib import asynccontextmanager, nullcontext

import no_telemetry  # noqa: F401  # isort: skip

import httpx
import uvicorn
from a2a import types as a2a
from a2a.client import ClientConfig, create_client
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from google.protobuf.json_format import ParseDict
from starlette.applications import Starlette

from batonlog_service.a2a.app import a2a_app
from batonlog_service.a2a.card import agent_card
from batonlog_service.doors.tokens import Tokens


@asynccontextmanager
async def serving(app_for):
    listening = socket.create_server(("127.0.0.1", 0))
    # Unlike uvloop, asyncio does not set this for such a socket, and each answer would lag.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://127.0.0.1:{listening.getsockname()[1]}/"
    config = uvicorn.Config(app_for(url), log_config=None, timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    server.capture_signals = nullcontext
    running = asyncio.create_task(server.serve([listening]))
    try:
        yield url
    finally:
        server.should_exit = True
        await running


def door_to(service, recipient, **options):
    return serving(lambda url: a2a_app(service.workspace, recipient.name, url, **options))


def token_of(service, agent):
    return Tokens(service.workspace).add(agent.name)[0]


@asynccontextmanager
async def calling(url, token, streaming=False):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with httpx.AsyncClient(headers=headers, timeout=60) as http:
        yield await create_client(url, ClientConfig(streaming=streaming, httpx_client=http))


def request(*parts, wait=True, ours=None, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    message = {"messageId": "always-the-same", "role": "ROLE_USER", "parts": parts, **fields}
    if ours is not None:
        message["metadata"] = {"batonlog": ours}
    body = {"message": message, "configuration": {"returnImmediately": not wait}}
    return ParseDict(body, a2a.SendMessageRequest())


async def send(client, *parts, **options):
    (reply,) = [reply async for reply in client.send_message(request(*parts, **options))]
    return reply.task if reply.HasField("task") else reply.message


class Stranger(AgentExecutor):
    """An A2A agent that knows nothing of batonlog, and so drops no repeated message."""

    def __init__(self, behaviour):
        self.behaviour, self.messages, self.cancelled = behaviour, [], []
        self.store = InMemoryTaskStore()
        # Each says what becomes of one SendMessage: "refused" before, or "lost" after it arrives.
        self.faults = []

    async def execute(self, context, event_queue):
        self.messages.append(context.message)
        if context.current_task is None:
            status = a2a.TaskStatus(state=a2a.TaskState.TASK_STATE_SUBMITTED)
            names = {"id": context.task_id, "context_id": context.context_id}
            await event_queue.enqueue_event(
                a2a.Task(status=status, history=[context.message], **names)
            )
        await self.behaviour(TaskUpdater(event_queue, context.task_id, context.context_id), context)

    async def cancel(self, context, event_queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    def app(self, url):
        card, faults = agent_card("stranger", url, False, None), self.faults

        class Handler(DefaultRequestHandler):
            async def on_message_send(self, params, context):
                fault = faults.pop(0) if faults else None
                reply = (
                    None if fault == "refused" else await super().on_message_send(params, context)
                )
                if fault:
                    raise a2a.InternalError
                return reply

        handler = Handler(self, self.store, card)
        routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]
        return Starlette(routes=routes)


def saying(updater, text):
    return updater.new_agent_message([a2a.Part(text=text)])
