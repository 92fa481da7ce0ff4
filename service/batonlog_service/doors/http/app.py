"""The HTTP API's operations."""

import asyncio
import codecs
import re
from collections import Counter
from collections.abc import Coroutine, Sequence
from functools import cache, partial
from hashlib import sha256
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec.structs import asdict
from starlette.applications import Starlette
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from batonlog import Agent, BatonlogError
from batonlog.errors import refusal
from batonlog_events import protocol as p
from batonlog_events.limits import EVENT_BYTES_MAX, ID_LENGTH_MAX
from batonlog_events.queries import parse_query
from batonlog_events.verdict import Refusal
from batonlog_service.doors import calls
from batonlog_service.doors.gateway import Gateway
from batonlog_service.doors.http import shapes
from batonlog_service.doors.http.journal import Journal
from batonlog_service.doors.http.openapi import openapi
from batonlog_service.doors.http.problems import on_error, problem
from batonlog_service.doors.http.stream import ChangeStream
from batonlog_service.doors.serving import while_connected
from batonlog_service.workspace import Workspace

Value = TypeVar("Value")

# RFC 8941's string, as the draft has it; or the same without quotes, as most clients send it.
_KEY = re.compile(r'"((?:[ !#-\[\]-~]|\\["\\])+)"|([!#-~][ -~]*)')
# A file may end in a line break and start with a byte order mark; neither counts.
_EVENT_BODY_BYTES_MAX = EVENT_BYTES_MAX + 8
_decode_batch = msgspec.json.Decoder(
    Annotated[list[msgspec.Raw], msgspec.Meta(max_length=shapes.BATCH_EVENTS_MAX)]
).decode


class _AnyText(PathConvertor):
    regex = r"[\s\S]+"


register_url_convertor("any_text", _AnyText())


def api_route(workspace: Workspace) -> Route:
    api, at = _Api(workspace), shapes.PREFIX
    routes = [
        Route(f"{at}/events", api.publish, methods=["POST"]),
        Route(f"{at}/batches", api.publish_batch, methods=["POST"]),
        Route(f"{at}/inbox", api.inbox),
        Route(f"{at}/handoffs/{{id:any_text}}", api.handoff),
        Route(f"{at}/changes", api.changes),
        Route(f"{at}/queries", api.query, methods=["POST"]),
        Route(f"{at}/openapi.json", _describe),
    ]
    errors = BatonlogError, HTTPException, ClientDisconnect, Exception
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, on_error))
    # A `Mount` would not match an ID with a line break in it.
    return Route(f"{at}/{{rest:any_text}}", app)


