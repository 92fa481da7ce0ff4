"""The leader's side of the intake: it reads it, trims it, and replaces it when it is halted."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from batonlog.link import Link, NoAnswer
from batonlog_events.ledger import Cursor, Head
from batonlog_events.limits import MIB
from batonlog_service.aggregator.chores import Chores, set_within
from batonlog_service.aggregator.core import INTAKE_BYTES_MAX, Aggregator
from batonlog_service.aggregator.lanes import IntakeMessage, Lane
from batonlog_service.broker import streams
from batonlog_service.broker.jetstream import BrokerError, JetStream, is_led
from batonlog_service.broker.nodes import halted_at
from batonlog_service.broker.reader import StreamReader
from batonlog_service.broker.safety import require_safe_stream
from batonlog_service.workspace import Workspace

log = logging.getLogger("batonlog")

_LOOK_SECONDS = 1.0
_LOOK_AGAIN_SECONDS = 0.2
_TRIM_BYTES = 16 * MIB
_FLOOD_TRIM_SECONDS = 0.25
_LANE_BYTES_MAX = MIB
# Above the largest message.
_PULL_BYTES = 4 * MIB


class Intake:
    def __init__(
        self,
        workspace: Workspace,
        core: Aggregator,
        jetstream: JetStream,
        system: Link,
        chores: Chores,
        on_halt: Callable[[], None],
        look_seconds: Callable[[], float],
    ) -> None:
        self._look_seconds = look_seconds
        self._workspace, self._core, self._chores = workspace, core, chores
        self._jetstream, self._system, self._on_halt = jetstream, system, on_halt
        self._stream = workspace.subjects.intake_stream
        self._generation, self._next_to_read = core.cursor.generation, core.cursor.sequence
        self._new_reader = partial(StreamReader, jetstream, self._stream, pull_bytes=_PULL_BYTES)
        self._reader = self._new_reader(self._position, self._deliver, self._room)
        self._lane_readers: dict[str, tuple[Lane, asyncio.Task[None]]] = {}
        self._drained, self._look_now = asyncio.Event(), asyncio.Event()
        # At this time the intake ended at this sequence; timers up to then wait for it to be read.
        self._horizon: tuple[int, int] | None = None
        self._finding_horizon = self._trimming = False
        self._trimmed_to = self._untrimmed_bytes = 0
        # The leader sets this after each append.
        self.durable: Head = core.head
        # Agents could not publish, and can again. The leader clears this.
        self.is_back = False
        self.is_away = False
        self.waiting = self.replacements = 0

    async def start(self) -> None:
        while True:
            try:
                await self._position()
                break
            except BrokerError as error:
                log.warning("the broker does not make the intake: %s", error)
                await asyncio.sleep(_LOOK_SECONDS)
        self._chores.start(self._reader.run())
        self._chores.start(self._watch())

    def note_outage(self) -> None:
        """What piled up meanwhile is no flood: it is decided in the order in which it came."""
        self._core.live_from = self._horizon = None
        self._look_now.set()

    def note_work(self) -> None:
        self._drained.set()
        if self._core.lanes or self._lane_readers:
            self._read_lanes()

    @property
    def is_timing(self) -> bool:
        """Whether a due timer is being seen to, so that the leader need not wake for it."""
        return self._finding_horizon or self._horizon is not None

    def timers_until(self, now: int) -> int:
        """Timers fire only for a time up to which the intake has been read."""
        due = self._core.state.schedule.next_due()
        if self._horizon is not None:
            time, last_sequence = self._horizon
            if due is not None and due <= time:
                return time if self._core.cursor.sequence > last_sequence else 0
            self._horizon = None
        if due is not None and due <= now and not self._finding_horizon:
            self._finding_horizon = True
            self._chores.start(self._find_horizon(now))
        return 0

    async def _find_horizon(self, now: int) -> None:
        if (info := await self._look()) is None:
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        else:
            self._horizon = now, info["state"]["last_seq"]
        self._finding_horizon = False

    async def _look(self) -> dict[str, Any] | None:
        """None while agents can't publish."""
        info = None
        with suppress(NoAnswer, BrokerError):
            info = await self._jetstream.try_call(f"STREAM.INFO.{self._stream}")
        if info is None or not is_led(info):
            self.is_away = True
            return None
        if self.is_away:
            self.is_away, self.is_back = False, True
            self._chores.wake.set()
        return info

    async def _watch(self) -> None:
        read_before = 0
        while True:
            if (info := await self._look()) is None:
                await self._replace_if_halted()
            else:
                require_safe_stream(info, self._workspace, self._stream)
                unread = info["state"]["last_seq"] + 1 - self._next_to_read
                self.waiting = max(0, info["state"]["last_seq"] + 1 - self.durable.cursor.sequence)
                self.waiting = min(self.waiting, info["state"]["messages"])
                if self._core.live_from is None:
                    self._core.live_from = info["state"]["last_seq"] + 1
                # A consumer on a replica that is cut off says for ever that nothing is new.
                if unread and read_before == self._next_to_read and self._has_room:
                    self._reader.restart()
                read_before = self._next_to_read if unread else 0
            rest = _LOOK_SECONDS if read_before else self._look_seconds()
            await set_within(self._look_now, _LOOK_AGAIN_SECONDS if self.is_away else rest)

    async def _replace_if_halted(self) -> None:
        account, core = self._workspace.authority.service_account.public, self._core
        if (last := await halted_at(self._system, account, self._stream)) is None:
            return
        if self._next_to_read <= last:
            before = self._next_to_read
            await asyncio.sleep(_LOOK_SECONDS)
            if before == self._next_to_read and self._has_room:
                self._reader.restart()
        elif not (core.intake or core.lanes) and core.is_sealed and core.head == self.durable:
            self._on_halt()
            # Never repeated blindly: a second try might meet the new intake.
            with suppress(NoAnswer, BrokerError):
                await self._jetstream.try_call(f"STREAM.DELETE.{self._stream}")
                self.replacements += 1
                log.warning("replaced the intake, which an agent had halted; nothing was lost")
            self._reader.restart()

    async def _position(self) -> int:
        """Where to read on. It makes the intake, if there is none."""
        info = await streams.ensure_intake(self._jetstream, self._workspace, self._next_to_read)
        require_safe_stream(info, self._workspace, self._stream)
        generation, first = streams.generation(info), info["state"]["first_seq"]
        if generation != self._generation.partition("/")[0]:
            self._begin(generation, first)
        elif is_led(info) and info["state"]["last_seq"] + 1 < self._next_to_read:
            log.warning("the intake has lost its end; reading what it has once more")
            # Under another name, so that no cursor from before trims what comes now.
            self._begin(f"{generation}/{self.durable.number}", first)
        self._next_to_read = max(self._next_to_read, first)
        self._core.receive(IntakeMessage(self._generation, self._next_to_read, "", None))
        self._chores.wake.set()
        return self._next_to_read

    def _begin(self, generation: str, first: int) -> None:
        self._generation, self._next_to_read, self._trimmed_to = generation, first, 0
        self.note_outage()

    def _deliver(self, sequence: int, subject: bytes, data: bytes) -> None:
        self._next_to_read = sequence + 1
        self._untrimmed_bytes += len(data)
        agent = streams.agent_of(subject)
        self._core.receive(IntakeMessage(self._generation, sequence, agent, data))
        self._chores.wake.set()

    @property
    def _has_room(self) -> bool:
        return self._core.intake_bytes <= INTAKE_BYTES_MAX

    async def _room(self) -> None:
        while not self._has_room:
            self._drained.clear()
            await self._drained.wait()

    def _read_lanes(self) -> None:
        lanes = self._core.lanes if self._core.cursor.generation == self._generation else {}
        for agent, (lane, reading) in list(self._lane_readers.items()):
            if lanes.get(agent) is not lane:
                reading.cancel()
                del self._lane_readers[agent]
        for agent, lane in lanes.items():
            if lane.read_to < lane.last and agent not in self._lane_readers:
                self._lane_readers[agent] = lane, self._chores.start(self._read_lane(agent, lane))

    async def _read_lane(self, agent: str, lane: Lane) -> None:
        generation = self._generation

        async def position() -> int:
            return lane.read_to + 1

        async def room() -> None:
            while lane.size > _LANE_BYTES_MAX:
                self._drained.clear()
                await self._drained.wait()

        def deliver(sequence: int, subject: bytes, data: bytes) -> None:
            if generation == self._generation:
                lane.add(IntakeMessage(generation, sequence, agent, data))
                self._chores.wake.set()

        subject = self._workspace.subjects.intake(agent)
        reader = self._new_reader(position, deliver, room, subject=subject)
        reading = self._chores.start(reader.run())
        try:
            while True:
                before = lane.read_to
                await asyncio.sleep(2 * _LOOK_SECONDS)
                if before == lane.read_to < lane.last and not lane.queue:
                    reader.restart()
                    await self._give_up_if_gone(agent, lane)
        finally:
            reading.cancel()

    async def _give_up_if_gone(self, agent: str, lane: Lane) -> None:
        wanted = {"seq": lane.read_to + 1, "next_by_subj": self._workspace.subjects.intake(agent)}
        if not self.is_away and await self._jetstream.find(self._stream, wanted) is None:
            log.warning("the intake has lost messages of %s", agent)
            lane.give_up_unread()
            self._chores.wake.set()

    def trim_if_due(self, idle: bool) -> None:
        cursor = self.durable.cursor
        if self._trimming or cursor.generation != self._generation:
            return
        behind = cursor.sequence - self._trimmed_to
        crowded = (
            self._untrimmed_bytes >= _TRIM_BYTES
            or behind >= self._workspace.settings.intake_quota // 4
        )
        if cursor.deferred or (behind > 0 and (idle or crowded)):
            self._trimming, self._untrimmed_bytes = True, 0
            self._chores.start(self._trim(cursor))

    async def _trim(self, cursor: Cursor) -> None:
        purge = partial(self._jetstream.try_call, f"STREAM.PURGE.{self._stream}")
        try:
            before = min([cursor.sequence, *(place.sequence for place in cursor.deferred)])
            await purge({"seq": before})
            if cursor.generation == self._generation:
                self._trimmed_to = before
            if cursor.deferred:
                started = time.monotonic()
                for subject, before in (await self._crowded_subjects(cursor)).items():
                    await purge({"filter": subject, "seq": before})
                await asyncio.sleep(started + _FLOOD_TRIM_SECONDS - time.monotonic())
        except (NoAnswer, BrokerError) as error:
            log.debug("the intake was not trimmed: %s", error)
            await asyncio.sleep(0.5)
        self._trimming = False

    async def _crowded_subjects(self, cursor: Cursor) -> dict[str, int]:
        """With where each is decided to. Behind a lane, others' quotas would fill up too."""
        subjects, crowd = self._workspace.subjects, self._workspace.settings.intake_quota // 8
        wanted = {"subjects_filter": subjects.intake("*")}
        info = await self._jetstream.try_call(f"STREAM.INFO.{self._stream}", wanted)
        places = {subjects.intake(place.agent): place.sequence for place in cursor.deferred}
        return {
            subject: places.get(subject, cursor.sequence)
            for subject, count in info["state"].get("subjects", {}).items()
            if count >= crowd
        }
