"""Between event loops and threads."""

import asyncio
import contextvars
import gc
import os
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import closing, suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

import uvloop

from batonlog.errors import Unreachable
from batonlog_events.limits import MIB

Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")

_CLOSED = "the agent has been closed"
_LOOK_SECONDS = 1.0


def run_loop(main: Coroutine[Any, Any, Value]) -> Value:
    # What has been imported stays for good; without this every full collection scans it again.
    gc.freeze()
    # A batch makes thousands of objects and no cycles; collecting within each only costs time.
    gc.set_threshold(50_000)
    # Freeing one large block makes glibc keep buffers of up to that size, instead of asking the
    # kernel for fresh pages for each message.
    bytes(16 * MIB)
    return uvloop.run(main)


class Threads:
    """Runs plain functions. Unlike an executor's, a stuck thread can't keep the process alive."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._started = self._busy = 0

    def call(self, function: Callable[..., Value], *arguments: Any) -> asyncio.Future[Value]:
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        future: asyncio.Future[Value] = loop.create_future()

        def settle(setter: Callable[[Any], None], outcome: Any) -> None:
            self._busy -= 1
            if not future.done():
                setter(outcome)

        def job() -> None:
            outcome: tuple[Callable[[Any], None], Any]
            try:
                outcome = future.set_result, context.run(function, *arguments)
            except StopIteration as error:
                outcome = future.set_exception, RuntimeError(repr(error))
            except BaseException as error:
                outcome = future.set_exception, error
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(settle, *outcome)

        self._busy += 1
        if self._busy > self._started:
            self._started += 1
            threading.Thread(target=self._work, name="batonlog handler", daemon=True).start()
        self._jobs.put(job)
        return future

    def close(self) -> None:
        for _ in range(self._started):
            self._jobs.put(None)
        self._started = 0

    def _work(self) -> None:
        while job := self._jobs.get():
            job()


def in_own_thread(function: Callable[[], Value]) -> asyncio.Future[Value]:
    """`asyncio.to_thread` has only a few threads, and on 3.11 never returns from StopIteration."""
    with closing(Threads()) as threads:
        return threads.call(function)


class Facade:
    """Stands in, for code without asyncio, for an object that lives in an event loop."""

    def __init__(self, inner: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._inner, self._loop, self._process = inner, loop, os.getpid()

    def _start(self, call: Coroutine[Any, Any, Value]) -> Future[Value]:
        """Refuses a call whose answer could never come."""
        try:
            if self._process != os.getpid():
                raise Unreachable("a connection does not survive a fork; make one in each process")
            if self._loop.is_closed():
                raise Unreachable(_CLOSED)
            if asyncio._get_running_loop() is self._loop:
                raise RuntimeError(
                    "a blocking call would stop the agent's own event loop; "
                    "make it from a plain function, not an `async` one"
                )
            return asyncio.run_coroutine_threadsafe(call, self._loop)
        except BaseException:
            call.close()
            raise

    def _wait_for(self, call: Coroutine[Any, Any, Value]) -> Value:
        future = self._start(call)
        try:
            # A loop that closes just as a call arrives drops it without a word.
            while not (future.done() or self._loop.is_closed()):
                with suppress(TimeoutError, CancelledError):
                    future.exception(_LOOK_SECONDS)
        except BaseException:
            future.cancel()
            raise
        if future.cancelled() or not future.done():
            raise Unreachable(_CLOSED)
        return future.result()


def blocking(
    method: Callable[Concatenate[Any, Arguments], Coroutine[Any, Any, Value]],
) -> Callable[Concatenate[Facade, Arguments], Value]:
    def call(self: Facade, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        return self._wait_for(method(self._inner, *arguments, **keywords))

    call.__name__, call.__doc__ = method.__name__, method.__doc__
    return call
