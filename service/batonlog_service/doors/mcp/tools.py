"""The tools: one for each event that an agent sends by hand, and those that read."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from batonlog import Agent, BatonlogError, Pending, Refused
from batonlog.encoding import to_json
from batonlog.errors import refusal
from batonlog_events import protocol as p
from batonlog_events.brief import Strict
from batonlog_events.events import EVENT_TYPES
from batonlog_events.limits import MIB, Count, Id
from batonlog_projections import catalog
from batonlog_service.auditor import Auditor
from batonlog_service.doors import calls
from batonlog_service.doors.mcp import answers
from batonlog_service.doors.mcp.answers import Answer
from batonlog_service.doors.schemas import Schema, inline_schema
from batonlog_service.projector.requests import Ready

Audience = Literal["everyone", "auditor", "admin"]
Wait = Annotated[float, Meta(ge=0, le=calls.WAIT_SECONDS_MAX, description="Seconds, at most.")]
RowLimit = Annotated[int, Meta(ge=1, le=10_000, description="Rows, at most.")]

# These need a key pair, a tool host or an upload, and so more than a model has at hand.
_NO_TOOL = ("register", "rotate", "redeem", "document")
_ADMIN_EVENTS = ("grant", "revoke_grant", "configure", "revoke")
_DOCUMENT_BYTES_MAX = 16 * MIB
_DOCUMENT_WINDOW = 50_000


@dataclass(frozen=True)
class Tool:
    name: str
    arguments: Any
    run: Callable[[Agent, dict[str, Any]], Awaitable[Answer]]
    read_only: bool
    # Only for the listing. The service decides what is allowed.
    audience: Audience = "everyone"
    description: str | None = None

    @cached_property
    def schema(self) -> Schema:
        schema = inline_schema(self.arguments)
        tag = self.arguments.__struct_config__.tag_field
        schema["properties"].pop(tag, None)
        schema["required"] = [name for name in schema.get("required", ()) if name != tag]
        if self.description:
            schema["description"] = self.description
        return schema

    async def call(self, agent: Agent, arguments: dict[str, Any]) -> Answer:
        try:
            return await self.run(agent, arguments)
        except (Refused, Pending) as error:
            verdict = error.verdict
        except BatonlogError as error:
            verdict = refusal("unavailable", str(error)).verdict
        return answers.of_verdict(self.name, verdict)


async def _publish(kind: str, agent: Agent, arguments: dict[str, Any]) -> Answer:
    if arguments.get("type", kind) != kind:
        raise refusal("invalid_event", "the tool's name is the event's type; leave `type` out")
    # Models fill optional fields with null.
    fields = {name: v for name, v in arguments.items() if v is not None or name != "id"}
    return answers.of_verdict(kind, *await calls.publish(agent, to_json(fields | {"type": kind})))


TOOLS = {
    kind: Tool(
        kind,
        struct,
        partial(_publish, kind),
        read_only=False,
        audience="admin" if kind in _ADMIN_EVENTS else "everyone",
    )
    for kind, struct in EVENT_TYPES.items()
    if kind not in _NO_TOOL
}

Body = Callable[[Agent, Any], Awaitable[Answer]]


def _tool(
    name: str, arguments: Any, audience: Audience = "everyone", read_only: bool = True
) -> Callable[[Body], Body]:
    """The function's docstring is what the model reads."""

    def register(body: Body) -> Body:
        async def run(agent: Agent, given: dict[str, Any]) -> Answer:
            try:
                asked = msgspec.convert(given, arguments)
            except msgspec.ValidationError as error:
                raise refusal("invalid_query", str(error)[:400]) from None
            return await body(agent, asked)

        description = " ".join((body.__doc__ or "").split())
        TOOLS[name] = Tool(name, arguments, run, read_only, audience, description)
        return body

    return register


class _Inbox(Strict, frozen=True):
    wait: Wait = 0
    limit: p.Limit = 50


@_tool("inbox", _Inbox)
async def _inbox(agent: Agent, asked: _Inbox) -> Answer:
    """List what awaits you: offers, questions, approvals, and the work that you hold.
    With `wait` it waits until there is more than held work."""
    return answers.of_inbox(await calls.inbox(agent, asked.limit, asked.wait), asked.limit)


class _Wait(Strict, frozen=True):
    handoff: Id
    # Below the minute after which many clients give up on a call.
    timeout: Wait = 45


@_tool("wait", _Wait)
async def _wait(agent: Agent, asked: _Wait) -> Answer:
    """Wait for a handoff's result, for a question from its holder, or for the answer to yours."""
    return answers.of_standing(await calls.wait(agent, asked.handoff, asked.timeout), agent.name)


@_tool("show", p.ShowQuery)
async def _show(agent: Agent, asked: p.ShowQuery) -> Answer:
    """Show a handoff: its state, who is responsible, its brief with all evidence, its result."""
    return answers.of_handoff(await agent.show(asked.handoff))


@_tool("can", p.CanQuery)
async def _can(agent: Agent, asked: p.CanQuery) -> Answer:
    """Check whether an action on an object would be allowed, and why. This is no `go`."""
    return answers.of_fields(await agent.query(asked, p.Permission))


