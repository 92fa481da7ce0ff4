"""Workers' accepts, held for a moment until there is work for them.

A held take is no event yet: it enters the ledger only when it gets something. So workers never
race for an offer, idle ones write nothing, and a busy one saves a round trip for each handoff.
"""

from collections import Counter
from dataclasses import dataclass

from batonlog_events.batch import Batch
from batonlog_events.envelope import Seal
from batonlog_events.outbox import Outbox
from batonlog_events.protocol import Reply
from batonlog_events.rules.access import addresses
from batonlog_events.rules.offering import offers_for

# Short, because work given to a worker that has just died waits for its lease.
HOLD_MS = 40


@dataclass(slots=True)
class _Take:
    seal: Seal
    body: bytes
    until: int


class Takes:
    def __init__(self) -> None:
        # In the order of arrival, which is what makes the sharing fair.
        self._held: dict[bytes, _Take] = {}
        self._unmatched = False

    def hold(self, seal: Seal, nonce: bytes, body: bytes, now: int) -> None:
        self._held.setdefault(seal.key + nonce, _Take(seal, body, now + HOLD_MS))
        self._unmatched = True

    @property
    def next_expiry(self) -> int | None:
        return next((take.until for take in self._held.values()), None)

    def match(self, batch: Batch) -> None:
        state = batch.state
        if not (self._unmatched or batch.outbox.offered):
            return
        self._unmatched = False
        ready = []
        rivals: Counter[str] = Counter()
        for name, take in self._held.items():
            stocked = [a for a in addresses(state.agents[take.seal.author]) if state.queues.get(a)]
            if stocked:
                ready.append((name, take, stocked))
                rivals.update(stocked)
        for name, take, stocked in ready:
            if not batch.has_room():
                self._unmatched = True
                return
            share = sum(-(-len(state.queues[address]) // rivals[address]) for address in stocked)
            rivals.subtract(stocked)
            if share and next(offers_for(state, take.seal.author, resting_too=False), None):
                del self._held[name]
                batch.add_event(take.seal, 0, take.seal.nonce(0), take.body, share)

    def expire(self, now: int, outbox: Outbox) -> None:
        while not self._unmatched and (until := self.next_expiry) is not None and until <= now:
            take = self._held.pop(next(iter(self._held)))
            outbox.reply(take.seal, Reply(take.seal.nonce(0).hex()))

    @property
    def has_work(self) -> bool:
        return self._unmatched and bool(self._held)
