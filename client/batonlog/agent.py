"""The front door: one agent's connection to its workspace."""

import asyncio
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from types import TracebackType
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack
from weakref import WeakSet

from batonlog import documents, tracing
from batonlog.credentials import Address, PathLike
from batonlog.encoding import EventLike, event_bytes, from_json, new_id, sendable, to_json
from batonlog.errors import Pending, Refused, SourceUnavailable, Unreachable, error_for
from batonlog.handlers import Handler, HandlerOptions, check_handler
from batonlog.handoff import Handoff
from batonlog.pinning import MISSING, Reach, source_uri
from batonlog.session import Session
from batonlog.watching import Watcher
from batonlog.worker import Worker, run_until_signalled
from batonlog_events import events
from batonlog_events import protocol as p
from batonlog_events.brief import Brief, Scope, Source
from batonlog_events.limits import DOCUMENT_PREFIX
from batonlog_events.verdict import Verdict

Answer = TypeVar("Answer")
Function = TypeVar("Function", bound=Handler)

_CONNECT_SECONDS = 5.0
_agents: "WeakSet[Agent]" = WeakSet()


def _forget_threads() -> None:
    """A forked child has its parent's thread ID, and a copy of its loop that seems to run."""
    for agent in _agents:
        agent._thread = 0


os.register_at_fork(after_in_child=_forget_threads)


class OfferTerms(TypedDict, total=False):
    case: str
    scope: Sequence[Scope | Mapping[str, str]]
    accept_within: float | timedelta
    complete_within: float | timedelta
    escalate_to: Sequence[str]
    fallback: Literal["return", "abort"]
    max_hops: int
    attempts: int
    backoff: float | timedelta
    parent: str
    parent_epoch: int
    trace: str