class _Api:
    def __init__(self, workspace: Workspace) -> None:
        self._gateway, self._journal = Gateway(workspace, via="http"), Journal(workspace)
        self._streams: Counter[str] = Counter()

    async def publish(self, request: Request) -> Response:
        agent, _ = await self._open(request, shapes.NoParameters)
        body = await _body(request, _EVENT_BODY_BYTES_MAX)
        if keys := request.headers.getlist("idempotency-key"):
            body = _under_key(body, keys)
        published = await _publish(agent, body)
        return _json(published) if published.applied else problem(published)

    async def publish_batch(self, request: Request) -> Response:
        agent, _ = await self._open(request, shapes.NoParameters)
        if "idempotency-key" in request.headers:
            raise refusal("invalid_request", "a batch takes no Idempotency-Key; give each an `id`")
        try:
            events = _decode_batch(await _body(request, shapes.BATCH_BYTES_MAX))
        except (ValueError, RecursionError) as error:
            raise refusal("invalid_request", f"a batch is an array of events: {error}") from None
        # Tasks start in this order, and each has sent its event before it first waits.
        return _json(await asyncio.gather(*(_publish(agent, bytes(event)) for event in events)))

    async def inbox(self, request: Request) -> Response:
        agent, asked = await self._open(request, shapes.InboxParameters)
        known = request.headers.get("if-none-match")

        def enough(items: Sequence[p.InboxItem]) -> bool:
            return _etag(items) not in known if known else calls.has_news(items)

        looking = calls.inbox(agent, asked.limit, asked.wait, enough)
        items = await (self._held(request, looking) if asked.wait else looking)
        response = Response(status_code=304) if known and not enough(items) else _json(items)
        response.headers["ETag"] = _etag(items)
        return response

    async def handoff(self, request: Request) -> Response:
        agent, asked = await self._open(request, shapes.HandoffParameters)
        handoff = request.path_params["id"]
        if asked.wait:
            await self._held(request, calls.wait(agent, handoff, asked.wait))
        return _json(await agent.show(handoff))

    async def query(self, request: Request) -> Response:
        agent, _ = await self._open(request, shapes.NoParameters)
        try:
            query = parse_query(await _body(request, _EVENT_BODY_BYTES_MAX))
        except Refusal as invalid:
            raise refusal(invalid.code, invalid.message) from None
        return _json(await agent.query(query, msgspec.Raw))

    async def changes(self, request: Request) -> Response:
        agent, asked = await self._open(request, shapes.StreamParameters)
        # A browser reconnects to the same URL, so the header is the newer of the two.
        if last := request.headers.get("last-event-id"):
            asked = _converted(asdict(asked) | {"after": last}, shapes.StreamParameters)
        head = await self._journal.head()
        # Refuses an agent that was revoked up to `head`. The stream itself sees the rest.
        await (calls.wait(agent, asked.handoff, 0) if asked.handoff else agent.inbox(limit=1))
        if self._streams[agent.name] >= shapes.STREAMS_PER_AGENT_MAX:
            message = f"an agent may have {shapes.STREAMS_PER_AGENT_MAX} streams open; close one"
            raise refusal("too_many_streams", message)
        check = partial(self._gateway.tokens.check, request.headers.get("authorization"))
        on_close = partial(self._streams.subtract, [agent.name])
        stream = ChangeStream(
            self._journal, agent, asked.handoff, asked.after, head, check, on_close
        )
        self._streams[agent.name] += 1
        return stream

    async def _open(self, request: Request, parameters: type[Value]) -> tuple[Agent, Value]:
        agent = await self._gateway.authenticate(request.headers.get("authorization"))
        given = request.query_params
        if len(given.multi_items()) > len(given):
            raise refusal("invalid_request", "a parameter is given twice")
        return agent, _converted(dict(given), parameters)

    async def _held(self, request: Request, waiting: Coroutine[Any, Any, Value]) -> Value:
        """A long poll ends with its client, and tells nothing to a token revoked meanwhile."""
        value = await while_connected(request, waiting)
        self._gateway.tokens.check(request.headers.get("authorization"))
        return value


async def _describe(request: Request) -> Response:
    return _json(_openapi_text())


@cache
def _openapi_text() -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(openapi()))


async def _publish(agent: Agent, body: bytes) -> shapes.Published:
    verdict, tasks = await calls.publish(agent, body)
    return shapes.Published(**asdict(verdict), tasks=tasks or ())


async def _body(request: Request, limit: int) -> bytes:
    too_large = refusal("too_large", f"the body is over the limit of {limit // 1024:,} KiB")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for piece in request.stream():
        if len(body) + len(piece) > limit:
            raise too_large
        body += piece
    return bytes(body).removeprefix(codecs.BOM_UTF8).strip()


def _under_key(body: bytes, headers: list[str]) -> bytes:
    """The key is the event's ID, so it holds for ever and through every other door."""
    match = _KEY.fullmatch(headers[0]) if len(headers) == 1 else None
    key = match and (match[2] or re.sub(r"\\(.)", r"\1", match[1]))
    if not key or len(key) > ID_LENGTH_MAX:
        rule = f"1 to {ID_LENGTH_MAX} printable ASCII characters"
        raise refusal("invalid_request", f"send one Idempotency-Key, of {rule}")
    try:
        fields = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        if "id" in fields and msgspec.json.decode(fields["id"]) != key:
            raise refusal("invalid_request", "the Idempotency-Key and the event's `id` differ")
    except (ValueError, RecursionError):
        return body  # The service says what is wrong with it.
    if "id" in fields:
        return body
    return b'{"id":%s%s%s' % (msgspec.json.encode(key), b"," if fields else b"", body[1:])


def _converted(fields: dict[str, Any], kind: type[Value]) -> Value:
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        raise refusal("invalid_request", f"a parameter is wrong: {str(error)[:400]}") from None


def _etag(items: Sequence[p.InboxItem]) -> str:
    return f'"{sha256(msgspec.json.encode(items)).hexdigest()[:32]}"'


def _json(value: Any) -> Response:
    headers = {"Cache-Control": "no-store"}
    return Response(msgspec.json.encode(value), headers=headers, media_type="application/json")
