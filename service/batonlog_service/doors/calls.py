"""What a gateway does for a caller, whatever the protocol."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress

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

WAIT_SECONDS_MAX = 300
# Pushes are hints; an auditor gets none, and a progress note causes none.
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
    return verdict, [p.attributed(task) for task in answered.tasks]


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
    async with aclosing(moments(agent, lambda push: True, seconds)) as times_to_look:
        async for _ in times_to_look:
            if enough(items := await agent.inbox(limit)):
                break
    return items


async def wait(agent: Agent, handoff: str, seconds: float) -> p.Change:
    """Until the handoff has ended, someone else has asked, or the caller has got its answer."""

    def enough(change: p.Change) -> bool:
        if change.state not in OPEN:
            return True
        mine = change.responsible == agent.name
        return change.cause == "answered" if mine else change.state == "waiting"

    return await standing(agent, handoff, seconds, enough)


async def standing(
    agent: Agent, handoff: str, seconds: float, enough: Callable[[p.Change], bool]
) -> p.Change:
    """How the handoff stands, as soon as that is enough, or else when the time is up."""
    ending: p.Change | None = None

    def concerns(push: p.Push) -> bool:
        nonlocal ending
        news = [change for change in push.changes if change.handoff == handoff]
        # An ending is final, so it needs no second look.
        if news and news[-1].state not in OPEN:
            ending = news[-1]
        return any(map(enough, news))

    async with aclosing(moments(agent, concerns, seconds)) as times_to_look:
        async for _ in times_to_look:
            if enough(change := ending or await _look(agent, handoff)):
                break
    return change


async def _look(agent: Agent, handoff: str) -> p.Change:
    [change] = await agent.query(p.StandingQuery([handoff]), list[p.Change | None])
    if change is None:
        raise Refused(unknown_handoff(handoff).verdict(None, None))
    return change


async def moments(
    agent: Agent, concerns: Callable[[p.Push], bool], seconds: float
) -> AsyncGenerator[None]:
    """When to look: now, after each push of concern, every second, and when the time is up."""
    session, _ = await agent.connect()
    woken, deadline, looks = asyncio.Event(), time.monotonic() + seconds, 0

    def on_push(push: p.Push) -> None:
        if concerns(push):
            woken.set()

    session.on_push.append(on_push)
    try:
        yield
        while (left := deadline - time.monotonic()) > 0:
            if (looks := looks + 1) > 3:
                await asyncio.sleep(_REST_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, _POLL_SECONDS)):
                    await woken.wait()
            woken.clear()
            yield
    finally:
        session.on_push.remove(on_push)
