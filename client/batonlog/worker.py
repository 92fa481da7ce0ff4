"""Takes offers up to its capacity, runs the handler on each, and stops cleanly."""

import asyncio
import logging
import os
import signal
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from batonlog import finishing, tracing
from batonlog.blocking_task import BlockingTask
from batonlog.encoding import converted, new_id, to_json
from batonlog.errors import BatonlogError, Decline, Lost, Mismatch, Revoked, Unreachable, error_for
from batonlog.handlers import Handler, annotated_payload, check_handler, is_async, require_result
from batonlog.leases import LeaseKeeper, OpenTake
from batonlog.session import Session
from batonlog.task import Result, Task
from batonlog.threads import Threads, run_loop
from batonlog_events import events
from batonlog_events.envelope import NONCE_BYTES
from batonlog_events.protocol import Answered, Assignment, Push

if TYPE_CHECKING:
    from batonlog.agent import Agent

log = logging.getLogger("batonlog")

# Offers are announced by hints; asking anyway only makes up for a lost one.
_IDLE_SECONDS = 5.0
_TAKE_COUNT_MAX = 128
_GIVE_BACK_SECONDS = 5.0


class Worker:
    """`grace` is how long running handlers get to finish once it is told to stop."""

    def __init__(
        self,
        agent: "Agent",
        handler: Handler,
        *,
        concurrency: int = 1,
        lease: float = 30.0,
        grace: float = 8.0,
        payload: Any = None,
        result: Any = None,
    ) -> None:
        if concurrency < 1 or lease <= 0:
            raise ValueError("`concurrency` must be at least 1, and `lease` above 0")
        check_handler(handler)
        self.agent, self._handler = agent, handler
        self._concurrency, self._lease, self._grace = concurrency, lease, grace
        self._payload_type, self._result_type = payload or annotated_payload(handler), result
        self._is_async = is_async(handler)
        self._threads = Threads()
        self._running: dict[Task[Any], asyncio.Task[None]] = {}
        self._by_id: dict[str, Task[Any]] = {}
        # Those still inside their handler. The others are reporting, and must not be interrupted.
        self._handling: set[Task[Any]] = set()
        self._wake, self._stop, self._hurry = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._hinted = True

    def stop(self) -> None:
        """Takes no more work. A second call gives back what is running without waiting."""
        (self._hurry if self._stop.is_set() else self._stop).set()
        self._wake.set()

    async def serve(self) -> None:
        if (session := await self._connect()) is None:
            return
        loop = asyncio.get_running_loop()

        def on_lost(task: Task[Any], cause: str) -> None:
            task.lose(cause)
            loop.call_soon_threadsafe(self._interrupt_if_lost, task)

        leases = LeaseKeeper(self.agent.address, self._lease, lambda: list(self._running), on_lost)
        session.on_push.append(self._on_push)
        session.link.on_connect.append(self._hint)
        session.link.on_revoked.append(self._hint)
        leases.start()
        taking = asyncio.create_task(self._take_offers(session, leases))
        try:
            await _first_of(taking, self._stop)
            if taking.done():
                taking.result()
            await _first_of(asyncio.create_task(self._drain(taking)), self._hurry, self._grace)
        finally:
            self._stop.set()
            self._wake.set()
            try:
                await self._give_back(taking)
            finally:
                for job in (taking, *self._running.values()):
                    job.cancel()
                leases.stop()
                self._threads.close()
                session.on_push.remove(self._on_push)
                session.link.on_connect.remove(self._hint)
                session.link.on_revoked.remove(self._hint)

    async def _connect(self) -> Session | None:
        """A worker may start before its service does."""
        warned = False
        while not self._stop.is_set():
            try:
                return (await self.agent.connect(patience=0))[0]
            except Unreachable as error:
                if not warned:
                    log.warning("%s; waiting", error)
                warned = True
                await asyncio.sleep(0.25)
        return None

    def _hint(self, *_: object) -> None:
        self._hinted = True
        self._wake.set()

    def _on_push(self, push: Push) -> None:
        if push.hint:
            self._hint()
        for change in push.changes:
            if task := self._by_id.get(change.handoff):
                task.hear(change)
                self._interrupt_if_lost(task)
        for alert in push.alerts:
            for task in filter(None, map(self._by_id.get, alert.handoffs)):
                task.hear(alert)

    def _interrupt_if_lost(self, task: Task[Any]) -> None:
        if task.lost and not task.passed_on and self._is_async and task in self._handling:
            self._handling.discard(task)
            self._running[task].cancel()

    async def _take_offers(self, session: Session, leases: LeaseKeeper) -> None:
        loop, take = asyncio.get_running_loop(), None
        while not self._stop.is_set():
            if session.ended is not None:
                raise session.ended
            room = self._concurrency - len(self._running)
            if not (room and self._hinted):
                self._wake.clear()
                timer = loop.call_later(_IDLE_SECONDS, self._hint)
                await self._wake.wait()
                timer.cancel()
                continue
            # A take that found nothing is used again: a stray copy of it may yet be applied.
            if take is None:
                count = min(room, _TAKE_COUNT_MAX)
                accept = events.Accept(id=new_id(), max=count, lease=self._lease)
                take = OpenTake(os.urandom(NONCE_BYTES), to_json(accept), 0)
            self._hinted, take.sent_at, leases.open_take = False, time.monotonic(), take
            answer = await session.ask("take", take.nonce, take.body)
            leases.open_take = None
            if isinstance(answer, Answered):
                if not answer.verdict.applied:
                    raise error_for(answer.verdict)
                take, self._hinted = None, True
                for assignment in answer.tasks:
                    self._start(assignment, loop)
                # A quick handler's result leaves first; the next take is checked during its fsync.
                for _ in range(2):
                    await asyncio.sleep(0)

    def _start(self, assignment: Assignment, loop: asyncio.AbstractEventLoop) -> None:
        task: Task[Any] = Task(self.agent, assignment)
        if earlier := self._by_id.get(task.id):
            earlier.lose("it has been accepted again")
            self._interrupt_if_lost(earlier)
        self._by_id[task.id] = task
        self._running[task] = loop.create_task(self._work_on(task))

    async def _work_on(self, task: Task[Any]) -> None:
        try:
            try:
                with tracing.tracer.working(task):
                    returned = await self._handle(task)
                    if task.lost and not task.passed_on:
                        # Refused, and kept as evidence.
                        task.lost = None
                    await finishing.complete(task, returned)
            except asyncio.CancelledError as error:
                current = asyncio.current_task()
                if current is not None and current.cancelling():
                    raise
                await finishing.give_up(task, error)
            except (Exception, SystemExit) as error:
                await finishing.give_up(task, error)
        except BatonlogError as error:
            log.warning("could not report on the handoff %r: %s", task.id, error)
        finally:
            del self._running[task]
            if self._by_id.get(task.id) is task:
                del self._by_id[task.id]
            self._wake.set()

    async def _handle(self, task: Task[Any]) -> Any:
        if task.lost:
            raise task.lost
        if self._payload_type is not None:
            try:
                task.payload = converted(task.payload, self._payload_type, self.agent.exact)
            except Mismatch as mismatch:
                raise Decline(f"the payload is {mismatch}") from None
        self._handling.add(task)
        try:
            if self._is_async:
                returned = await self._handler(task)
            else:
                blocking: BlockingTask[Any] = BlockingTask(task, asyncio.get_running_loop())
                returned = await self._threads.call(self._handler, blocking)
                require_result(returned)
        finally:
            self._handling.discard(task)
        if self._result_type is not None and not task.passed_on:
            converted(
                returned.value if isinstance(returned, Result) else returned, self._result_type
            )
        return returned

    async def _drain(self, taking: asyncio.Task[None]) -> None:
        await asyncio.wait([taking])
        if self._running:
            await asyncio.wait(self._running.values())

    async def _give_back(self, taking: asyncio.Task[None]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_GIVE_BACK_SECONDS):
                # The last take may still bring work, and a result on its way should arrive.
                await asyncio.wait([taking], timeout=_GIVE_BACK_SECONDS / 4)
                await asyncio.sleep(0)
                held = dict(self._running)
                for task, runner in held.items():
                    if task in self._handling:
                        task.lose("its worker is stopping")
                        runner.cancel()
                if held:
                    await asyncio.wait(held.values(), timeout=_GIVE_BACK_SECONDS / 4)
                await asyncio.gather(*(_release(self.agent, task) for task in held))


async def _release(agent: "Agent", task: Task[Any]) -> None:
    """Refused, and harmless, if the task has ended meanwhile."""
    with suppress(Lost, Revoked, Unreachable):
        await agent.apply(
            events.Release(id=new_id(), handoff=task.id, epoch=task.epoch, reason="worker stopped")
        )


async def _first_of(
    task: asyncio.Task[None], event: asyncio.Event, timeout: float | None = None
) -> None:
    waiter = asyncio.create_task(event.wait())
    try:
        await asyncio.wait([task, waiter], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        waiter.cancel()


def run_until_signalled(worker: Worker) -> None:
    async def main() -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, worker.stop)
        try:
            await worker.serve()
        finally:
            await worker.agent.close()

    run_loop(main())
