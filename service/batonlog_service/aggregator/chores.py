"""Tasks that run beside the leader's loop, and end it if they fail."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class Chores:
    def __init__(self) -> None:
        # The loop sleeps on this. It is set whenever a chore ends.
        self.wake = asyncio.Event()
        self.failure: BaseException | None = None
        self._running: set[asyncio.Task[None]] = set()

    def start(self, chore: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._running.add(task := asyncio.create_task(chore))
        task.add_done_callback(self._on_done)
        return task

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            self.failure = self.failure or task.exception()
            self.wake.set()


async def set_within(event: asyncio.Event, seconds: float) -> None:
    """Waits for the event, but no longer than that, and clears it."""
    timer = asyncio.get_running_loop().call_later(seconds, event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()
    event.clear()