class Agent:
    """`Agent("writer")` beside its workspace's folder; `Agent(url=..., creds=...)` elsewhere.

    `timeout` is how long a call waits for its verdict before it raises `Pending`. `roots` and
    `hosts` are the only folders and web hosts in which it looks at real sources. A gateway that
    signs for an agent names itself in `via`, and the ledger shows that. With `exact`, a number
    that a float would alter arrives as `msgspec.Raw`, so that it can be passed on as it was sent.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        url: str | None = None,
        creds: PathLike | None = None,
        data: PathLike | None = None,
        ca: PathLike | None = None,
        timeout: float = 30.0,
        roots: Sequence[PathLike] | None = None,
        hosts: Sequence[str] | None = None,
        via: str | None = None,
        exact: bool = False,
    ) -> None:
        self.address = Address(name, url, creds, data, ca)
        self.timeout, self.reach, self._via = timeout, Reach(roots, hosts), via
        self.exact = exact
        self._connection: tuple[Session, Watcher] | None = None
        self._connecting = asyncio.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = 0
        self._handler: tuple[Handler, HandlerOptions] | None = None
        _agents.add(self)

    @property
    def name(self) -> str:
        return self.address.name or self.address.credentials().name

    async def __aenter__(self) -> Self:
        await self.connect()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self.close()

    async def connect(self, patience: float = _CONNECT_SECONDS) -> tuple[Session, Watcher]:
        """Every call does this if need be."""
        if connection := self._connected():
            return connection
        async with self._connecting:
            if self._connection is None:
                self.address.urls()
                session = Session(self.address, self._via, self.exact)
                await session.link.open(min(patience, self.timeout))
                self._connection = session, Watcher(session)
        return self._connection

    def _connected(self) -> tuple[Session, Watcher] | None:
        """A connection belongs to one event loop, and is gone with it."""
        # On Python 3.11, asking for the running loop takes a system call.
        if self._loop and self._loop.is_running() and self._thread == threading.get_ident():
            return self._connection
        if (loop := asyncio.get_running_loop()) is not self._loop:
            if self._connection and self._loop and not self._loop.is_closed():
                raise RuntimeError(
                    "this agent is connected in another event loop; use one agent for each loop "
                    "and process, or a BlockingAgent, which threads can share"
                )
            self._loop, self._connection, self._connecting = loop, None, asyncio.Lock()
        self._thread = threading.get_ident()
        return self._connection

    async def close(self) -> None:
        connection, self._connection = self._connected(), None
        if connection is not None:
            session, watcher = connection
            watcher.close(Unreachable("the agent has been closed"))
            await session.close()

    async def offer(
        self,
        to: str,
        brief: Brief | Mapping[str, Any],
        *,
        id: str | None = None,
        **terms: Unpack[OfferTerms],
    ) -> Handoff:
        """Offers work to an agent or to `role:NAME`.

        With an `id` of your own this is safe to repeat, also from a restarted process: the same
        offer is the same handoff, and any other raises `Conflict`.
        """
        session, watcher = self._connected() or await self.connect()
        event_id = new_id()
        handoff = Handoff(self, watcher, watch := watcher.watch(event_id if id is None else id))
        fields: Any = terms
        for name, value in fields.items():
            if isinstance(value, timedelta):
                fields[name] = value.total_seconds()
        with tracing.tracer.offering(session.name, watch.id, to, fields):
            event = events.Offer(
                id=event_id, handoff=watch.id, to=to, brief=sendable(brief), **fields
            )
            try:
                verdict = (await session.submit(to_json(event), self.timeout)).verdict
            except Pending as pending:
                pending.add_note(f"For an offer, that is: offer it again with id={watch.id!r}.")
                pending.id = watch.id
                raise
            if verdict.outcome != "applied":
                raise error_for(verdict)
        watcher.expect_pushes(watch, missed_none=not verdict.duplicate)
        handoff.verdict = verdict
        return handoff

    async def handoff(self, id: str) -> Handoff:
        """A handoff that was offered earlier, perhaps by another process."""
        _, watcher = self._connected() or await self.connect()
        return Handoff(self, watcher, watcher.watch(id))

    async def publish(self, event: EventLike, *, timeout: float | None = None) -> Verdict:
        """Sends any event and returns its verdict, also a refusal. Silence raises `Pending`."""
        try:
            return (await self.submit(event, timeout=timeout)).verdict
        except Refused as refused:
            return refused.verdict

    async def apply(self, event: EventLike, *, timeout: float | None = None) -> Verdict:
        """Like `publish`, but a refusal raises."""
        verdict = (await self.submit(event, timeout=timeout)).verdict
        if verdict.outcome != "applied":
            raise error_for(verdict)
        return verdict

    async def submit(self, event: EventLike, *, timeout: float | None = None) -> p.Answered:
        """The verdict together with the tasks that an accept has won."""
        session, _ = self._connected() or await self.connect()
        timeout = self.timeout if timeout is None else timeout
        answered: p.Answered = await session.submit(event_bytes(event), timeout)
        return answered

    async def store(self, event: EventLike) -> None:
        """Returns once JetStream has the event on disk, without waiting for its verdict."""
        session, _ = self._connected() or await self.connect()
        await session.submit(event_bytes(event), self.timeout, waits=False)

    async def query(
        self,
        query: p.Query,
        type: type[Answer],
        *,
        timeout: float | None = None,
        repeat_seconds: float = 1.0,
    ) -> Answer:
        session, _ = self._connected() or await self.connect()
        timeout = self.timeout if timeout is None else timeout
        answer = await session.query(to_json(query), timeout, repeat_seconds)
        return from_json(answer, type, self.exact)

    async def show(self, id: str) -> p.HandoffView:
        return p.attributed(await self.query(p.ShowQuery(id), p.HandoffView))

    async def inbox(self, limit: int = 1000) -> list[p.InboxItem]:
        return await self.query(p.InboxQuery(limit), list[p.InboxItem])

    async def sql(
        self,
        query: str,
        parameters: Mapping[str, Any] | Sequence[Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> list[dict[str, Any]]:
        """Rows of a read-only query, with parameters for `$name` or `?`. For auditors and admin."""
        request = p.AuditQuery({"op": "sql", "sql": query, "params": parameters})
        answer = await self.query(request, p.Rows, timeout=timeout, repeat_seconds=0)
        return [dict(zip(answer.columns, row, strict=True)) for row in answer.rows]

    async def pin(
        self,
        target: PathLike,
        *,
        revision: str | None = None,
        binding: bool = False,
        decisive: bool = True,
    ) -> Source:
        """A file, a URL, or with `revision` a git repository, as a source at its real version."""
        uri = source_uri(target, revision)
        if (version := await asyncio.to_thread(self.reach.version, uri)) == MISSING:
            raise SourceUnavailable(f"{uri!r} does not exist")
        return Source(uri, version, checked=True, binding=binding, decisive=decisive)

    async def put_document(
        self,
        name: str,
        content: documents.Content,
        *,
        case: str | None = None,
        handoff: str | None = None,
        epoch: int | None = None,
        version: int = 1,
        media_type: str | None = None,
    ) -> Source:
        """Adds a version of a case's document, and returns it as a source to cite.

        Other content under a version that exists raises `Conflict`.
        """
        if (case is None) == (handoff is None):
            raise ValueError("give either `case` or `handoff`")
        digest, size = await documents.upload(self, content)
        await self.apply(
            events.Document(
                id=new_id(),
                name=name,
                version=version,
                digest=digest,
                size=size,
                media_type=media_type,
                case=case,
                handoff=handoff,
                epoch=epoch,
            )
        )
        return Source(DOCUMENT_PREFIX + name, str(version), checked=True)

    async def read_document(
        self,
        name: str,
        *,
        case: str | None = None,
        handoff: str | None = None,
        version: int | None = None,
    ) -> bytes:
        """The latest version by default, checked against its digest."""
        return await documents.read(self, p.DocumentQuery(name, handoff, case, version))

    async def save_document(
        self,
        name: str,
        to: PathLike,
        *,
        case: str | None = None,
        handoff: str | None = None,
        version: int | None = None,
    ) -> None:
        """As `read_document`, streamed into a file."""
        await documents.save(self, p.DocumentQuery(name, handoff, case, version), to)

    def handler(
        self, function: Handler | None = None, /, **options: Unpack[HandlerOptions]
    ) -> Callable[[Function], Function]:
        """Names the function, async or plain, that does this agent's work. It gets a `Task`."""

        def register(function: Any) -> Any:
            if self._handler is not None:
                raise ValueError("an agent has one handler; branch on the brief inside it")
            if unknown := options.keys() - HandlerOptions.__annotations__:
                known = ", ".join(HandlerOptions.__annotations__)
                raise TypeError(f"a handler has no option {min(unknown)!r}, only {known}")
            check_handler(function)
            self._handler = function, options
            return function

        return register if function is None else register(function)

    def worker(self) -> Worker:
        if self._handler is None:
            raise ValueError("name a function with `@agent.handler()` first")
        function, options = self._handler
        return Worker(self, function, **options)

    async def serve(self) -> None:
        """Works in the running event loop until cancelled, then gives back what it holds."""
        await self.worker().serve()

    def run(self) -> None:
        """Works until SIGTERM or Ctrl-C, then finishes or gives back what it holds."""
        run_until_signalled(self.worker())
