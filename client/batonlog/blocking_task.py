"""`Task` and `Handoff` for code without asyncio: the same calls, with no `await`."""

import asyncio
from collections.abc import Iterator
from typing import Any, Generic

from batonlog.handoff import Handoff
from batonlog.task import Payload, Task
from batonlog.threads import blocking, wait_for
from batonlog_events.protocol import Change


class _Facade:
    def __init__(self, inner: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._inner, self._loop = inner, loop

    def __getattr__(self, name: str) -> Any:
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

        while change := wait_for(following(), self._loop):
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
    put_document = blocking(Task.put_document)
    read_document = blocking(Task.read_document)
    save_document = blocking(Task.save_document)
    recheck = blocking(Task.recheck)
    confirm = blocking(Task.confirm)
    dispute = blocking(Task.dispute)
    settle = blocking(Task.settle)
    refresh = blocking(Task.refresh)
    send = blocking(Task.send)

    def delegate(self, *arguments: Any, **keywords: Any) -> BlockingHandoff:
        child = wait_for(self._inner.delegate(*arguments, **keywords), self._loop)
        return BlockingHandoff(child, self._loop)
