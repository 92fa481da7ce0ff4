"""The aggregator while it leads: intake in, one fenced append at a time, pushes out."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from batonlog.credentials import Credentials
from batonlog.link import Link, NoAnswer
from batonlog_events import queries
from batonlog_events.limits import GRACE_MS_MAX
from batonlog_events.rules.turn import Turn
from batonlog_events.state import ADMIN
from batonlog_service.aggregator.admission import Admission
from batonlog_service.aggregator.chores import Chores, set_within
from batonlog_service.aggregator.clock import LedgerClock
from batonlog_service.aggregator.core import Aggregator, Commit
from batonlog_service.aggregator.intake import Intake
from batonlog_service.aggregator.integrity import check_ledger, require_sound, scrub
from batonlog_service.aggregator.report import Report
from batonlog_service.aggregator.witness import Witness
from batonlog_service.broker.jetstream import BrokerError, JetStream, is_led
from batonlog_service.broker.ledger import FenceLost, append
from batonlog_service.broker.safety import require_safe_nodes, require_safe_stream
from batonlog_service.broker.streams import agent_of
from batonlog_service.workspace import Workspace

log = logging.getLogger("batonlog")

LEADER_SUBJECT, TAKEOVER_SUBJECT = "leader", "takeover"
_TURN_MS_MAX = 500
# A longer gap between turns was an outage: a pause, a stalled broker, or a jump of the clock.
_OUTAGE_MS = 2000
_IDLE_MS = 1000
_LOOK_SECONDS, _LOOK_AT_REST_SECONDS = 1.0, 5.0
_REST_MS = 10_000
_NODES_SECONDS = 30.0


class Leader:
    def __init__(
        self,
        workspace: Workspace,
        name: str,
        core: Aggregator,
        link: Link,
        system: Link,
        witness: Witness,
    ) -> None:
        self._workspace, self._name, self._core, self._witness = workspace, name, core, witness
        self._link, self._system, self._jetstream = link, system, JetStream(link)
        self._subjects = workspace.subjects
        self._clock = LedgerClock(core.head.time)
        self._chores = chores = Chores()
        self._wake, self._reconnected = chores.wake, asyncio.Event()
        self._admission = Admission(workspace, core, link, system, chores)
        self._intake = Intake(
            workspace,
            core,
            self._jetstream,
            system,
            chores,
            self._admission.watch_for_halting,
            self._look_seconds,
        )
        self._leads = self._deposed = self._outage = False
        self._durable, self._appending_since = core.head, 0
        self._scrubbed_at = 0.0

    def report(self) -> Report:
        intake, since = self._intake, self._appending_since
        turn = Turn(self._core.state, ADMIN, self._clock.now(), self._durable.seq)
        return Report(
            self._name,
            self._durable,
            self._leads,
            queries.status(turn, self._durable),
            appending_ms=since and self._clock.now() - since,
            intake_is_open=self._leads and not intake.is_away,
            intake_waiting=intake.waiting,
            intake_replacements=intake.replacements,
            flooding_agents=len(self._core.lanes),
            scrubbed_at=self._scrubbed_at,
        )

    async def lead(self, on_ready: Callable[[], None]) -> None:
        """Returns only by raising."""
        subjects, link = self._subjects, self._link
        listeners = {
            subjects.internal(LEADER_SUBJECT): self._on_ping,
            subjects.internal(TAKEOVER_SUBJECT): self._on_takeover,
            subjects.ask("*"): self._on_ask,
        }
        try:
            for subject, listener in listeners.items():
                link.listen(subject, listener)
            await self._take_over()
            log.info("leading from record %d", self._durable.number)
            await self._intake.start()
            for chore in (self._watch_ledger, self._watch_nodes, self._scrub):
                self._chores.start(chore())
            self._leads = True
            on_ready()
            await self._turn_for_ever()
        finally:
            for subject in listeners:
                link.stop_listening(subject)
            self._chores.cancel()

    async def _take_over(self, may_repeat: bool = True) -> None:
        """Winning the fence comes before any answer: until then the state may be stale."""
        admin_key = ""
        if self._core.head.number == 0:
            admin_key = Credentials.read(self._workspace.creds_path(ADMIN)).signer.public
        self._appending_since = now = self._clock.now()
        self._outage = self._intake.is_back = False
        self._core.resume(now, admin_key)
        commit = self._core.seal()
        assert commit is not None
        await self._commit(commit, self._core.retired_keys())
        self._link.send(self._subjects.internal(TAKEOVER_SUBJECT), b"%d" % commit.head.number)
        self._intake.note_outage()
        # The grace runs from the record's time, and must not be spent on waiting for the broker.
        if may_repeat and self._clock.now() - now > _OUTAGE_MS:
            await self._take_over(may_repeat=False)

    async def _turn_for_ever(self) -> None:
        core, intake, loop = self._core, self._intake, asyncio.get_running_loop()
        connections, last_turn = self._link.connections, self._clock.now()
        while True:
            if self._chores.failure is not None:
                raise self._chores.failure
            if self._deposed:
                raise FenceLost
            self._wake.clear()
            now = self._clock.now()
            if connections != self._link.connections:
                connections, self._outage = self._link.connections, True
                self._reconnected.set()
            if intake.is_back or now - (self._appending_since or last_turn) > _OUTAGE_MS:
                self._outage = True
            last_turn = now
            if core.is_sealed and not self._appending_since:
                self._tidy(idle=now - core.head.time > _IDLE_MS)
                if self._outage:
                    await self._take_over()
                    last_turn = self._clock.now()
                    continue
            # These two need a moment in which nothing is under way.
            if not (self._outage or core.should_save):
                if not self._appending_since:
                    core.work(now, intake.timers_until(now))
                elif core.work_ahead(now):
                    await asyncio.sleep(0)
                    continue
                intake.note_work()
            if not self._appending_since and (commit := core.seal()):
                if commit.record is None:
                    self._link.send_all(commit.pushes)
                else:
                    self._appending_since = now
                    # Now, before the state runs ahead of this record.
                    retired = core.retired_keys() if commit.keys_retired else None
                    self._chores.start(self._commit(commit, retired))
                    intake.trim_if_due(idle=False)
                    # The append goes out first; what follows is done while it is on its way.
                    await asyncio.sleep(0)
                    core.shelve_if_due()
                    if core.intake or not self._appending_since:
                        continue
            if not self._appending_since and (core.has_work or self._outage or core.should_save):
                await asyncio.sleep(0)
                continue
            rest_ms = _TURN_MS_MAX if self._appending_since else self._rest_ms(now)
            timer = loop.call_later(rest_ms / 1000, self._wake.set)
            await self._wake.wait()
            timer.cancel()

    def _rest_ms(self, now: int) -> int:
        due = self._core.state.schedule.next_due()
        if due is not None and due <= now and self._intake.is_timing:
            due = None
        times = (self._core.takes.next_expiry, due, now + _TURN_MS_MAX)
        return max(1, min(time for time in times if time is not None) - now)

    async def _commit(self, commit: Commit, retired: list[str] | None) -> None:
        assert commit.record is not None
        number = commit.head.number
        await append(self._jetstream, self._subjects, number, commit.record, self._require_end)
        self._durable = self._intake.durable = commit.head
        self._witness.note(commit.head)
        if retired is not None:
            await self._admission.push(retired)
        self._link.send_all(commit.pushes)
        self._appending_since = 0
        self._wake.set()

    async def _require_end(self, number: int) -> None:
        async def find() -> str | None:
            last = await self._jetstream.last_sequence(self._subjects.ledger_stream) or 0
            return f"it ends at record {last}, but had reached {number}" if last < number else None

        await require_sound(self._jetstream, self._workspace, find)

    def _tidy(self, idle: bool) -> None:
        core = self._core
        if core.should_save:
            core.save()
        elif idle and not core.is_saved:
            core.save()
            self._witness.sync()
        self._intake.trim_if_due(idle)

    def _look_seconds(self) -> float:
        """Between looks at the broker. One node at rest can't fail in a way that needs haste."""
        now, due = self._clock.now(), self._core.state.schedule.next_due()
        is_at_rest = now - self._durable.time > _REST_MS and (
            due is None or due > now + 2 * GRACE_MS_MAX
        )
        is_alone = self._workspace.settings.replicas == 1
        return _LOOK_AT_REST_SECONDS if is_at_rest and is_alone else _LOOK_SECONDS

    async def _watch_ledger(self) -> None:
        """With nothing to append, no fence would tell a leader that it is cut off or replaced."""
        stream = self._subjects.ledger_stream
        while True:
            before = self._durable
            await asyncio.sleep(self._look_seconds())
            info = None
            with suppress(NoAnswer, BrokerError):
                info = await self._jetstream.try_call(f"STREAM.INFO.{stream}")
                require_safe_stream(info, self._workspace, stream)
            if before is self._durable and not self._appending_since:
                is_sure = info and is_led(info) and info["state"]["last_seq"] == before.number
                self._outage |= not is_sure

    async def _watch_nodes(self) -> None:
        while True:
            await asyncio.sleep(_NODES_SECONDS)
            await require_safe_nodes(self._system, self._workspace)

    async def _scrub(self) -> None:
        workspace, jetstream = self._workspace, self._jetstream

        async def scrub_for_ever() -> None:
            while True:
                await scrub(jetstream, workspace, self._witness, self._durable)
                self._scrubbed_at = time.time()
                await set_within(restarted, workspace.settings.scrub_seconds)

        restarted = asyncio.Event()
        self._chores.start(scrub_for_ever())
        # A broker that has restarted may have other settings, and less than it had.
        while True:
            await self._reconnected.wait()
            self._reconnected.clear()
            await require_safe_nodes(self._system, workspace)
            await check_ledger(jetstream, workspace)
            restarted.set()

    def _on_ask(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        self._core.asks.add(agent_of(subject), data)
        self._wake.set()

    def _on_ping(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        self._link.send(reply.decode(), f"{self._durable.number} {self._name}".encode())

    def _on_takeover(self, subject: bytes, reply: bytes, data: bytes, _: bytes | None) -> None:
        if int(data) > self._durable.number:
            self._deposed = True
            self._wake.set()
