"""One ledger record in the making: decide, evolve, and note who must be told.

The state runs ahead of the ledger from a batch's first entry until its record is appended.
If the append fails, the state must be thrown away and loaded again.
"""

from collections.abc import Callable, Sequence

from msgspec import Raw

from batonlog_events.decide import decide, service_entry
from batonlog_events.envelope import Seal
from batonlog_events.evolve import evolve, resume
from batonlog_events.facts import Fact
from batonlog_events.ledger import (
    SERVICE,
    UNSEALED,
    Binding,
    Cursor,
    Entry,
    Head,
    RawRecord,
    encoded,
)
from batonlog_events.limits import RECORD_BYTES_TARGET
from batonlog_events.outbox import Outbox
from batonlog_events.parsing import heading_of
from batonlog_events.rules.turn import Turn
from batonlog_events.rules.upkeep import fire_timer, follow_up
from batonlog_events.state import State
from batonlog_events.verdict import Refusal

_SEAL_BYTES = 256
# Beyond its own size, so that a record of tiny events does not take long to decide.
_ENTRY_BYTES = 128


class Batch:
    # Not a failing store: what that raises must stop the service, not refuse an event.
    BUGS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)

    def __init__(
        self, state: State, head: Head, now: int, on_bug: Callable[[Exception], None]
    ) -> None:
        self.state, self.head, self.now = state, head, max(now, head.time)
        self.outbox = Outbox(state)
        # Encoded at once, which gives their exact size and lets their parts go.
        self.entries: list[Raw] = []
        self.last_seq = head.seq
        self.resumed = False
        self.keys_retired = False
        self._on_bug = on_bug
        self._seals: list[Seal] = []
        self._bytes = 0

    def resume(self) -> None:
        """Comes before any entry, as it does in replay."""
        assert not self.entries
        self.resumed = True
        resume(self.state, self.now)

    def has_room(self) -> bool:
        """Whether another event may be decided. Consequences of earlier ones are added first."""
        unsettled = self.state.unsettled
        while unsettled and self._bytes < RECORD_BYTES_TARGET:
            name = next(iter(unsettled))
            turn = Turn(self.state, SERVICE, self.now, self.last_seq + 1)
            if handoff := self.state.open.get(name):
                follow_up(turn, handoff)
            if turn.facts:
                self.add_act("follow_up", turn.facts, name)
            else:
                del unsettled[name]
        return self._bytes < RECORD_BYTES_TARGET

    def add_event(
        self, seal: Seal, position: int, nonce: bytes, body: bytes, share: int | None = None
    ) -> None:
        seq = self.last_seq + 1
        try:
            entry = decide(self.state, seal, position, body, self.now, seq, share)
        except self.BUGS as error:
            # Deciding changes nothing, so one event's bug need not stop or loop the service.
            self._on_bug(error)
            heading = heading_of(body)
            refusal = Refusal("internal_error", "the service failed on this event; see its log")
            verdict = refusal.verdict(heading.id, seq)
            entry = Entry(
                0, position, body, heading.type, heading.handoff, Binding.NOTHING, verdict, ()
            )
        if not self._seals or self._seals[-1] is not seal:
            self._seals.append(seal)
            self._bytes += len(seal.proofs) + _SEAL_BYTES
        entry.seal = len(self._seals) - 1
        self._add(entry, seal.author, nonce, seq)
        try:
            self.outbox.verdict(seal, nonce, entry.verdict)
        except self.BUGS as error:
            self._on_bug(error)

    def add_unreadable(self, refusal: Refusal, arrived_from: str) -> None:
        """For a message with no verified author. `arrived_from` names the intake subject."""
        seq = self.last_seq + 1
        verdict = refusal.verdict(None, seq)
        verdict.message += f" (on the intake subject of {arrived_from})"
        self.outbox.unreadable(arrived_from, verdict)
        entry = Entry(UNSEALED, 0, b"", "unreadable", None, Binding.NOTHING, verdict, ())
        self._add(entry, "", b"", seq)

    def add_act(self, kind: str, facts: Sequence[Fact], handoff: str | None = None) -> None:
        seq = self.last_seq + 1
        self._add(service_entry(kind, handoff, facts, seq), "", b"", seq)

    def fire_timers(self, until: int) -> None:
        """`until` is a time up to which the intake has been read."""
        schedule = self.state.schedule
        while self.has_room() and (name := schedule.pop_due(until)) is not None:
            turn = Turn(self.state, SERVICE, self.now, self.last_seq + 1)
            if (due := fire_timer(turn, self.state.open[name], until)) is None:
                self.add_act("timer", turn.facts, name)
            else:
                schedule.wake_by(name, due)

    def _add(self, entry: Entry, author: str, nonce: bytes, seq: int) -> None:
        evolve(self.state, entry, author, nonce, seq, self.now)
        self.entries.append(data := encoded(entry))
        self.last_seq = seq
        self._bytes += len(data) + _ENTRY_BYTES
        if entry.facts:
            try:
                self.outbox.news(entry)
            except self.BUGS as error:
                # News is a hint, and a crash here would come again at every restart.
                self._on_bug(error)
            if entry.type in ("rotate", "revoke"):
                self.keys_retired = True

    def record(self, cursor: Cursor) -> RawRecord:
        head = self.head
        return RawRecord(
            head.number + 1,
            head.hash,
            head.seq + 1,
            self.now,
            cursor,
            self._seals,
            self.entries,
            self.resumed,
        )
