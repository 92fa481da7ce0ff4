"""Turns how a handler ended into the event that says so."""

import asyncio
import logging
from typing import Any

from batonlog.errors import (
    Decline,
    EffectInDoubt,
    Escalate,
    Fail,
    Lost,
    Refused,
    Retry,
    Revoked,
    SourceChanged,
    SourceUnavailable,
)
from batonlog.task import Result, Task
from batonlog_events import events

log = logging.getLogger("batonlog")

_REASON_LENGTH_MAX = 8000
# What another attempt can do something about.
_RETRIED = Retry | SourceChanged | SourceUnavailable


async def complete(task: Task[Any], returned: Any) -> None:
    if task.passed_on:
        return
    fields: dict[str, Any] = {"result": returned}
    if isinstance(returned, Result):
        fields = {"result": returned.value, "draft": returned.draft, **returned.evidence}
    while True:
        try:
            if task.agent.reach:
                await task.require_fresh_sources(fields.get("sources", ()))
            await task.send(events.Complete, **fields)
            return
        except Refused as refused:
            if refused.code == "open_children":
                await _wait_for_children(task)
            elif refused.code == "contradiction":
                await _run_again_once_resolved(task, returned)
                return
            else:
                raise


async def _wait_for_children(task: Task[Any]) -> None:
    children = [await task.agent.handoff(name) for name in (await task.refresh()).open_children]
    await asyncio.gather(*(child.ending() for child in children))


async def _run_again_once_resolved(task: Task[Any], returned: Any) -> None:
    """The result may rest on the claim that loses, so it is not delivered as it is."""
    if isinstance(returned, Result):
        await task.send(events.Progress, **returned.evidence)
    await task.until(lambda view: not view.brief.contradictions)
    await task.send(events.Release, reason="a contradiction was resolved after the work was done")


async def give_up(task: Task[Any], error: BaseException) -> None:
    if task.passed_on or task.lost or isinstance(error, Revoked):
        return
    in_doubt = isinstance(error, EffectInDoubt)
    retry = isinstance(error, _RETRIED) or (in_doubt and getattr(error, "can_retry", False))
    deliberate = isinstance(error, Fail | Retry | Escalate | Decline)
    if not deliberate:
        log.error("the handoff %r failed", task.id, exc_info=error)
    reason = str(error) if deliberate and str(error) else f"{type(error).__name__}: {error}"
    reason = reason[:_REASON_LENGTH_MAX].encode(errors="replace").decode()
    try:
        if isinstance(error, Decline):
            await task.send(events.Decline, reason=reason)
        else:
            await task.send(
                events.Fail,
                reason=reason,
                retry=retry,
                escalate=isinstance(error, Escalate) or (in_doubt and not retry),
            )
    except Lost as lost:
        log.info("%s", lost)
