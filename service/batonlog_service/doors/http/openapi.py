"""The HTTP API's OpenAPI document."""

from importlib.metadata import version
from typing import Any

from batonlog_events import protocol as p
from batonlog_events.events import Event
from batonlog_events.limits import ID_LENGTH_MAX, Id
from batonlog_service.doors.http import shapes
from batonlog_service.doors.schemas import Schema, components, inline_schema

_PROBLEMS = {
    400: "The request or its event is malformed.",
    401: "The token is missing, unknown, revoked or expired.",
    403: "The agent has been revoked, or lacks the right.",
    404: "The agent is party to no such handoff.",
    409: "Refused in the present state, or the handoff's ID is used for other content.",
    413: "The body is too large.",
    422: "The Idempotency-Key, or the event's ID, is used for other content.",
    429: "The agent's intake quota is full, or it has too many streams.",
    503: "The broker can't be reached, or the projections are behind.",
    504: "No answer yet. An event may still be applied: send it again under the same ID.",
}
_ALWAYS = (400, 401, 403, 503, 504)
_EXAMPLE = {
    "type": "offer",
    "handoff": "report-7",
    "to": "writer",
    "brief": {"goal": "A one-page report", "next_step": "Draft it"},
}


def openapi() -> Schema:
    types = {
        "event": Event,
        "query": p.Query,
        "published": shapes.Published,
        "problem": shapes.Problem,
        "inbox": list[p.InboxItem],
        "handoff": p.HandoffView,
        "move": shapes.Move,
    }
    found, schemas = components(list(types.values()), "#/components/schemas")
    of = dict(zip(types, found, strict=True))
    schemas |= {"Event": of["event"], "Query": of["query"]}
    event, query = ({"$ref": f"#/components/schemas/{name}"} for name in ("Event", "Query"))
    key = {"type": "string", "pattern": f'^[!#-~][ -~]{{0,{ID_LENGTH_MAX - 1}}}$|^".+"$'}
    item = {"anyOf": [event, {"description": "Anything else is refused in its own verdict."}]}
    batch = {"type": "array", "items": item, "maxItems": shapes.BATCH_EVENTS_MAX}
    paths = {
        "/events": {
            "post": _operation(
                "publish",
                "Publish one event and get its verdict.",
                "A repeat gets the first verdict, with `duplicate` true and never with `go`. "
                "Act on an accept or an effect only if `go` is true.",
                _content(of["published"]),
                (404, 409, 413, 422, 429),
                [_header("Idempotency-Key", "Becomes the event's ID. It never expires.", key)],
                {"application/json": {"schema": event, "example": _EXAMPLE}},
            )
        },
        "/batches": {
            "post": _operation(
                "publishBatch",
                "Publish events, to be decided in order.",
                "Each gets its own verdict, also a malformed one. A batch is no transaction.",
                _content({"type": "array", "items": of["published"]}),
                (413,),
                body=_content(batch),
            )
        },
        "/inbox": {
            "get": _operation(
                "inbox",
                "List what awaits the agent.",
                "With `wait` it answers once there is an item other than held work; "
                "with `If-None-Match` too, once the inbox differs from that ETag.",
                _content(of["inbox"]),
                (),
                [*_query(shapes.InboxParameters), _header("If-None-Match", "An earlier ETag.")],
            )
        },
        "/handoffs/{id}": {
            "get": _operation(
                "show",
                "Get a handoff: its state, who is responsible, its brief and its result.",
                "With `wait` it answers once the handoff has ended, has a question from its "
                "holder, or has the answer to the caller's question.",
                _content(of["handoff"]),
                (404,),
                [
                    {"name": "id", "in": "path", "required": True, "schema": inline_schema(Id)},
                    *_query(shapes.HandoffParameters),
                ],
            )
        },
        "/changes": {
            "get": _operation(
                "changes",
                "Follow the agent's handoffs as server-sent events.",
                "First `ready`, then a `change` (a `Move`) for each step. `refused` (a verdict) "
                "ends the stream. It resumes after any event's ID, with no gap and no repeat.",
                {"text/event-stream": {"schema": {"type": "string"}}},
                (404, 429),
                [*_query(shapes.StreamParameters), _header("Last-Event-ID", "Overrides `after`.")],
            )
        },
        "/queries": {
            "post": _operation(
                "query",
                "Ask any other query: approvals, rights, grants, and for auditors SQL.",
                'For SQL: `{"query": "audit", "request": {"op": "sql", "sql": "SELECT 1"}}`.',
                _content({}),
                (404, 409, 413),
                body=_content(query),
            )
        },
    }
    paths["/inbox"]["get"]["responses"]["304"] = {"description": "The inbox is as it was."}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "batonlog",
            "version": version("batonlog"),
            "description": "Durable, auditable handoffs between agents.",
        },
        "servers": [{"url": shapes.PREFIX}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "token": {
                    "type": "http",
                    "scheme": "bearer",
                    "description": "From `batonlog token add NAME`.",
                }
            },
            "responses": {
                f"Problem{status}": {
                    "description": text,
                    "content": _content(of["problem"], "application/problem+json"),
                }
                for status, text in _PROBLEMS.items()
            },
        },
    }


def _operation(
    name: str,
    summary: str,
    description: str,
    answer: Schema,
    problems: tuple[int, ...],
    parameters: list[Schema] | None = None,
    body: Schema | None = None,
) -> Schema:
    responses: Schema = {"200": {"description": "Done.", "content": answer}}
    for status in sorted((*_ALWAYS, *problems)):
        responses[str(status)] = {"$ref": f"#/components/responses/Problem{status}"}
    return {
        "operationId": name,
        "summary": summary,
        "description": description,
        "parameters": parameters or [],
        **({"requestBody": {"required": True, "content": body}} if body else {}),
        "responses": responses,
    }


def _content(schema: Schema, media_type: str = "application/json") -> Schema:
    return {media_type: {"schema": schema}}


def _header(name: str, description: str, schema: Schema | None = None) -> Schema:
    schema = schema or {"type": "string"}
    return {"name": name, "in": "header", "description": description, "schema": schema}


def _query(parameters: Any) -> list[Schema]:
    fields = inline_schema(parameters)["properties"]
    return [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
