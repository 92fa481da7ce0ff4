"""Calls to one remote A2A agent."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
from a2a import types as a2a
from a2a.client import (
    A2ACardResolver,
    A2AClientError,
    Client,
    ClientCallContext,
    ClientConfig,
    ClientFactory,
)
from a2a.utils.errors import A2AError, InternalError

from batonlog.errors import BatonlogError, Fail, Retry
from batonlog_events.limits import MIB

Value = TypeVar("Value")

_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_PAGE_SIZE, _PAGES_MAX = 100, 10
# Generous, since some agents ignore `returnImmediately` and answer when they have finished.
_TIMEOUT = httpx.Timeout(300, connect=10)
# A page of tasks holds a hundred briefs.
_ANSWER_BYTES_MAX = 256 * MIB
# httpx would send even these, and the token, to a proxy that the environment names.
_NO_PROXY = dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]"))
# The worker's concurrency is the limit; beyond httpx's own, calls would queue unseen.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20)
# An event's `trace` may be any text, and a header can't.
_TRACEPARENT = re.compile("[0-9a-f-]+")


class RemoteFailure(Fail, BatonlogError):
    """The remote agent refused the work, or failed at it."""


class _BoundedClient(httpx.AsyncClient):
    """httpx reads, and unpacks, an answer of any size into memory."""

    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        chunks, size, options["stream"] = [], 0, True
        async with aclosing(await super().send(request, **options)) as answer:
            async for chunk in answer.aiter_bytes():
                if (size := size + len(chunk)) > _ANSWER_BYTES_MAX:
                    raise RemoteFailure(
                        f"the A2A agent's answer is larger than {_ANSWER_BYTES_MAX // MIB} MiB"
                    )
                chunks.append(chunk)
        answer.headers.pop("content-encoding", None)
        return httpx.Response(
            answer.status_code, headers=answer.headers, content=b"".join(chunks), request=request
        )


def may_pass(error: A2AError) -> bool:
    """Whether the same call may well work a little later."""
    if isinstance(cause := error.__cause__, httpx.HTTPStatusError):
        return cause.response.status_code in (408, 429) or cause.response.status_code >= 500
    return isinstance(error, InternalError) or (
        isinstance(error, A2AClientError) and isinstance(cause, httpx.TransportError)
    )


def _origin(url: str) -> tuple[str, str, int | None]:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise ValueError(f"{url!r} is not a URL: {error}") from None
    return parsed.scheme, parsed.host, parsed.port


class Remote:
    def __init__(self, url: str, token: str | None, patience: float) -> None:
        # The URL and the text of httpx's errors end up in the ledger, where no secret may.
        if "@" in urlsplit(url).netloc:
            raise ValueError("an A2A agent's URL must hold no password; give a token instead")
        if not re.fullmatch("[ -~]*", token := (token or "").strip()):
            raise ValueError("the token must be one line of printable ASCII")
        if _origin(url)[0] not in ("http", "https"):
            raise ValueError(f"an A2A agent's URL starts with http:// or https://, unlike {url!r}")
        self.url, self._has_token, self._patience = url.rstrip("/"), bool(token), patience
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http = _BoundedClient(
            headers=headers, timeout=_TIMEOUT, limits=_LIMITS, mounts=_NO_PROXY
        )
        self._client: Client | None = None

    async def close(self) -> None:
        await self._http.aclose()

    async def client(self) -> Client:
        if self._client is None:
            card = await A2ACardResolver(self._http, self.url).get_agent_card()
            if self._has_token:
                self._keep_own_interfaces(card)
            if not any(i.protocol_binding in _BINDINGS for i in card.supported_interfaces):
                raise RemoteFailure(f"the card at {self.url} offers neither JSONRPC nor HTTP+JSON")
            config = ClientConfig(
                streaming=False,
                polling=True,
                httpx_client=self._http,
                supported_protocol_bindings=_BINDINGS,
            )
            self._client = ClientFactory(config).create(card)
        return self._client

    def _keep_own_interfaces(self, card: a2a.AgentCard) -> None:
        """The token is for the host that the operator named, whatever the card says."""
        named = list(card.supported_interfaces)
        own = [interface for interface in named if _origin(interface.url) == _origin(self.url)]
        if not own:
            elsewhere = ", ".join(interface.url for interface in named)
            raise RemoteFailure(
                f"the card at {self.url} sends callers to {elsewhere}, which the token is not for"
            )
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(own)

    async def patiently(self, call: Callable[..., Awaitable[Value]], *arguments: Any) -> Value:
        """Repeats a call through an outage. Past its patience, that costs the attempt."""
        give_up_at, pause = time.monotonic() + self._patience, 0.05
        while True:
            try:
                return await call(*arguments)
            except A2AError as error:
                if not may_pass(error):
                    raise
                if time.monotonic() >= give_up_at:
                    raise Retry(f"the A2A agent at {self.url} is not answering: {error}") from None
            await asyncio.sleep(pause := min(pause * 2, 2.0))

    async def send(self, message: a2a.Message, trace: str | None) -> a2a.Task | a2a.Message:
        headers = {"traceparent": trace} if trace and _TRACEPARENT.fullmatch(trace) else None
        context = ClientCallContext(service_parameters=headers)
        request = a2a.SendMessageRequest(message=message)
        (reply,) = [r async for r in (await self.client()).send_message(request, context=context)]
        return reply.task if reply.HasField("task") else reply.message

    async def get(self, task_id: str) -> a2a.Task:
        return await (await self.client()).get_task(a2a.GetTaskRequest(id=task_id))

    async def cancel(self, task_id: str) -> None:
        await (await self.client()).cancel_task(a2a.CancelTaskRequest(id=task_id))

    async def tasks(self, state: a2a.TaskState | None = None) -> AsyncIterator[a2a.Task]:
        """The most recent ones. None from an agent that does not list its tasks."""
        client, token = await self.client(), ""
        for _ in range(_PAGES_MAX):
            request = a2a.ListTasksRequest(status=state, page_size=_PAGE_SIZE, page_token=token)
            try:
                page = await client.list_tasks(request)
            except A2AError as error:
                if may_pass(error):
                    raise
                return
            for task in page.tasks:
                yield task
            if not (token := page.next_page_token):
                return

    async def started_by(self, message_id: str) -> a2a.Task | None:
        async for task in self.tasks():
            if task.history and task.history[0].message_id == message_id:
                return await self.get(task.id)
        return None
