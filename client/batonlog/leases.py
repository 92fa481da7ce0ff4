"""Renews leases from a thread and a connection of its own, so a blocked handler keeps its work."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from batonlog.credentials import Address
from batonlog.encoding import new_id, to_json
from batonlog.errors import BatonlogError
from batonlog.session import Session
from batonlog.task import Task
from batonlog_events.events import Progress
from batonlog_events.protocol import Answered

log = logging.getLogger("batonlog")


@dataclass
class OpenTake:
    """A take whose answer the worker has not read. If its loop is blocked, it may hold work."""

    nonce: bytes
    body: bytes
    sent_at: float


class LeaseKeeper:
    def __init__(
        self,
        address: Address,
        lease: float,
        tasks: Callable[[], list[Task[Any]]],
        on_lost: Callable[[Task[Any], str], None],
    ) -> None:
        self._address, self._lease, self._tasks, self._on_lost = address, lease, tasks, on_lost
        self.open_take: OpenTake | None = None
        self._session: Session | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="batonlog leases", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        asyncio.run(self._keep())

    async def _keep(self) -> None:
        while not self._stopping.is_set():
            await asyncio.sleep(min(self._lease / 10, 1))
            try:
                await self._renew_due()
            except (BatonlogError, TimeoutError) as error:
                log.debug("leases could not be renewed just now: %s", error)
        if self._session is not None:
            await self._session.close()

    async def _renew_due(self) -> None:
        now = time.monotonic()
        stale = now - self._lease / 4
        due = [task for task in self._tasks() if task.renewed_at < stale and not task.lost]
        take = self.open_take
        if not due and not (take and take.sent_at < stale):
            return
        if self._session is None:
            session = Session(self._address)
            await session.link.open(patience=0)
            self._session = session
        verdicts = await asyncio.gather(*(self._renew(task.id, task.epoch) for task in due))
        for task, answered in zip(due, verdicts, strict=True):
            task.renewed_at = now
            if answered.verdict.code in ("stale_epoch", "handoff_closed"):
                self._on_lost(task, answered.verdict.message)
        if take and take.sent_at < stale:
            take.sent_at = now
            async with asyncio.timeout(self._lease / 4):
                recalled = await self._session.ask("publish", take.nonce, take.body)
            if isinstance(recalled, Answered):
                await asyncio.gather(*(self._renew(t.handoff, t.epoch) for t in recalled.tasks))

    def _renew(self, handoff: str, epoch: int) -> asyncio.Future[Answered]:
        assert self._session is not None
        event = Progress(id=new_id(), handoff=handoff, epoch=epoch)
        return self._session.submit(to_json(event), timeout=max(self._lease, 5))