@_tool("approvals", p.ApprovalsQuery)
async def _approvals(agent: Agent, asked: p.ApprovalsQuery) -> Answer:
    """List the effects that wait for approval, each with its arguments and digest."""
    found = await agent.query(asked, list[p.ApprovalView])
    return answers.of_list("approvals", found)


@_tool("grants", p.GrantsQuery)
async def _grants(agent: Agent, asked: p.GrantsQuery) -> Answer:
    """List your rights. An auditor sees everyone's."""
    return answers.of_list("grants", await agent.query(asked, list[p.GrantView]))


class _ReadDocument(p.DocumentQuery, frozen=True):
    offset: Annotated[int, Meta(ge=0, description="Characters to skip.")] = 0


@_tool("read_document", _ReadDocument)
async def _read_document(agent: Agent, asked: _ReadDocument) -> Answer:
    """Read a case's text document, by `handoff` or `case`; the latest version by default."""
    query = p.DocumentQuery(asked.name, asked.handoff, asked.case, asked.version)
    found = await agent.query(query, p.DocumentView)
    by_command = "use `batonlog document` to save it"
    if found.size > _DOCUMENT_BYTES_MAX:
        raise refusal("invalid_query", f"the document has {found.size:,} bytes; {by_command}")
    content = await agent.read_document(
        asked.name, handoff=asked.handoff, case=asked.case, version=found.version
    )
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise refusal("invalid_query", f"the document is not UTF-8 text; {by_command}") from None
    end = asked.offset + _DOCUMENT_WINDOW
    more = f"There is more: call again with `offset` {end}." if end < len(text) else None
    return answers.of_fields(msgspec.to_builtins(found) | {"text": text[asked.offset : end]}, more)


class _WriteDocument(Strict, frozen=True):
    name: Id
    text: str
    version: Annotated[int, Meta(ge=1, le=2**53)] = 1
    case: Id | None = None
    handoff: Id | None = None
    epoch: Count | None = None

    def __post_init__(self) -> None:
        if (self.case is None) == (self.handoff is None):
            raise ValueError("give either `case` or `handoff`")


@_tool("document", _WriteDocument, read_only=False)
async def _write_document(agent: Agent, asked: _WriteDocument) -> Answer:
    """Add a version of a case's text document: its opener by `case`, a holder by `handoff`."""
    fields = msgspec.structs.asdict(asked)
    source = await agent.put_document(content=fields.pop("text").encode(), **fields)
    return answers.of_fields(source, "Cite it under `sources` with this URI and version.")


class _Sql(Strict, frozen=True):
    query: str
    limit: RowLimit = 200


def _of_rows(found: p.Rows, limit: int) -> Answer:
    rows = [dict(zip(found.columns, row, strict=True)) for row in found.rows[: limit + 1]]
    return answers.of_list("rows", rows, limit)


@_tool("sql", _Sql, "auditor")
async def _sql(agent: Agent, asked: _Sql) -> Answer:
    """Run one read-only SELECT, in DuckDB's dialect, on the whole record. See `tables` first."""
    return _of_rows(await Auditor(agent).sql(asked.query), asked.limit)


class _Tables(Strict, frozen=True):
    table: str | None = None


@_tool("tables", _Tables, "auditor")
async def _tables(agent: Agent, asked: _Tables) -> Answer:
    """List the tables that `sql` can read; with `table`, what each of its columns means."""
    tables = {table.name: table for table in await Auditor(agent).tables()}
    if asked.table is None:
        return answers.of_list("tables", [{"name": n, "about": t.about} for n, t in tables.items()])
    if asked.table not in tables:
        raise refusal("invalid_query", f"the tables are {', '.join(tables)}")
    return answers.of_list("columns", tables[asked.table].columns)


class _Audit(Strict, frozen=True):
    question: str | None = None
    params: dict[str, str] = msgspec.field(default_factory=dict)
    limit: RowLimit = 200


@_tool("audit", _Audit, "auditor")
async def _audit(agent: Agent, asked: _Audit) -> Answer:
    """Answer a ready question, such as `conflicts` or `overdue`. With no `question`, list them."""
    if asked.question is None:
        known = catalog.questions().values()
        listed = [{"question": q.name, "asks": q.asks, "params": q.params} for q in known]
        return answers.of_list("questions", listed)
    request = Ready(asked.question, dict(asked.params), asked.limit + 1)
    return _of_rows(await Auditor(agent).ask(request, p.Rows), asked.limit)


class _Why(Strict, frozen=True):
    handoff: Id
    effect: Annotated[Id, Meta(description="An effect's key.")] | None = None
    claim: Id | None = None


@_tool("why", _Why, "auditor")
async def _why(agent: Agent, asked: _Why) -> Answer:
    """Trace a handoff's result, or one of its effects or claims, to all that it rests on."""
    graph = await Auditor(agent).why(asked.handoff, effect=asked.effect, claim=asked.claim)
    return answers.of_fields(graph)


@_tool("agents", p.AgentsQuery, "auditor")
async def _agents(agent: Agent, asked: p.AgentsQuery) -> Answer:
    """List the agents with their roles, revoked ones too."""
    return answers.of_list("agents", await agent.query(asked, list[p.AgentView]))


@_tool("status", p.StatusQuery, "auditor")
async def _status(agent: Agent, asked: p.StatusQuery) -> Answer:
    """Count what is open, overdue, in doubt or waiting for approval."""
    return answers.of_fields(await agent.query(asked, p.StatusView))
