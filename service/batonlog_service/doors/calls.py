"""What a gateway does for a caller, whatever the protocol."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from batonlog import Agent, Pending, Refused
from batonlog.encoding import event_bytes, new_id
from batonlog_events import events
from batonlog_events import protocol as p
from batonlog_events.facts import OPEN
from batonlog_events.parsing import heading_of
from batonlog_events.rules.access import unknown_handoff
from batonlog_events.verdict import Verdict

Value = TypeVar("Value")

WAIT_SECONDS_MAX = 300
# Pushes are hints, and an auditor gets none.
_POLL_SECONDS = 1.0
# However many pushes come, a waiting caller asks no more often than this after its first looks.
_REST_SECONDS = 0.05


async def publish(agent: Agent, event: bytes) -> tuple[Verdict, Sequence[p.Assignment]]:
    """Every outcome is a verdict. Each call has its own nonce, so no repeat ever gets `go`."""
    body, sent_at = event_bytes(event), time.monotonic()
    try:
        answered = await agent.submit(body)
    except (Pending, Refused) as error:
        return replace(error.verdict, id=heading_of(body).id), ()
    verdict = answered.verdict
    if verdict.go and heading_of(body).type == "effect":
        verdict = await _in_time(agent, body, verdict, time.monotonic() - sent_at)
    for task in answered.tasks:
        msgspec.structs.force_setattr(task.brief, "author", task.author)
    return verdict, answered.tasks


async def _in_time(agent: Agent, body: bytes, verdict: Verdict, elapsed: float) -> Verdict:
    """A `go` that has lapsed on its way here is never passed on."""
    effect = msgspec.json.decode(body, type=events.Effect)
    if elapsed < effect.within:
        return replace(verdict, lapses_in=round(effect.within - elapsed, 3))
    freeing = events.EffectResult(
        id=new_id(), handoff=effect.handoff, key=effect.key, status="not_done", run=verdict.seq
    )
    # An idempotent effect may follow a run that did happen, and it can be asked for again anyway.
    if not effect.idempotent:
        with suppress(Pending):
            await agent.publish(freeing)
    message = "the `go` lapsed before it could be passed on; ask again under a new event ID"
    return replace(verdict, go=False, permit=None, message=message)


def has_news(items: Sequence[p.InboxItem]) -> bool:
    return any(item.kind != "held" for item in items)


async def inbox(
    agent: Agent,
    limit: int,
    seconds: float,
    enough: Callable[[Sequence[p.InboxItem]], bool] = has_news,
) -> list[p.InboxItem]:
    return await _until(agent, lambda: agent.inbox(limit), enough, lambda push: True, seconds)


async def wait(agent: Agent, handoff: str, seconds: float) -> p.Change:
    """Until the handoff has ended, someone else has asked, or the caller has got its answer."""

    async def look() -> p.Change:
        [change] = await agent.query(p.StandingQuery([handoff]), list[p.Change | None])
        if change is None:
            raise Refused(unknown_handoff(handoff).verdict(None, None))
        return change

    def enough(change: p.Change) -> bool:
        if change.state not in OPEN:
            return True
        mine = change.responsible == agent.name
        return change.cause == "answered" if mine else change.state == "waiting"

    def concerns(push: p.Push) -> bool:
        return any(change.handoff == handoff for change in push.changes)

    return await _until(agent, look, enough, concerns, seconds)


async def _until(
    agent: Agent,
    look: Callable[[], Awaitable[Value]],
    enough: Callable[[Value], bool],
    concerns: Callable[[p.Push], bool],
    seconds: float,
) -> Value:
    """The first value that is enough, or the latest when the time is up."""
    session, _ = await agent.connect()
    woken, deadline, looks = asyncio.Event(), time.monotonic() + seconds, 0

    def on_push(push: p.Push) -> None:
        if concerns(push):
            woken.set()

    session.on_push.append(on_push)
    try:
        while not enough(value := await look()) and (left := deadline - time.monotonic()) > 0:
            if (looks := looks + 1) > 3:
                await asyncio.sleep(_REST_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), min(left, _POLL_SECONDS))
            woken.clear()
        return value
    finally:
        session.on_push.remove(on_push)
