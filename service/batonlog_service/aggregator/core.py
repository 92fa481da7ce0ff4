"""The aggregator without its I/O: messages and the time go in, records and pushes come out.

The state runs ahead of the ledger: the next record is decided while the last is being appended.
So every push, even the answer to a query, waits in a `Commit` until all that it could have seen
is on disk. If an append is lost, this object is thrown away.
"""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import msgspec

from batonlog_events import facts
from batonlog_events.batch import Batch
from batonlog_events.envelope import Seal, open_message
from batonlog_events.evolve import load_state, replay
from batonlog_events.keys import Signer
from batonlog_events.ledger import Cursor, Head, content_size, read_record, sign_record
from batonlog_events.limits import MESSAGE_EVENTS_MAX, MIB, RECORD_BYTES_TARGET
from batonlog_events.outbox import Outbox
from batonlog_events.protocol import Push, Reply, push_parts
from batonlog_events.rules import identity
from batonlog_events.rules.turn import Turn
from batonlog_events.state import ADMIN, State
from batonlog_events.subjects import EVERY_SESSION, Subjects
from batonlog_events.table import Store
from batonlog_events.verdict import Refusal
from batonlog_service.aggregator import asks
from batonlog_service.aggregator.lanes import MESSAGE_OVERHEAD_BYTES, Lanes
from batonlog_service.aggregator.lanes import IntakeMessage as IntakeMessage
from batonlog_service.aggregator.takes import Takes

log = logging.getLogger("batonlog")

# Subject and payload.
Outgoing = list[tuple[str, bytes]]

INTAKE_BYTES_MAX = 8 * MIB
# Few, so that a flood's records are short and the others' verdicts prompt.
_LANE_EVENTS_PER_RECORD = 256
_EVENTS_AHEAD = 16
_ENOUGH_ENTRIES = 64
_SLOW_DOWN_MS = 1000
_SLOW_DOWN = (
    "slow down: you send faster than the service decides, so other agents now go first. "
    "Nothing that the broker has acknowledged is dropped"
)
# These bound the memory for rows not yet saved, and what a restart must replay.
_UNSAVED_ENTRIES_MAX, _UNSAVED_RECORDS_MAX = 32_768, 4096
_UNSAVED_BYTES_MAX = 32 * MIB
_UNSHELVED_BYTES_MAX = MIB // 2
_encode = msgspec.json.Encoder().encode


class Snapshots(Store, Protocol):
    head: Head

    def shelve(self, state: State, records: dict[int, bytes]) -> None: ...

    def save(self, state: State, head: Head) -> None: ...


@dataclass(slots=True)
class Commit:
    # None if there were only questions to answer.
    record: bytes | None
    head: Head
    pushes: Outgoing
    keys_retired: bool


