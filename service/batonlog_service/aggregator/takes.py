"""Workers' accepts, held for a moment until there is work for them.

A held take is no event yet: it enters the ledger only when it gets something. So workers never
race for an offer, idle ones write nothing, and a busy one saves a round trip for each handoff.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import islice

from batonlog_events.batch import Batch
from batonlog_events.envelope import Seal
from batonlog_events.outbox import Outbox
from batonlog_events.protocol import Reply
from batonlog_events.rules.access import addresses
from batonlog_events.rules.offering import offers_for

# Short, because work given to a worker that has just died waits for its lease.
HOLD_MS = 40
# How long the first work after a lull waits for the rest of a role to ask for it.
MUSTER_MS = 10


@dataclass(slots=True)
class _Take:
    seal: Seal
    body: bytes
    until: int


class Takes:
    def __init__(self) -> None:
        # In the order of arrival, and so of expiry.
        self._held: dict[bytes, _Take] = {}
        self._unmatched = False
        # The `seq` of each agent's last take: who has waited longest goes first.
        self._last_turn: dict[str, int] = {}
        # By address: when its work was last given out, and when a muster for it ends.
        self._given_at: dict[str, int] = {}
        self._musters: dict[str, int] = {}

    def hold(self, seal: Seal, nonce: bytes, body: bytes, now: int) -> None:
        self._held.setdefault(seal.key + nonce, _Take(seal, body, now + HOLD_MS))
        self._unmatched = True

    @property
    def next_expiry(self) -> int | None:
        first = (take.until for take in islice(self._held.values(), 1))
        return min((*first, *self._musters.values()), default=None)

    def match(self, batch: Batch) -> None:
        state = batch.state
        if not (self._unmatched or batch.outbox.offered or self._musters):
            return
        self._unmatched = False
        ready = []
        rivals: Counter[str] = Counter()
        for name, take in self._held.items():
            stocked = [a for a in addresses(state.agents[take.seal.author]) if state.queues.get(a)]
            if stocked:
                ready.append((name, take, stocked))
                rivals.update(stocked)
        self._musters = {
            address: ends
            for address, asking in rivals.items()
            if asking < len(state.members.get(address, ()))
            and batch.now > self._given_at.get(address, 0) + HOLD_MS
            and batch.now < (ends := self._musters.get(address, batch.now + MUSTER_MS))
        }
        ready.sort(key=lambda entry: self._last_turn.get(entry[1].seal.author, 0))
        for name, take, stocked in ready:
            if self._musters and all(address in self._musters for address in stocked):
                take.until = max(take.until, *self._musters.values())
                continue
            if not batch.has_room():
                self._unmatched = True
                return
            share = sum(-(-len(state.queues[address]) // rivals[address]) for address in stocked)
            rivals.subtract(stocked)
            if share and next(offers_for(state, take.seal.author, resting_too=False), None):
                del self._held[name]
                batch.add_event(take.seal, 0, take.seal.nonce(0), take.body, share)
                self._last_turn[take.seal.author] = batch.last_seq
                self._given_at |= dict.fromkeys(stocked, batch.now)

    def expire(self, now: int, outbox: Outbox) -> None:
        while not self._unmatched and self._held:
            name, take = next(iter(self._held.items()))
            if take.until > now:
                return
            del self._held[name]
            outbox.reply(take.seal, Reply(take.seal.nonce(0).hex()))

    @property
    def has_work(self) -> bool:
        return self._unmatched and bool(self._held)
