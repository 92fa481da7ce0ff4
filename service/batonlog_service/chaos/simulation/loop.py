"""An event loop whose clock jumps to the next timer, and whose processes can be paused or killed.

A callback belongs to the process in whose context it was scheduled.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import Context, ContextVar, copy_context
from heapq import heappop, heappush
from itertools import count
from typing import Any

_process: ContextVar["Process"] = ContextVar("process")
# More callbacks than this at one instant are a loop that never waits.
_CALLBACKS_AT_ONCE_MAX = 200_000
# Time passes while code runs, or a deadline that was missed by a rounding error would never come.
_TICK_SECONDS = 1e-6


class Spinning(Exception):
    """Something keeps the loop busy, and never waits."""


class Process:
    def __init__(self, name: str) -> None:
        self.name, self.alive = name, True
        self.clock_offset = 0.0
        self.context = Context()
        self.context.run(_process.set, self)
        self.tasks: dict[asyncio.Task[Any], None] = {}
        # While it is paused: all that it would have run.
        self.backlog: list[_Callback] | None = None
        self.on_death: list[Callable[[], None]] = []

    def kill(self) -> None:
        """From this instant it can't send or write. Its tasks unwind, to no effect."""
        if self.alive:
            self.alive = False
            for callback in self.on_death:
                callback()
            for task in list(self.tasks):
                task.cancel()


def current_process() -> Process:
    return _process.get()


class _Callback:
    __slots__ = ("arguments", "context", "function", "process")

    def __init__(self, function: Any, arguments: tuple[Any, ...], context: Context | None) -> None:
        self.function, self.arguments = function, arguments
        self.context = copy_context() if context is None else context
        self.process = self.context[_process]

    def cancel(self) -> None:
        self.function = None


class VirtualLoop:
    """As much of asyncio's loop as futures, tasks and timeouts need."""

    def __init__(self) -> None:
        self.now = 0.0
        self.failures: list[str] = []
        self._ready: deque[_Callback] = deque()
        self._timers: list[tuple[float, int, _Callback]] = []
        self._order = count()

    def time(self) -> float:
        return self.now

    def get_debug(self) -> bool:
        return False

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Only the garbage collector calls this, at times that no seed decides."""

    def call_soon(self, function: Any, *arguments: Any, context: Context | None = None) -> Any:
        self._ready.append(callback := _Callback(function, arguments, context))
        return callback

    def call_at(
        self, when: float, function: Any, *arguments: Any, context: Context | None = None
    ) -> Any:
        callback = _Callback(function, arguments, context)
        heappush(self._timers, (when, next(self._order), callback))
        return callback

    def call_later(
        self, delay: float, function: Any, *arguments: Any, context: Context | None = None
    ) -> Any:
        return self.call_at(self.now + delay, function, *arguments, context=context)

    def create_future(self) -> asyncio.Future[Any]:
        loop: Any = self
        return asyncio.Future(loop=loop)

    def create_task(self, work: Coroutine[Any, Any, Any], **options: Any) -> asyncio.Task[Any]:
        loop: Any = self
        tasks = current_process().tasks
        tasks[task := asyncio.Task(work, loop=loop, **options)] = None
        task.add_done_callback(tasks.pop)
        return task

    def start(self, process: Process, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        return process.context.copy().run(self.create_task, work)

    def pause(self, process: Process) -> None:
        process.backlog = process.backlog or []

    def resume(self, process: Process) -> None:
        self._ready.extend(process.backlog or ())
        process.backlog = None

    def run(self, done: Callable[[], bool], until: float) -> None:
        loop: Any = self
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(loop)
        try:
            self._run_ready()
            while self._timers and self.now < until and not done():
                when, _, timer = heappop(self._timers)
                if timer.function is not None and timer.process.alive:
                    self.now = max(self.now, when)
                    self._ready.append(timer)
                    self._run_ready()
        finally:
            asyncio._set_running_loop(outer)

    def _run_ready(self) -> None:
        ready = self._ready
        for _ in range(_CALLBACKS_AT_ONCE_MAX):
            if not ready:
                return
            callback = ready.popleft()
            if (backlog := callback.process.backlog) is not None:
                backlog.append(callback)
            elif callback.function is not None:
                self.now += _TICK_SECONDS
                try:
                    callback.context.run(callback.function, *callback.arguments)
                except Exception as error:
                    if callback.process.alive:
                        self.failures.append(f"{callback.process.name} raised {error!r}")
        raise Spinning(callback.process.name)
