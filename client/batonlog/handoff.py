"""A handoff as its sender holds it."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from batonlog.encoding import converted, new_id
from batonlog.errors import HandoffEnded, Pending
from batonlog.watching import Watch, Watcher
from batonlog_events import events
from batonlog_events.protocol import Change, HandoffView
from batonlog_events.verdict import Verdict

if TYPE_CHECKING:
    from batonlog.agent import Agent


class Handoff:
    def __init__(self, agent: "Agent", watcher: Watcher, watch: Watch) -> None:
        self._agent, self._watcher, self._watch = agent, watcher, watch
        self.id = watch.id
        # The offer's verdict, if this object came from `offer`.
        self.verdict: Verdict | None = None

    def __repr__(self) -> str:
        return f"Handoff({self.id!r})"

    async def ending(self, timeout: float | None = None) -> Change:
        """Waits for the end, whichever it is. After `timeout` seconds it raises `Pending`."""
        watch = self._watch
        if timeout is not None:
            try:
                async with asyncio.timeout(timeout):
                    return await self.ending()
            except TimeoutError:
                cause = "has not ended" if watch.ask_at else "got no word from the service"
                message = f"the handoff {self.id!r} {cause} within {timeout:g} s"
                raise Pending(message, self.id) from None
        while (ending := watch.ending) is None:
            await self._watcher.wait(watch, for_the_end=True)
        return ending

    async def result(self, timeout: float | None = None, *, type: Any = None) -> Any:
        """The result, as `type` if one is given. Any other end raises `HandoffEnded`."""
        ending = await self.ending(timeout)
        if ending.state != "completed":
            raise HandoffEnded(ending)
        return ending.result if type is None else converted(ending.result, type)

    async def changes(self) -> AsyncIterator[Change]:
        """Each change of owner and each question, up to the end.

        After a lost connection it resumes with the present standing; `custody` has them all.
        """
        watch, told = self._watch, 0
        while True:
            if told == watch.count:
                if watch.ending:
                    return
                await self._watcher.wait(watch, for_the_end=False)
                continue
            fresh, told = watch.changes[told - watch.count :], watch.count
            for change in fresh:
                yield change

    async def show(self) -> HandoffView:
        return await self._agent.show(self.id)

    async def answer(self, text: str) -> Verdict:
        return await self._agent.apply(events.Answer(id=new_id(), handoff=self.id, text=text))

    async def cancel(self, reason: str) -> Verdict:
        return await self._agent.apply(events.Cancel(id=new_id(), handoff=self.id, reason=reason))

    async def resolve(self, about: str, keep: str, reason: str) -> Verdict:
        return await self._agent.apply(
            events.Resolve(id=new_id(), handoff=self.id, about=about, keep=keep, reason=reason)
        )
