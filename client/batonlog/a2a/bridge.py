"""A worker that has a remote A2A agent do its work."""

import asyncio
import logging
from contextlib import suppress
from functools import cached_property
from typing import Any

from a2a.types import TaskState
from a2a.utils.errors import A2AError

from batonlog.a2a.errand import Errand
from batonlog.a2a.journal import MessageIds, is_wanted
from batonlog.a2a.remote import Remote, RemoteFailure
from batonlog.agent import Agent
from batonlog.errors import Lost, Refused
from batonlog.task import Task
from batonlog.worker import Worker, run_until_signalled

log = logging.getLogger("batonlog")

_OPEN_STATES = (
    TaskState.TASK_STATE_SUBMITTED,
    TaskState.TASK_STATE_WORKING,
    TaskState.TASK_STATE_INPUT_REQUIRED,
)
_SWEEP_SECONDS = 60.0
_CANCEL_SECONDS = 10.0


class Bridge(Worker):
    """Takes `agent`'s handoffs to the A2A agent at `url`.

    It looks at each remote task at least every `poll` seconds, and waits out `patience` seconds of
    an outage before it gives up an attempt. Stopped or killed, it leaves remote tasks running, and
    the next bridge goes on with them.
    """

    def __init__(
        self,
        agent: Agent,
        url: str,
        *,
        token: str | None = None,
        concurrency: int = 16,
        lease: float = 30.0,
        poll: float = 1.0,
        patience: float = 60.0,
    ) -> None:
        super().__init__(agent, self._bridge, concurrency=concurrency, lease=lease, grace=0)
        self._remote, self._poll = Remote(url, token, patience), poll

    @cached_property
    def _ids(self) -> MessageIds:
        me = self.agent.address.credentials()
        return MessageIds(me.workspace, me.name, self._remote.url)

    def run(self) -> None:
        """Works until SIGTERM or Ctrl-C."""
        run_until_signalled(self)

    async def serve(self) -> None:
        sweeping = asyncio.create_task(self._keep_sweeping())
        try:
            await super().serve()
        finally:
            sweeping.cancel()
            await self._remote.close()

    async def _bridge(self, task: Task[Any]) -> Any:
        errand = Errand(self._remote, task, await task.refresh(), self._ids, self._poll)
        try:
            return await errand.run()
        except A2AError as error:
            raise RemoteFailure(f"the A2A agent at {self._remote.url} refused: {error}") from None
        except (asyncio.CancelledError, Lost):
            # Whatever is missed here, the next sweep finds.
            with suppress(Exception):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    await self._cancel_if_abandoned(task.id, errand.message_id, errand.journal.task)
            raise

    async def _cancel_if_abandoned(
        self, handoff: str, message_id: str, remote_id: str | None
    ) -> None:
        if is_wanted(await self.agent.show(handoff), self.agent.name, message_id):
            return
        if remote_id is None and (found := await self._remote.started_by(message_id)):
            remote_id = found.id
        if remote_id is not None:
            await self._remote.cancel(remote_id)

    async def _keep_sweeping(self) -> None:
        while True:
            try:
                await self._sweep()
            # For a malformed answer the SDK raises whatever its parser does.
            except Exception as error:
                log.warning("could not look over the tasks at %s: %s", self._remote.url, error)
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _sweep(self) -> None:
        """Cancels remote tasks whose handoffs ended or moved on while no bridge was looking."""
        for remote in [task for state in _OPEN_STATES async for task in self._remote.tasks(state)]:
            message_id = remote.history[0].message_id if remote.history else ""
            if handoff := self._ids.handoff_behind(message_id):
                # It may have ended meanwhile.
                with suppress(Refused, A2AError):
                    await self._cancel_if_abandoned(handoff, message_id, remote.id)
