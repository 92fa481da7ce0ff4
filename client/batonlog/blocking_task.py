"""`Task` and `Handoff` for code without asyncio: the same calls, with no `await`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic

from batonlog.handoff import Handoff
from batonlog.task import Payload, Task
from batonlog.threads import Facade, blocking
from batonlog_events.protocol import Change

if TYPE_CHECKING:
    from batonlog.blocking_agent import BlockingCalls


class _Facade(Facade):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._inner, name)

    def __repr__(self) -> str:
        return f"Blocking{self._inner!r}"


class BlockingHandoff(_Facade):
    ending = blocking(Handoff.ending)
    result = blocking(Handoff.result)
    show = blocking(Handoff.show)
    answer = blocking(Handoff.answer)
    cancel = blocking(Handoff.cancel)
    resolve = blocking(Handoff.resolve)

    def changes(self) -> Iterator[Change]:
        changes = self._inner.changes()

        async def following() -> Any:
            return await anext(changes, None)

        while change := self._wait_for(following()):
            yield change


class BlockingTask(_Facade, Generic[Payload]):
    """What a plain handler gets."""

    payload: Payload

    progress = blocking(Task.progress)
    ask = blocking(Task.ask)
    forward = blocking(Task.forward)
    effect = blocking(Task.effect)
    pin = blocking(Task.pin)
    changed_sources = blocking(Task.changed_sources)
    require_fresh_sources = blocking(Task.require_fresh_sources)
    put_document = blocking(Task.put_document)
    read_document = blocking(Task.read_document)
    save_document = blocking(Task.save_document)
    recheck = blocking(Task.recheck)
    confirm = blocking(Task.confirm)
    dispute = blocking(Task.dispute)
    settle = blocking(Task.settle)
    refresh = blocking(Task.refresh)
    send = blocking(Task.send)

    @property
    def agent(self) -> "BlockingCalls":
        from batonlog.blocking_agent import BlockingCalls  # `Agent` imports this module.

        return BlockingCalls(self._inner.agent, self._loop)

    def delegate(self, *arguments: Any, **keywords: Any) -> BlockingHandoff:
        child = self._wait_for(self._inner.delegate(*arguments, **keywords))
        return BlockingHandoff(child, self._loop)
