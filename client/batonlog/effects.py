"""Running an outside effect: only with the gate's `go`, and never again blindly."""

import asyncio
import inspect
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import msgspec

from batonlog.encoding import new_id, to_json
from batonlog.errors import EffectInDoubt, NotDone, Refused, error_for
from batonlog.threads import in_own_thread
from batonlog_events import events
from batonlog_events.verdict import Verdict

if TYPE_CHECKING:
    from batonlog.agent import Agent
    from batonlog.task import Task

log = logging.getLogger("batonlog")

FOR_EVER = float("inf")
_LAPSES_MAX = 3


@dataclass(frozen=True)
class Call:
    """What the gate allowed. Make the outside call with exactly these values."""

    action: str
    object: str
    args: Any
    # The same on every attempt. Pass it on to a target that takes one.
    idempotency_key: str
    # For a tool host's `Guard`. It is good for one call.
    permit: str = field(default="", repr=False)


# Async or plain. It gets the `Call` if it asks for an argument.
Function = Callable[..., Any]


class _Lapsed(NotDone):
    pass


def takes_call(function: Function) -> bool:
    """A parameter with a default keeps it, as in `lambda order=order: ...`, unless it is `call`."""
    signature = inspect.signature(function)
    takes = any(
        p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD) and (p.default is p.empty or p.name == "call")
        for p in signature.parameters.values()
    )
    try:
        signature.bind(*[None] * takes)
    except TypeError as error:
        raise TypeError(f"{function!r} must take the `Call`, or nothing; it is {error}") from None
    return takes


async def call_function(function: Function, call: Call, before: Callable[[], None]) -> Any:
    """`before` runs in the function's own thread, at the last moment."""
    arguments = (call,) if takes_call(function) else ()

    def start() -> Any:
        before()
        return function(*arguments)

    started = start() if inspect.iscoroutinefunction(function) else await in_own_thread(start)
    return await started if inspect.isawaitable(started) else started


async def record(agent: "Agent", handoff: str, key: str, run: int | None, **outcome: Any) -> Any:
    """Records what came of a run, and returns the result as later attempts will get it."""

    def event(**fields: Any) -> events.EffectResult:
        return events.EffectResult(id=new_id(), handoff=handoff, key=key, run=run, **fields)

    verdict = await agent.publish(event(**outcome), timeout=FOR_EVER)
    if verdict.code in ("invalid_json", "too_large", "too_deep"):
        # That it happened matters more than what it returned.
        log.warning("the result of the effect %r is not stored: %s", key, verdict.message)
        await record(agent, handoff, key, run, status=outcome["status"])
        return outcome["result"]
    if not verdict.applied and verdict.code != "effect_settled":
        raise error_for(verdict)
    return msgspec.json.decode(to_json(outcome.get("result")))


async def to_the_end(job: asyncio.Task[Any]) -> Any:
    """A call that is under way is seen through and recorded, even if its caller is cancelled."""
    try:
        return await asyncio.shield(job)
    except asyncio.CancelledError:
        await asyncio.wait([job])
        if not job.cancelled() and (error := job.exception()):
            log.warning("an effect failed while its handler was being cancelled: %r", error)
        raise


class EffectRunner:
    def __init__(
        self, task: "Task[Any]", fields: dict[str, Any], run: Function, check: Function | None
    ) -> None:
        # Found out after the gate's `go`, such a mistake would leave the effect in doubt.
        for function in (run,) if check is None else (run, check):
            takes_call(function)
        self._task, self._fields, self._run, self._check = task, fields, run, check
        # What is sent is what is run, whatever the caller does to its own objects meanwhile.
        fields["args"] = msgspec.json.decode(to_json(fields["args"]))
        self._key: str = fields["key"]

    async def perform(self) -> Any:
        lapses = 0
        while True:
            await self._task.require_fresh_sources()
            # Two clocks: one stands still while the machine sleeps, the other can be set back.
            asked_at = time.monotonic(), time.time()
            try:
                verdict = await self._task.send(events.Effect, **self._fields)
            except Refused as refused:
                if refused.code == "effect_done":
                    return refused.verdict.result
                await self._overcome(refused)
                continue
            try:
                return await to_the_end(asyncio.create_task(self._run_once(verdict, asked_at)))
            except _Lapsed:
                if (lapses := lapses + 1) == _LAPSES_MAX:
                    raise

    async def _overcome(self, refused: Refused) -> None:
        verdict = refused.verdict
        if refused.code == "approval_required":
            await self._task.until(lambda view: verdict.digest not in view.awaiting_approval)
        elif refused.code == "effect_in_doubt" and verdict.run and self._check:
            # Until its `go` lapses, whoever started it may still be about to make the call.
            await asyncio.sleep(verdict.lapses_in or 0)
            await self._ask_target(self._call(verdict), verdict.run)
        else:
            raise refused

    def _call(self, verdict: Verdict) -> Call:
        fields = self._fields
        assert verdict.idempotency_key is not None
        args = msgspec.json.decode(to_json(fields["args"]))
        return Call(
            fields["action"], fields["object"], args, verdict.idempotency_key, verdict.permit or ""
        )

    async def _run_once(self, verdict: Verdict, asked_at: tuple[float, float]) -> Any:
        def require_go() -> None:
            waited = max(time.monotonic() - asked_at[0], time.time() - asked_at[1])
            if not verdict.go or waited >= self._fields["within"]:
                raise _Lapsed(f"the go for the effect {self._key!r} lapsed before it could be used")

        call = self._call(verdict)
        try:
            result = await call_function(self._run, call, require_go)
        except NotDone as not_done:
            await self._record(verdict.seq, status="not_done", result=str(not_done))
            raise
        except Exception as error:
            # The request may still be on its way, so a check must wait for the next attempt.
            doubt = self._doubt(f"raised {type(error).__name__}: {error}")
            doubt.can_retry = self._check is not None or self._fields["idempotent"]
            raise doubt from error
        return await self._record(verdict.seq, status="done", result=result)

    async def _ask_target(self, call: Call, run: int) -> None:
        assert self._check is not None
        try:
            found = await call_function(self._check, replace(call, permit=""), lambda: None)
            outcome = {"status": "done", "result": found}
        except NotDone as not_done:
            outcome = {"status": "not_done", "result": str(not_done)}
        except Exception as error:
            raise self._doubt(f"could not be checked: {type(error).__name__}: {error}") from error
        if outcome["result"] is None or outcome["result"] is False:
            raise self._doubt("has a check that must return its result, or raise NotDone")
        try:
            await self._record(run, **outcome)
        except Refused as refused:
            if refused.code != "not_settler":
                raise
            finding = f"was started by another agent; the target says {outcome['status']}"
            raise self._doubt(finding) from None

    async def _record(self, run: int | None, **outcome: Any) -> Any:
        return await record(self._task.agent, self._task.id, self._key, run, **outcome)

    def _doubt(self, cause: str) -> EffectInDoubt:
        message = f"the effect {self._key!r} {cause}"
        return EffectInDoubt(Verdict(None, "rejected", False, "effect_in_doubt", message, None))
