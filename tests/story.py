"""The real rules with no broker: events in, verdicts out, on a clock that the test moves."""

import itertools
import os

import msgspec

from batonlog_events import protocol, queries
from batonlog_events.batch import Batch
from batonlog_events.envelope import open_message, sign_message
from batonlog_events.facts import AgentSet, Founded
from batonlog_events.keys import Signer
from batonlog_events.ledger import Cursor, Head, sign_record
from batonlog_events.rules.turn import Turn
from batonlog_events.state import State

WORKSPACE = "story"
BRIEF = {"goal": "A report", "next_step": "Write it"}


def _raise(error):
    raise error


class Story:
    """`Story("ann", bo=["writers"])` has the agents admin, ann and bo, who has a role."""

    def __init__(self, *names, **with_roles):
        self.state, self.head, self.now = State(), Head(), 1_700_000_000_000
        self.service, self.keys = Signer(bytes(32)), {"admin": Signer(os.urandom(32))}
        # Stored records, and every push so far as (agent, push).
        self.records, self.pushes = [], []
        self._ids = itertools.count(1)
        batch = self._batch()
        admin = AgentSet("admin", "registered", self.keys["admin"].public)
        batch.add_act("founding", [Founded(WORKSPACE, self.service.public), admin])
        self._commit(batch)
        for name, roles in (dict.fromkeys(names, ()) | with_roles).items():
            self.register(name, roles=roles)

    def register(self, name, **fields):
        self.keys[name] = Signer(os.urandom(32))
        self.ok("admin", "register", name=name, key=self.keys[name].public, **fields)

    def send_bytes(self, author, body, nonce=None):
        """Returns the verdict as its author receives it."""
        nonce = nonce or os.urandom(16)
        data = sign_message(self.keys[author], "publish", WORKSPACE, author, "s", [(nonce, body)])
        batch = self._batch()
        batch.add_event(open_message(data, WORKSPACE)[0], 0, nonce, body)
        [self.answered] = [a for _, push in self._commit(batch) for a in push.verdicts]
        return self.answered.verdict

    def send(self, author, type, /, nonce=None, **fields):
        event = {"type": type, "id": f"e{next(self._ids)}", **fields}
        return self.send_bytes(author, msgspec.json.encode(event), nonce)

    def ok(self, author, type, /, **fields):
        verdict = self.send(author, type, **fields)
        assert verdict.outcome == "applied", verdict
        return verdict

    def code(self, author, type, /, **fields):
        return self.send(author, type, **fields).code

    def hand(self, sender, to, handoff="h", lease=None, brief=BRIEF, **fields):
        """An offer and its acceptance."""
        self.ok(sender, "offer", handoff=handoff, to=to, brief=brief, **fields)
        self.ok(to, "accept", handoff=handoff, lease=lease)

    def wait(self, seconds):
        self.now += round(seconds * 1000)
        while (due := self.state.schedule.next_due()) is not None and due <= self.now:
            batch = self._batch()
            batch.fire_timers(self.now)
            self._commit(batch)

    def outage(self, seconds):
        self.now += round(seconds * 1000)
        batch = self._batch()
        batch.resume()
        self._commit(batch)
        self.wait(0)

    def ask(self, author, query, type):
        answer = queries.answer(Turn(self.state, author, self.now), self.head, query)
        return msgspec.json.decode(msgspec.json.encode(answer), type=type)

    def show(self, handoff="h", author="admin"):
        return self.ask(author, protocol.ShowQuery(handoff), protocol.HandoffView)

    def standing(self, handoff="h"):
        view = self.show(handoff)
        return view.state, view.responsible

    def inbox(self, author):
        items = self.ask(author, protocol.InboxQuery(), list[protocol.InboxItem])
        return [(item.kind, item.handoff) for item in items]

    def _batch(self):
        return Batch(self.state, self.head, self.now, _raise)

    def _commit(self, batch):
        pushes = []
        while True:
            batch.has_room()
            if batch.entries or batch.resumed:
                record, self.head = sign_record(batch.record(Cursor()), self.service)
                self.records.append(record)
            for agent, _, push in batch.outbox.pushes():
                as_sent = msgspec.json.decode(msgspec.json.encode(push), type=protocol.Push)
                pushes.append((agent, as_sent))
            if not self.state.unsettled:
                self.pushes += pushes
                return pushes
            batch = self._batch()
