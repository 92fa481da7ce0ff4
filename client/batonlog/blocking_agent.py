"""`Agent` for code without asyncio. Any number of threads may share one."""

import threading
from typing import Any, Self

import uvloop

from batonlog.agent import Agent
from batonlog.blocking_task import BlockingHandoff
from batonlog.threads import blocking, wait_for


class BlockingAgent:
    """Takes the arguments of `Agent`, and connects at once."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._inner = Agent(*arguments, **keywords)
        self._loop: Any = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="batonlog", daemon=True)
        self._thread.start()
        try:
            wait_for(self._inner.connect(), self._loop)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def name(self) -> str:
        return self._inner.name

    def close(self) -> None:
        if not self._loop.is_closed():
            wait_for(self._inner.close(), self._loop)
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def offer(self, *arguments: Any, **keywords: Any) -> BlockingHandoff:
        """See `Agent.offer`."""
        handoff = wait_for(self._inner.offer(*arguments, **keywords), self._loop)
        return BlockingHandoff(handoff, self._loop)

    def handoff(self, id: str) -> BlockingHandoff:
        return BlockingHandoff(wait_for(self._inner.handoff(id), self._loop), self._loop)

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