class Aggregator:
    def __init__(self, store: Snapshots, workspace: str, signer: Signer) -> None:
        self._store, self._workspace, self._signer = store, workspace, signer
        self._subjects = Subjects(workspace)
        self.state, self.head = load_state(store), store.head
        self.cursor = self.head.cursor
        self.asks = asks.AskQueue()
        self.takes = Takes()
        self.intake: deque[IntakeMessage] = deque()
        self.intake_bytes = 0
        self.lanes = Lanes()
        self.lanes.restore(self.cursor.deferred)
        # From this intake sequence on, an agent may be overtaken. Whoever sets it must refill
        # the lanes. Before it lies an outage's backlog, which keeps its order.
        self.live_from: int | None = None
        self._lane_events_left, self._lanes_starved = 0, False
        # By agent: a message that is partly decided.
        self._opened: dict[str, tuple[Seal, list[tuple[bytes, bytes]]]] = {}
        self._unshelved: dict[int, bytes] = {}
        self._unshelved_bytes = self._unsaved_bytes = 0
        self._batch: Batch | None = None
        self._passed_on: Outgoing = []

    def follow(self, data: bytes) -> None:
        """Takes in the next record, which another aggregator or an earlier run wrote."""
        record, self.head = read_record(data, self.head, self._signer.public_bytes)
        replay(self.state, record)
        self.cursor = self.head.cursor
        self.lanes.restore(self.cursor.deferred)
        if record.entries:
            self._keep(data)
        self.shelve_if_due()
        if self.should_save:
            self.save()

    def receive(self, message: IntakeMessage) -> None:
        self.intake.append(message)
        self.intake_bytes += len(message.data or b"") + MESSAGE_OVERHEAD_BYTES

    @property
    def has_work(self) -> bool:
        waiting = self.intake or self.asks or self.state.unsettled or self.takes.has_work
        return bool(waiting or (self.lanes and self.lanes.have_work))

    def retired_keys(self) -> list[str]:
        state = self.state
        return [
            key
            for key, name in state.keys.in_memory.items()
            if state.is_revoked(name) or state.agents[name].key != key
        ]

    def resume(self, now: int, admin_key: str) -> None:
        """Begins the record with which this aggregator takes over, or ends an outage."""
        assert self._batch is None
        batch = self._batch = Batch(self.state, self.head, now, _report_bug)
        batch.resume()
        batch.outbox.offered.update(self.state.queues)
        # The broker may have missed a revocation, or may not know the agents' account at all.
        batch.keys_retired = True
        if self.head.number == 0:
            batch.add_act("founding", self._founding(admin_key))

    def work_ahead(self, now: int) -> bool:
        """Decides a few events while an append is in flight. Returns whether it did.

        Only a few, or that append's pushes would wait, and all agents would fall into step.
        """
        if is_wanted := self._takes_more(batch := self._open_batch(now)):
            self._decide_from(self.intake[0], batch, _EVENTS_AHEAD)
        return is_wanted and not self.lanes

    def work(self, now: int, timers_until: int = 0) -> None:
        """Adds what is waiting to the next record, as far as that has room.

        `timers_until` is a time up to which the intake is known to have been read.
        """
        batch = self._open_batch(now)
        # Then the reader has stopped, and anyone may be waiting unseen behind.
        is_full = self.intake_bytes > INTAKE_BYTES_MAX
        while self._takes_more(batch):
            self._decide_from(self.intake[0], batch, MESSAGE_EVENTS_MAX)
        if self.intake and not batch.has_room() and self._is_contended(is_full or timers_until > 0):
            self.lanes.open_for_floods(self.intake, self.cursor.index)
        timers_until = min(timers_until, batch.now)
        if self.lanes:
            self.lanes.hold_back_timers(self.state, timers_until)
        if timers_until:
            # A crowd of timers fills each record, and would leave the workers idle.
            self.takes.match(batch)
        batch.fire_timers(timers_until)
        for agent, data in self.asks.turn():
            self._answer(agent, data, batch, now)
        self.takes.match(batch)
        self.takes.expire(now, batch.outbox)
        if self.lanes:
            self._serve_lanes(batch)

    def seal(self) -> Commit | None:
        """Ends the record. Its pushes may leave once it, and all before it, are on disk."""
        batch, self._batch = self._batch, None
        if batch is None:
            return None
        for address in batch.outbox.offered:
            if self.state.queues[address]:
                batch.outbox.hint(address)
        record = None
        self._lanes_starved = self._lane_events_left == _LANE_EVENTS_PER_RECORD and bool(self.lanes)
        if batch.entries or batch.resumed:
            cursor = self.cursor
            if self.lanes or cursor.deferred:
                cursor = msgspec.structs.replace(cursor, deferred=self.lanes.places())
            record, self.head = sign_record(batch.record(cursor), self._signer)
            if batch.entries:
                self._keep(record)
        pushes, self._passed_on = self._outgoing(batch.outbox) + self._passed_on, []
        return Commit(record, self.head, pushes, batch.keys_retired)

    @property
    def is_saved(self) -> bool:
        return self._store.head == self.head

    @property
    def should_save(self) -> bool:
        return (
            self._unsaved_bytes > _UNSAVED_BYTES_MAX
            or self.head.number - self._store.head.number > _UNSAVED_RECORDS_MAX
            or self.head.seq - self._store.head.seq > _UNSAVED_ENTRIES_MAX
            or sum([table.fetched_bytes for table in self.state.tables]) > _UNSAVED_BYTES_MAX
        )

    @property
    def is_sealed(self) -> bool:
        return self._batch is None

    def save(self) -> None:
        """Only while all that has been decided is on disk."""
        self._shelve()
        self._store.save(self.state, self.head)
        self._unsaved_bytes = 0

    def shelve_if_due(self) -> None:
        """Between records, and best while one is being appended."""
        if self._unshelved_bytes > _UNSHELVED_BYTES_MAX:
            self._shelve()

    def _shelve(self) -> None:
        assert self._batch is None
        self._store.shelve(self.state, self._unshelved)
        self._unshelved, self._unshelved_bytes = {}, 0

    def _open_batch(self, now: int) -> Batch:
        if self._batch is None:
            self._batch = Batch(self.state, self.head, now, _report_bug)
            self._lane_events_left = _LANE_EVENTS_PER_RECORD
        batch = self._batch
        if not batch.entries and not batch.resumed:
            batch.now = max(now, batch.now)
        if self._lanes_starved:
            self._serve_lanes(batch)
        return batch

    def _takes_more(self, batch: Batch) -> bool:
        """Without a backlog a record ends early, so that its agents can get on meanwhile."""
        return (batch.has_room() and bool(self.intake)) and (
            len(batch.entries) < _ENOUGH_ENTRIES
            or self.cursor.index > 0
            or len(self.intake) > 2
            or self.intake_bytes > RECORD_BYTES_TARGET
        )

    def _keep(self, record: bytes) -> None:
        self._unshelved[self.head.seq] = record
        self._unshelved_bytes += (size := content_size(record))
        self._unsaved_bytes += size

    def _answer(self, agent: str, data: bytes, batch: Batch, now: int) -> None:
        outbox = batch.outbox
        try:
            seal, events = self._open(data)
        except Refusal as refusal:
            outbox.unreadable(agent, refusal.verdict(None, None))
            return
        nonce, body = events[0]
        turn = Turn(self.state, seal.author, batch.now, batch.last_seq)
        try:
            identity.authenticate(self.state, seal)
            if seal.purpose == "publish":
                asks.tell_known_verdicts(turn, seal, events, outbox)
                read_to = (self.lanes.get(agent) or self.cursor).sequence
                outbox.reply(seal, Reply(nonce.hex(), msgspec.Raw(b"%d" % read_to)))
            elif seal.purpose == "take":
                asks.check_take(events)
                if not asks.tell_known_verdicts(turn, seal, events, outbox):
                    self.takes.hold(seal, nonce, body, now)
            elif other := asks.answer_query(turn, self.head, seal, nonce, body, outbox):
                self._passed_on.append(other)
        except Refusal as refusal:
            outbox.reply(seal, Reply(nonce.hex(), code=refusal.code, message=refusal.message))
        except Batch.BUGS as error:
            _report_bug(error)
            message = "the service failed on this query; see its log"
            outbox.reply(seal, Reply(nonce.hex(), code="internal_error", message=message))

    def _founding(self, admin_key: str) -> Sequence[facts.Fact]:
        return [
            facts.Founded(self._workspace, self._signer.public),
            facts.AgentSet(ADMIN, "registered", admin_key),
        ]

    def _open(self, data: bytes) -> tuple[Seal, list[tuple[bytes, bytes]]]:
        seal, events = open_message(data, self._workspace)
        identity.require_own_key(self.state, seal)
        return seal, events

    def _decide_from(self, message: IntakeMessage, batch: Batch, count: int) -> None:
        """Goes on with the first waiting message, for as long as the batch has room."""
        generation, sequence, agent, data = message
        cursor = self.cursor
        if data is None:
            if generation != cursor.generation and not self._end_lanes(batch):
                return
            if (cursor.generation, cursor.sequence) != (generation, sequence):
                self.cursor = Cursor(generation, sequence)
        elif agent in self.lanes:
            self.lanes.pass_over(message)
            self.cursor = Cursor(generation, sequence + 1)
        else:
            start = cursor.index if cursor.sequence == sequence else 0
            if stopped_at := self._decide(agent, data, start, start + count, batch):
                self.cursor = Cursor(generation, sequence, stopped_at)
                return
            self.cursor = Cursor(generation, sequence + 1)
        self.intake.popleft()
        self.intake_bytes -= len(data or b"") + MESSAGE_OVERHEAD_BYTES

    def _decide(self, agent: str, data: bytes, start: int, stop: int, batch: Batch) -> int:
        """Returns where in the message to go on, or 0 at its end."""
        try:
            seal, events = opened = self._opened.pop(agent, None) or self._open(data)
            if seal.purpose != "publish":
                raise Refusal("unreadable_message", f"a {seal.purpose} belongs on the ask subject")
        except Refusal as refusal:
            batch.add_unreadable(refusal, agent)
            return 0
        stop = min(stop, len(events))
        for position in range(start, stop):
            if position > start and not batch.has_room():
                stop = position
                break
            batch.add_event(seal, position, *events[position])
        if stop == len(events):
            return 0
        self._opened[agent] = opened
        return stop

    def _is_contended(self, others_wait: bool) -> bool:
        """Whether the line's first agent may be keeping anyone waiting. Alone, it is no flood."""
        first = self.intake[0]
        if self.live_from is None or first.sequence < self.live_from:
            return False
        others = others_wait or self.lanes or self.takes.has_work
        return bool(others) or any(message.agent != first.agent for message in self.intake)

    def _serve_lanes(self, batch: Batch) -> None:
        self._lanes_starved = False
        while self._lane_events_left > 0 and batch.has_room() and (lane := self.lanes.next_turn()):
            _, sequence, agent, data = lane.queue[0]
            assert data is not None
            start, before = lane.index if lane.sequence == sequence else 0, len(batch.entries)
            if stopped_at := self._decide(
                agent, data, start, start + self._lane_events_left, batch
            ):
                lane.sequence, lane.index = sequence, stopped_at
            else:
                lane.advance()
            self._lane_events_left -= len(batch.entries) - before
            if batch.now >= lane.warn_at:
                # Not at once: a burst that is over in a moment needs no warning.
                if lane.warn_at:
                    slow_down = Reply("", code="slow_down", message=_SLOW_DOWN)
                    push = _encode(Push(1, replies=[slow_down]))
                    self._passed_on.append((self._subjects.inbox(agent, EVERY_SESSION), push))
                lane.warn_at = batch.now + _SLOW_DOWN_MS

    def _end_lanes(self, batch: Batch) -> bool:
        """Their intake is gone, so they end with what they hold. Returns whether they have."""
        for lane in self.lanes.values():
            lane.give_up_unread()
        self._lane_events_left = _LANE_EVENTS_PER_RECORD
        self._serve_lanes(batch)
        if any(lane.is_ready for lane in self.lanes.values()):
            return False
        self.lanes.clear()
        return True

    def _outgoing(self, outbox: Outbox) -> Outgoing:
        return [
            (self._subjects.inbox(agent, session), part)
            for agent, session, push in outbox.pushes()
            for part in push_parts(_encode(push))
        ]


def _report_bug(error: Exception) -> None:
    log.error("a bug in batonlog: please report it", exc_info=error)
