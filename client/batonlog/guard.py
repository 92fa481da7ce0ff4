"""For the tool host that holds the real credentials: no call without a permit."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from batonlog.agent import Agent
from batonlog.effects import Call, Function, call_function, record, takes_call, to_the_end
from batonlog.encoding import new_id
from batonlog.errors import NotDone, Unreachable, refusal
from batonlog_events import events
from batonlog_events.verdict import Verdict

GuardedTool = Callable[[str, str, Any], Awaitable[Any]]


class Guard:
    """`agent` needs the role `guard`. With no answer in `timeout` seconds, a call is refused."""

    def __init__(self, agent: Agent, timeout: float = 5.0) -> None:
        self._agent, self._timeout = agent, timeout

    async def redeem(self, permit: str, action: str, object: str, args: Any) -> Call:
        """Uses the permit up, if it is for exactly this call and still holds. Else `Refused`."""
        return (await self._redeem(permit, action, object, args))[0]

    def tool(self, action: str) -> Callable[[Function], GuardedTool]:
        """Turns `function(call)` into `await function(permit, object, args)`.

        It records the result too, so that the record does not rest on the calling agent.
        """

        def guarded(function: Function) -> GuardedTool:
            takes_call(function)

            async def run(call: Call, verdict: Verdict) -> Any:
                assert verdict.handoff is not None and verdict.key is not None
                effect = self._agent, verdict.handoff, verdict.key, verdict.run
                try:
                    result = await call_function(function, call, lambda: None)
                except NotDone as not_done:
                    await record(*effect, status="not_done", result=str(not_done))
                    raise
                return await record(*effect, status="done", result=result)

            async def tool(permit: str, object: str, args: Any) -> Any:
                call, verdict = await self._redeem(permit, action, object, args)
                return await to_the_end(asyncio.create_task(run(call, verdict)))

            return tool

        return guarded

    async def _redeem(
        self, permit: str, action: str, object: str, args: Any
    ) -> tuple[Call, Verdict]:
        event = events.Redeem(id=new_id(), permit=permit, action=action, object=object, args=args)
        asked_at = time.monotonic()
        try:
            async with asyncio.timeout(self._timeout):
                verdict = await self._agent.apply(event)
        except (Unreachable, TimeoutError):
            verdict = None
        if not (verdict and verdict.go) or time.monotonic() - asked_at > self._timeout:
            raise refusal("no_answer", "the service did not confirm the permit in time")
        assert verdict.idempotency_key is not None
        return Call(action, object, args, verdict.idempotency_key), verdict
