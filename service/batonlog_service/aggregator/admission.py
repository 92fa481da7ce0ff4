"""Whom the broker lets in: nobody whose key the ledger has retired, or who halts the intake."""

import asyncio
import logging
import time

from batonlog.link import Link
from batonlog_service.aggregator.chores import Chores
from batonlog_service.aggregator.core import Aggregator
from batonlog_service.broker.streams import agent_of, push_account
from batonlog_service.workspace import Workspace

log = logging.getLogger("batonlog")

_HALTING_HEADER = b"nats-expected-last-msg-id"
_WATCH_SECONDS = _LOCK_OUT_SECONDS = 600


class Admission:
    def __init__(
        self, workspace: Workspace, core: Aggregator, link: Link, system: Link, chores: Chores
    ) -> None:
        self._workspace, self._core, self._chores = workspace, core, chores
        self._link, self._system = link, system
        self._locked_out: dict[str, str] = {}
        self._watch_until = 0.0
        self._pushing = asyncio.Lock()
        # As of the last record on disk; the state may be ahead of it.
        self._retired: list[str] = []

    async def push(self, retired: list[str] | None = None) -> None:
        if retired is not None:
            self._retired = retired
        async with self._pushing:
            keys = [*self._retired, *self._locked_out.values()]
            await push_account(self._system, self._workspace.authority.agents_account_jwt(keys))

    def watch_for_halting(self) -> None:
        """The broker keeps no trace of who halted an intake, so whoever does it again is caught.

        This takes a second copy of every message, which is why it is not always on.
        """
        is_watching, self._watch_until = self._watch_until, time.monotonic() + _WATCH_SECONDS
        if not is_watching:
            self._link.listen(self._workspace.subjects.intake("*"), self._on_message)
            self._chores.start(self._end_watch())

    async def _end_watch(self) -> None:
        try:
            while (left := self._watch_until - time.monotonic()) > 0:
                await asyncio.sleep(left)
        finally:
            self._link.stop_listening(self._workspace.subjects.intake("*"))
            self._watch_until = 0

    def _on_message(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        if headers and _HALTING_HEADER in headers.lower():
            agent = self._core.state.agents.in_memory.get(agent_of(subject))
            if agent is not None and agent.name not in self._locked_out:
                self._locked_out[agent.name] = agent.key
                self._chores.start(self._lock_out(agent.name))

    async def _lock_out(self, name: str) -> None:
        log.error(
            "the agent %s sends the header Nats-Expected-Last-Msg-Id, which halts the intake; "
            "it is locked out for %d s. Mend it, or revoke it",
            name,
            _LOCK_OUT_SECONDS,
        )
        await self.push()
        await asyncio.sleep(_LOCK_OUT_SECONDS)
        del self._locked_out[name]
        self.watch_for_halting()
        await self.push()
