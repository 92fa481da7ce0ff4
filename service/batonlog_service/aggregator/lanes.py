"""Fair turns under a flood. The intake is one line; an agent that floods it gets a lane aside.

The line then passes over that agent's messages, and its lane gets what room is left in each
record. A lane keeps its agent's order, and its position is in the ledger's cursor. It holds only
a few messages: the rest stay in the intake, and are read again when their turn comes.
"""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from batonlog_events.ledger import Deferred
from batonlog_events.limits import MIB, RECORD_BYTES_TARGET
from batonlog_events.state import State

LANES_MAX = 16
# Of all lanes together, for messages that the line hands over as it passes them.
_HANDED_OVER_BYTES_MAX = 8 * MIB
# What a message and an event cost beyond their bytes: in memory, and in a record's room.
MESSAGE_OVERHEAD_BYTES = 512
_EVENT_OVERHEAD_BYTES = 400
_LOOK_AGAIN_MS = 250


class IntakeMessage(NamedTuple):
    generation: str
    sequence: int
    agent: str
    # None marks where an intake begins: nothing comes before `sequence`.
    data: bytes | None


@dataclass(slots=True)
class Lane:
    # The agent's next event to decide.
    sequence: int
    index: int
    # Its latest message that the line has passed over, or 0.
    last: int = 0
    # Up to here, its messages are decided or in `queue`.
    read_to: int = 0
    queue: deque[IntakeMessage] = field(default_factory=deque)
    size: int = 0
    # When the agent is next told to slow down.
    warn_at: int = 0
    # Handoffs whose deadline has come, and up to which message this lane may still meet it.
    awaited: dict[str, int] = field(default_factory=dict)

    @property
    def is_ready(self) -> bool:
        return bool(self.queue) and self.queue[0].sequence <= self.last

    @property
    def is_done(self) -> bool:
        return 0 < self.last <= self.read_to and not self.is_ready

    def add(self, message: IntakeMessage) -> None:
        """None of the agent's messages may lie between `read_to` and this one."""
        if message.sequence > self.read_to:
            self.read_to = message.sequence
            self.queue.append(message)
            self.size += size_of(message)

    def advance(self) -> None:
        message = self.queue.popleft()
        self.size -= size_of(message)
        self.sequence, self.index = message.sequence + 1, 0

    def give_up_unread(self) -> None:
        """The intake no longer has them."""
        self.read_to = max(self.read_to, self.last)


class Lanes(dict[str, Lane]):
    """By agent, in the order of their turns."""

    def restore(self, places: Iterable[Deferred]) -> None:
        self.clear()
        for place in places:
            self[place.agent] = Lane(place.sequence, place.index, place.last, place.sequence - 1)

    def places(self) -> tuple[Deferred, ...]:
        return tuple(
            Deferred(agent, lane.sequence, lane.index, lane.last)
            for agent, lane in self.items()
            if lane.last >= lane.sequence
        )

    @property
    def have_work(self) -> bool:
        return any(lane.is_ready or lane.is_done for lane in self.values())

    def pass_over(self, message: IntakeMessage) -> None:
        lane = self[message.agent]
        room = sum(other.size for other in self.values()) < _HANDED_OVER_BYTES_MAX
        if not lane.last:
            lane.last = lane.read_to = message.sequence - 1
        if room and lane.read_to == lane.last:
            lane.add(message)
        lane.last = message.sequence

    def next_turn(self) -> Lane | None:
        """Ends the lanes that have caught up with the line."""
        for agent in list(self):
            if not (lane := self.pop(agent)).is_done:
                self[agent] = lane
                if lane.is_ready:
                    return lane
        return None

    def open_for_floods(self, line: deque[IntakeMessage], index: int) -> None:
        """A flood is more than a record's worth waiting. `index` is within the first message."""
        weights: Counter[str] = Counter()
        firsts: dict[str, int] = {}
        for _, sequence, agent, data in line:
            if data is None:
                break
            if agent not in self and weights[agent] <= RECORD_BYTES_TARGET:
                # An agent's first message is not weighed: one is never a flood, however large.
                weights[agent] += _weight(data) if agent in firsts else 0
                firsts.setdefault(agent, sequence)
        for agent, weight in weights.items():
            if weight > RECORD_BYTES_TARGET and len(self) < LANES_MAX:
                self[agent] = Lane(firsts[agent], index if agent == line[0].agent else 0)

    def hold_back_timers(self, state: State, until: int) -> None:
        """What an agent stored in time still counts, and nobody else's deadline waits for it."""
        schedule, due = state.schedule, []
        while (name := schedule.pop_due(until)) is not None:
            due.append(name)
        for name in due:
            recipient = (status := state.open[name].status).recipient
            parties = {status.holder, recipient, *state.members.get(recipient, ())}
            lanes = [lane for agent, lane in self.items() if agent in parties]
            if [
                lane for lane in lanes if lane.sequence <= lane.awaited.setdefault(name, lane.last)
            ]:
                schedule.wake_by(name, until + _LOOK_AGAIN_MS)
            else:
                for lane in lanes:
                    del lane.awaited[name]
                schedule.wake_by(name, until)


def size_of(message: IntakeMessage) -> int:
    return len(message.data or b"") + MESSAGE_OVERHEAD_BYTES


class _Counted(msgspec.Struct):
    events: list[msgspec.Raw]


_decode_counted = msgspec.msgpack.Decoder(_Counted).decode


def _weight(data: bytes) -> int:
    try:
        events = len(_decode_counted(data).events)
    except (ValueError, RecursionError):
        events = 1
    return len(data) + MESSAGE_OVERHEAD_BYTES + events * _EVENT_OVERHEAD_BYTES
