"""The aggregator while it leads: intake in, one fenced append at a time, pushes out."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from batonlog.credentials import Credentials
from batonlog.link import Link, NoAnswer
from batonlog_events.limits import MIB
from batonlog_events.state import ADMIN
from batonlog_service.aggregator.clock import LedgerClock
from batonlog_service.aggregator.core import Aggregator, Commit, IntakeMessage
from batonlog_service.aggregator.integrity import damaged
from batonlog_service.aggregator.witness import Witness
from batonlog_service.broker import streams
from batonlog_service.broker.jetstream import WRONG_LAST_SEQUENCE, BrokerError, JetStream, checked
from batonlog_service.broker.reader import StreamReader
from batonlog_service.workspace import Workspace

log = logging.getLogger("batonlog")

LEADER_SUBJECT, TAKEOVER_SUBJECT = "leader", "takeover"
_TURN_MS_MAX = 500
# A longer gap between turns was an outage: a pause, a stalled broker, or a jump of the clock.
_OUTAGE_MS = 2000
_APPEND_SECONDS = 2.0
_INTAKE_BYTES_MAX = 8 * MIB
_TRIM_BYTES = 64 * MIB
_IDLE_MS = 1000


class FenceLost(Exception):
    """Another aggregator has written to the ledger."""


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
        self._name = name
        self._workspace, self._core, self._witness = workspace, core, witness
        self._link, self._system, self._jetstream = link, system, JetStream(link)
        self._subjects = workspace.subjects
        self._clock = LedgerClock(core.head.time)
        self._wake, self._drained = asyncio.Event(), asyncio.Event()
        self._deposed = False
        self._durable, self._appending_since = core.head, 0
        self._failure: BaseException | None = None
        self._chores: set[asyncio.Task[None]] = set()
        self._generation, self._next_to_read = core.cursor.generation, core.cursor.sequence
        # At this time the intake ended at this sequence; timers up to then wait for it to be read.
        self._horizon: tuple[int, int] | None = None
        self._finding_horizon = self._trimming = False
        self._trimmed_to = self._untrimmed_bytes = 0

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
            await self._position()
            reader = StreamReader(
                self._jetstream, subjects.intake_stream, self._position, self._deliver, self._room
            )
            self._start(reader.run())
            on_ready()
            await self._turn_for_ever()
        finally:
            for subject in listeners:
                link.stop_listening(subject)
            for chore in self._chores:
                chore.cancel()

    async def _take_over(self) -> None:
        """Winning the fence comes before any answer: until then the state may be stale."""
        admin_key = ""
        if self._core.head.number == 0:
            admin_key = Credentials.read(self._workspace.creds_path(ADMIN)).signer.public
        self._core.resume(self._clock.now(), admin_key)
        commit = self._core.seal()
        assert commit is not None
        await self._commit(commit)
        self._link.send(self._subjects.internal(TAKEOVER_SUBJECT), b"%d" % commit.head.number)

    async def _turn_for_ever(self) -> None:
        core, loop = self._core, asyncio.get_running_loop()
        connections, last_turn, outage = self._link.connections, self._clock.now(), False
        while True:
            if self._failure is not None:
                raise self._failure
            if self._deposed:
                raise FenceLost
            self._wake.clear()
            now = self._clock.now()
            stalled_since = self._appending_since or last_turn
            outage |= connections != self._link.connections or now - stalled_since > _OUTAGE_MS
            connections, last_turn = self._link.connections, now
            if core.is_sealed and not self._appending_since:
                self._tidy(idle=now - core.head.time > _IDLE_MS)
                if outage:
                    await self._take_over()
                    outage, last_turn = False, self._clock.now()
                    continue
            # These two need a moment in which nothing is under way.
            if not (outage or core.should_save):
                core.work(now, self._timers_until(now))
                self._drained.set()
            if not self._appending_since and (commit := core.seal()):
                if commit.record is None:
                    self._link.send_all(commit.pushes)
                else:
                    self._appending_since = now
                    self._start(self._commit(commit))
                    self._trim_if_due(idle=False)
            if not self._appending_since and (core.has_work or outage or core.should_save):
                await asyncio.sleep(0)
                continue
            rest_ms = _TURN_MS_MAX if self._appending_since else self._rest_ms(now)
            timer = loop.call_later(rest_ms / 1000, self._wake.set)
            await self._wake.wait()
            timer.cancel()

    def _rest_ms(self, now: int) -> int:
        due = (
            None if self._finding_horizon or self._horizon else self._core.state.schedule.next_due()
        )
        times = (self._core.takes.next_expiry, due, now + _TURN_MS_MAX)
        return max(1, min(time for time in times if time is not None) - now)

    async def _commit(self, commit: Commit) -> None:
        await self._append(commit)
        self._durable = commit.head
        self._witness.note(commit.head)
        if commit.keys_retired:
            jwt = self._workspace.authority.agents_account_jwt(self._core.retired_keys())
            await streams.push_account(self._system, jwt)
        self._link.send_all(commit.pushes)
        self._appending_since = 0
        self._wake.set()

    async def _append(self, commit: Commit) -> None:
        assert commit.record is not None
        number, stream = commit.head.number, self._subjects.ledger_stream
        fence = {"Nats-Expected-Last-Sequence": str(number - 1)}
        while True:
            try:
                answer = await self._link.request(
                    self._subjects.ledger, commit.record, _APPEND_SECONDS, fence
                )
                if checked(answer)["seq"] != number:
                    raise damaged(f"the broker stored record {number} out of place")
                return
            except NoAnswer:
                pass
            except BrokerError as error:
                if error.code != WRONG_LAST_SEQUENCE:
                    log.warning("the broker does not take record %d: %s", number, error)
                    await asyncio.sleep(0.5)
            # It may have landed all the same. Only the bytes at its place can tell.
            if (stored := await self._jetstream.message(stream, number)) is not None:
                if stored != commit.record:
                    raise FenceLost
                return
            if (last := await self._jetstream.last_sequence(stream) or 0) < number - 1:
                raise damaged(f"the ledger ends at record {last}, but had reached {number - 1}")
            await asyncio.sleep(0.05)

    def _timers_until(self, now: int) -> int:
        """Timers fire only for a time up to which the intake has been read."""
        due = self._core.state.schedule.next_due()
        if self._horizon is not None:
            time, last_sequence = self._horizon
            if due is not None and due <= time:
                return time if self._core.cursor.sequence > last_sequence else 0
            self._horizon = None
        if due is not None and due <= now and not self._finding_horizon:
            self._finding_horizon = True
            self._start(self._find_horizon(now))
        return 0

    async def _find_horizon(self, now: int) -> None:
        last_sequence = await self._jetstream.last_sequence(self._subjects.intake_stream)
        if last_sequence is None:
            await asyncio.sleep(0.1)
        else:
            self._horizon = now, last_sequence
        self._finding_horizon = False

    def _tidy(self, idle: bool) -> None:
        core = self._core
        if core.should_save:
            core.save()
        elif idle and not core.is_saved:
            core.save()
            self._witness.sync()
        self._trim_if_due(idle)

    def _trim_if_due(self, idle: bool) -> None:
        cursor = self._durable.cursor
        crowded = (
            self._untrimmed_bytes >= _TRIM_BYTES
            or cursor.sequence - self._trimmed_to >= self._workspace.settings.intake_quota // 4
        )
        if (
            (idle or crowded)
            and not self._trimming
            and cursor.generation == self._generation
            and cursor.sequence > self._trimmed_to
        ):
            self._trimming = True
            self._untrimmed_bytes = 0
            self._start(self._trim(cursor.sequence))

    async def _trim(self, before: int) -> None:
        try:
            action = f"STREAM.PURGE.{self._subjects.intake_stream}"
            await self._jetstream.try_call(action, {"seq": before})
            self._trimmed_to = before
        except (NoAnswer, BrokerError) as error:
            log.debug("the intake was not trimmed: %s", error)
            await asyncio.sleep(0.5)
        self._trimming = False

    async def _position(self) -> int:
        """Where to read on. It makes the intake, if there is none."""
        info = await streams.ensure_intake(self._jetstream, self._workspace, self._next_to_read)
        generation, first = streams.generation(info), info["state"]["first_seq"]
        if generation != self._generation or info["state"]["last_seq"] + 1 < self._next_to_read:
            self._generation, self._next_to_read, self._trimmed_to = generation, first, 0
        self._next_to_read = max(self._next_to_read, first)
        self._core.receive(IntakeMessage(generation, self._next_to_read, "", None))
        self._wake.set()
        return self._next_to_read

    def _deliver(self, sequence: int, subject: bytes, data: bytes) -> None:
        self._next_to_read = sequence + 1
        self._untrimmed_bytes += len(data)
        self._core.receive(IntakeMessage(self._generation, sequence, _agent_of(subject), data))
        self._wake.set()

    async def _room(self) -> None:
        while self._core.intake_bytes > _INTAKE_BYTES_MAX:
            self._drained.clear()
            await self._drained.wait()

    def _on_ask(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        self._core.asks.add(_agent_of(subject), data)
        self._wake.set()

    def _on_ping(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        self._link.send(reply.decode(), f"{self._durable.number} {self._name}".encode())

    def _on_takeover(self, subject: bytes, reply: bytes, data: bytes, _: bytes | None) -> None:
        if int(data) > self._durable.number:
            self._deposed = True
            self._wake.set()

    def _start(self, chore: Coroutine[Any, Any, None]) -> None:
        self._chores.add(task := asyncio.create_task(chore))
        task.add_done_callback(self._on_chore_done)

    def _on_chore_done(self, task: asyncio.Task[None]) -> None:
        self._chores.discard(task)
        if not task.cancelled():
            self._failure = self._failure or task.exception()
            self._wake.set()


def _agent_of(subject: bytes) -> str:
    """Whose subject a message came on. That is where to complain; it proves no authorship."""
    return subject.rpartition(b".")[2].decode(errors="replace")
