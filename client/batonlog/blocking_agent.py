"""`Agent` for code without asyncio. Any number of threads may share one."""

import asyncio
import os
import threading
from typing import Any, Self

import uvloop

from batonlog.agent import Agent
from batonlog.blocking_task import BlockingHandoff
from batonlog.threads import Facade, blocking


class BlockingCalls(Facade):
    """The calls of an agent that lives in another thread's event loop."""

    _inner: Agent

    @property
    def name(self) -> str:
        return self._inner.name

    def offer(self, *arguments: Any, **keywords: Any) -> BlockingHandoff:
        """See `Agent.offer`."""
        handoff = self._wait_for(self._inner.offer(*arguments, **keywords))
        return BlockingHandoff(handoff, self._loop)

    def handoff(self, id: str) -> BlockingHandoff:
        return BlockingHandoff(self._wait_for(self._inner.handoff(id)), self._loop)

    publish = blocking(Agent.publish)
    apply = blocking(Agent.apply)
    submit = blocking(Agent.submit)
    store = blocking(Agent.store)
    query = blocking(Agent.query)
    show = blocking(Agent.show)
    inbox = blocking(Agent.inbox)
    pin = blocking(Agent.pin)
    put_document = blocking(Agent.put_document)
    read_document = blocking(Agent.read_document)
    save_document = blocking(Agent.save_document)
    sql = blocking(Agent.sql)


class BlockingAgent(BlockingCalls):
    """Takes the arguments of `Agent`, and connects at once."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(Agent(*arguments, **keywords), uvloop.new_event_loop())
        self._closing, self._first_to_close = asyncio.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._run, name="batonlog", daemon=True)
        self._thread.start()
        try:
            self._wait_for(self._inner.connect())
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Calls that other threads are waiting in raise. A forked child leaves it to its parent."""
        if self._process == os.getpid():
            if self._first_to_close.acquire(blocking=False):
                self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())
            runner.run(self._inner.close())
