"""A handoff as its holder has it."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypedDict, TypeVar, Unpack

import msgspec

from batonlog import tracing
from batonlog.credentials import PathLike
from batonlog.documents import Content
from batonlog.effects import FOR_EVER, EffectRunner, Function
from batonlog.encoding import new_id, sendable, to_json
from batonlog.errors import Lost, Pending, Refused, refusal
from batonlog.handoff import Handoff
from batonlog.pinning import is_real
from batonlog_events import events
from batonlog_events.brief import Brief, Claim, Source, SourceVersion
from batonlog_events.facts import HELD
from batonlog_events.limits import GO_SECONDS_MAX, ID_LENGTH_MAX, Version
from batonlog_events.protocol import Alert, Assignment, Change, HandoffView, attributed
from batonlog_events.values import digest_of
from batonlog_events.verdict import Verdict

if TYPE_CHECKING:
    from batonlog.agent import Agent, OfferTerms

Payload = TypeVar("Payload")
Value = TypeVar("Value")
# News comes by push; looking again only makes up for a lost one.
_LOOK_AGAIN_SECONDS = 2.0


def child_id(parent: str, key: str) -> str:
    child = f"{parent}/{key}"
    return child if len(child) <= ID_LENGTH_MAX else f"{child[:160]}~{digest_of(parent, key)}"


class Evidence(TypedDict, total=False):
    open_points: Sequence[str]
    sources: Sequence[Source]
    claims: Sequence[Claim]


@dataclass(frozen=True)
class Result:
    """Return this from a handler to mark the result as a draft, or to add evidence."""

    value: Any
    draft: bool = False
    open_points: Sequence[str] = ()
    sources: Sequence[Source] = ()
    claims: Sequence[Claim] = ()

    @property
    def evidence(self) -> Evidence:
        return {"open_points": self.open_points, "sources": self.sources, "claims": self.claims}


class Task(Generic[Payload]):
    """Its calls wait out any outage: the handoff's deadlines bound them, not a timeout."""

    def __init__(self, agent: "Agent", assignment: Assignment) -> None:
        self.agent, self.assignment = agent, attributed(assignment)
        self.id, self.epoch, self.brief = assignment.handoff, assignment.epoch, assignment.brief
        self.payload: Payload = self.brief.payload
        # What the service has told the holder since it accepted.
        self.alerts: list[Alert] = []
        # Why the holder must stop, once it must.
        self.lost: Lost | None = None
        # It has been forwarded, so there is nothing left to complete.
        self.passed_on = False
        self.renewed_at = time.monotonic()
        self._news: asyncio.Event | None = None
        self._delegations: Counter[str] | None = None

    def __repr__(self) -> str:
        return f"Task({self.id!r}, epoch={self.epoch})"

    @property
    def sender(self) -> str:
        """Who signed the offer."""
        return self.assignment.author

    @property
    def case(self) -> str:
        return self.assignment.case

    @property
    def attempt(self) -> int:
        return self.assignment.attempt

    @property
    def cancelled(self) -> bool:
        """A plain handler can't be interrupted, so in long loops it should look here."""
        return self.lost is not None

    async def progress(self, note: str | None = None, **evidence: Unpack[Evidence]) -> None:
        await self.send(events.Progress, note=note, **evidence)
        if evidence:
            await self.refresh()

    async def ask(self, text: str) -> str:
        """Asks the sender, and waits for the answer."""
        await self.send(events.Ask, text=text)
        view = await self.until(lambda view: view.state != "waiting")
        return next(line.text for line in reversed(view.dialogue) if line.kind == "answer")

    async def forward(self, to: str, next_step: str, **evidence: Unpack[Evidence]) -> None:
        """Offers the work onward. Return from the handler after this."""
        self.passed_on = True
        try:
            await self.send(events.Forward, to=to, next_step=next_step, **evidence)
        except Refused as refused:
            self.passed_on = refused.code == "hop_limit"
            raise
        except TypeError:
            self.passed_on = False
            raise

    async def delegate(
        self, to: str, brief: Brief, *, key: str | None = None, **terms: Unpack["OfferTerms"]
    ) -> Handoff:
        """Offers a child handoff. A later holder that makes the same call gets the same child.

        A child is known by `key`, or else by its content and how often that was delegated before.
        """
        self._delegations = self._delegations or Counter()
        if key is None:
            content = {name: value for name, value in terms.items() if name != "trace"}
            digest = digest_of(msgspec.json.decode(to_json([to, sendable(brief), content])))[:16]
            self._delegations[digest] += 1
            key = f"{digest}-{self._delegations[digest]}"
        child = child_id(self.id, key)
        if self.assignment.trace:
            terms.setdefault("trace", self.assignment.trace)
        terms["parent"], terms["parent_epoch"] = self.id, self.epoch
        return await self._patiently(self.agent.offer, to, brief, id=child, **terms)

    async def effect(
        self,
        action: str,
        object: str,
        args: Any,
        *,
        key: str,
        run: Function,
        relies_on: Sequence[str] = (),
        check: Function | None = None,
        idempotent: bool = False,
        within: float = GO_SECONDS_MAX,
    ) -> Any:
        """Asks the gate, calls `run` once with a `Call`, and records and returns its result.

        It waits for an approval if one is needed, and on a later attempt returns the stored result.
        If `run` raises anything but `NotDone`, the effect is in doubt. A later attempt then calls
        `check`, which asks the target and returns the result or raises `NotDone`; or, if the target
        is `idempotent`, calls `run` again. With neither, the handoff escalates.
        """
        fields = {"key": key, "action": action, "object": object, "args": args}
        fields |= {"relies_on": relies_on, "idempotent": idempotent, "within": within}
        with tracing.tracer.acting(self, action, key):
            return await EffectRunner(self, fields, run, check).perform()

    async def pin(self, target: PathLike, /, **options: Any) -> Source:
        """As `Agent.pin`, and lists the source on this handoff."""
        source = await self.agent.pin(target, **options)
        await self.progress(sources=[source])
        return source

    async def changed_sources(self, also: Sequence[Source] = ()) -> dict[str, str]:
        """Each decisive source that needs a recheck, with its present version.

        Those within the agent's `roots` and `hosts` are compared with the real thing.
        """
        reach, changed = self.agent.reach, {}
        listed = (await self.refresh()).brief.sources
        for source in (*listed, *msgspec.convert(also, list[Source], from_attributes=True)):
            if not source.decisive:
                continue
            now = getattr(source, "current_version", None)
            if is_real(source.version) and reach.allows(source.uri):
                real = await asyncio.to_thread(reach.version, source.uri)
                now = now if real == source.version else real
            if now not in (None, str(source.version)):
                changed[source.uri] = str(now)
        return changed

    async def require_fresh_sources(self, also: Sequence[Source] = ()) -> None:
        """Done for you before each effect and before completing."""
        # A parent or a child may have added sources since the brief was last seen.
        others = self.assignment.parent is not None or self._delegations is not None
        if self.agent.reach and (self.brief.sources or also or others):
            for uri, version in (await self.changed_sources(also)).items():
                message = f"the source {uri!r} has changed to {version!r}; read it and recheck it"
                raise refusal("source_changed", message)

    async def put_document(
        self, name: str, content: Content, *, version: int = 1, media_type: str | None = None
    ) -> Source:
        """Adds a version of one of the case's documents. Cite what it returns."""
        put = partial(self.agent.put_document, handoff=self.id, epoch=self.epoch)
        return await self._patiently(put, name, content, version=version, media_type=media_type)

    async def read_document(self, name: str, version: int | None = None) -> bytes:
        return await self._patiently(
            self.agent.read_document, name, handoff=self.id, version=version
        )

    async def save_document(self, name: str, to: PathLike, version: int | None = None) -> None:
        await self._patiently(self.agent.save_document, name, to, handoff=self.id, version=version)

    async def recheck(self, uri: str, version: Version, holds: bool) -> None:
        """Pins a source's current version. Unless its claims still hold, they become drafts."""
        await self.send(events.Recheck, uri=uri, version=version, holds=holds)
        await self.refresh()

    async def confirm(self, claim: str, sources: Sequence[SourceVersion]) -> None:
        cited = [SourceVersion(source.uri, source.version) for source in sources]
        await self.send(events.Confirm, claim=claim, sources=cited)
        await self.refresh()

    async def dispute(self, claim: str, reason: str) -> None:
        await self.send(events.Dispute, claim=claim, reason=reason)
        await self.refresh()

    async def settle(self, point: str, reason: str) -> None:
        await self.send(events.Settle, point=point, reason=reason)
        await self.refresh()

    async def refresh(self) -> HandoffView:
        """Brings `brief` up to date, with what children and other parties have added."""
        view = await self._patiently(self.agent.show, self.id)
        if view.epoch != self.epoch or view.state not in HELD:
            self.lose(f"it is {view.state} at epoch {view.epoch}")
            self._require_held()
        self.brief = view.brief
        return view

    async def until(self, condition: Callable[[HandoffView], object]) -> HandoffView:
        """Waits until the handoff is as the condition wants it."""
        while True:
            news = self.expect_news()
            if condition(view := await self.refresh()):
                return view
            await self.pause(news)

    def expect_news(self) -> asyncio.Event:
        """Set by the next change or alert. Call it before looking, so that none slips past."""
        if self._news is None or self._news.is_set():
            self._news = asyncio.Event()
        return self._news

    async def pause(self, news: asyncio.Event) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_AGAIN_SECONDS):
                await news.wait()
        self._require_held()

    async def send(self, kind: type[events.OnHandoff], /, **fields: Any) -> Verdict:
        """Publishes an event as this handoff's holder. A refusal raises."""
        self._require_held()
        with tracing.tracer.sending(self, kind, fields):
            event = kind(id=new_id(), handoff=self.id, **{"epoch": self.epoch, **fields})
            try:
                return await self.agent.apply(event, timeout=FOR_EVER)
            except Lost as lost:
                self.lost = lost
                raise

    def hear(self, news: Change | Alert) -> None:
        if isinstance(news, Alert):
            self.alerts.append(news)
        elif news.epoch > self.epoch or (news.epoch == self.epoch and news.state not in HELD):
            self.lose(f"it is {news.state}" + (f": {news.reason}" if news.reason else ""))
        if self._news is not None:
            self._news.set()

    def lose(self, cause: str) -> None:
        lost = refusal("stale_epoch", f"you no longer hold the handoff {self.id!r}: {cause}")
        assert isinstance(lost, Lost)
        self.lost = self.lost or lost

    async def _patiently(
        self, call: Callable[..., Awaitable[Value]], /, *arguments: Any, **keywords: Any
    ) -> Value:
        """For calls that are safe to repeat."""
        while True:
            self._require_held()
            with suppress(Pending):
                return await call(*arguments, **keywords)

    def _require_held(self) -> None:
        if self.lost is not None:
            raise self.lost
