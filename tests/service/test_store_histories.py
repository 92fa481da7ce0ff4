"""Shelving, snapshots and restarts with the real store change no verdict and no view."""

import sqlite3
from contextlib import closing
from random import Random

import msgspec
import pytest

from batonlog_events import protocol, queries
from batonlog_events.envelope import sign_message
from batonlog_events.keys import Signer
from batonlog_events.ledger import Head
from batonlog_events.rules.turn import Turn
from batonlog_events.table import EmptyStore
from batonlog_events.verdict import Refusal
from batonlog_service.aggregator import core, store
from batonlog_service.chaos.hostile import AGENTS, Hostile

SERVICE = Signer(bytes(32))
SIGNERS = {name: Signer(name.encode().ljust(32)) for name in AGENTS}
SPARE = Signer(bytes([1]) * 32)


class NeverShelved(EmptyStore):
    head = Head()


def turns(aggregator, now):
    while True:
        aggregator.work(now, now)
        yield aggregator.seal()
        if not aggregator.has_work:
            return


def answer(aggregator, agent, query, now):
    try:
        turn = Turn(aggregator.state, agent, now)
        return msgspec.json.encode(queries.answer(turn, aggregator.head, query))
    except Refusal as refusal:
        return refusal.code


class Twins:
    """One aggregator keeps all in memory and never stops. The other must agree with it."""

    def __init__(self, path):
        self.path, self.now, self.ledger, self.sent = path, 1_800_000_000_000, [], 0
        self.plain = core.Aggregator(NeverShelved(), "twins", SERVICE)
        self.store = store.SqliteStore(path)
        self.restart()

    def close(self):
        self.store.close()

    def restart(self):
        self.store.close()
        self.store = store.SqliteStore(self.path)
        self.real = core.Aggregator(self.store, "twins", SERVICE)
        for record in self.ledger[self.real.head.number :]:
            self.real.follow(record)
        for aggregator in (self.plain, self.real):
            aggregator.resume(self.now, SIGNERS["admin"].public)
        self.turn()

    def send(self, author, body):
        self.sent += 1
        is_rotated = self.plain.state.current_keys.get(author) == SPARE.public_bytes
        signer, events = SPARE if is_rotated else SIGNERS[author], [(self.sent.to_bytes(16), body)]
        data = sign_message(signer, "publish", "twins", author, "s", events)
        for aggregator in (self.plain, self.real):
            aggregator.receive(core.IntakeMessage("", self.sent, author, data))

    def turn(self):
        """A record holds its verdicts and facts, and the pushes hold what agents are told."""
        pairs = zip(turns(self.plain, self.now), turns(self.real, self.now), strict=True)
        for plain, real in pairs:
            assert sorted(real.pushes) == sorted(plain.pushes)
            assert real.record == plain.record
            self.ledger += filter(None, [real.record])
            self.real.shelve_if_due()
            if self.real.should_save:
                self.real.save()

    def ask(self, agent, query):
        plain, real = (answer(each, agent, query, self.now) for each in (self.plain, self.real))
        assert real == plain


def raise_it(error):
    raise error


@pytest.mark.parametrize("seed", [0, 2, 3, 81])
def test_an_aggregator_that_shelves_and_restarts_agrees_with_one_that_does_not(
    tmp_path, monkeypatch, seed
):
    random, history = Random(seed), []
    monkeypatch.setattr(core, "_report_bug", raise_it)
    monkeypatch.setattr(core, "_UNSHELVED_BYTES_MAX", (0, 2000)[seed % 2])
    monkeypatch.setattr(core, "_UNSAVED_ENTRIES_MAX", (3, 25)[seed // 2 % 2])
    monkeypatch.setattr(store, "_PACK_BYTES", 300)
    monkeypatch.setattr(store, "_OPENED_CACHED", 1)
    hostile = Hostile(random, [SPARE.public])
    with closing(Twins(tmp_path / "store.sqlite")) as twins:
        for name in AGENTS[1:]:
            identity = {"name": name, "key": SIGNERS[name].public, "roles": ["crew", "guard"]}
            history.append(("admin", {"type": "register", "id": name, **identity}))
        for name in ("admin", "role:crew"):
            terms = {"to": name, "action": "send", "object": "*"}
            terms |= {"approval": "guard"} if seed % 2 else {}
            history.append(("admin", {"type": "grant", "id": name, "grant": name, **terms}))
        for author, event in history:
            twins.send(author, msgspec.json.encode(event))
        twins.turn()
        for _ in range(400):
            history.append(hostile.event(twins.plain.state))
            author, event = random.choice(history)
            # An old event again, as it was or as a conflict.
            again = author, event | random.choice(({}, {"handoff": "other"}))
            for author, event in (history[-1], again)[: random.choice((1, 1, 2))]:
                twins.send(author, msgspec.json.encode(event))
            twins.now += random.choice((0, 1, 50, 400))
            twins.turn()
            twins.ask(random.choice(AGENTS), protocol.InboxQuery())
            if handoffs := list(twins.plain.state.handoffs.in_memory):
                twins.ask("admin", protocol.ShowQuery(random.choice(handoffs)))
            if random.random() < 0.02:
                twins.restart()
        twins.restart()
        for handoff in handoffs:
            twins.ask("admin", protocol.ShowQuery(handoff))
        for agent in AGENTS:
            for query in (protocol.InboxQuery(), protocol.ApprovalsQuery(), protocol.GrantsQuery()):
                twins.ask(agent, query)
    with closing(sqlite3.connect(twins.path)) as database:
        assert database.execute("SELECT count(*) FROM handoffs").fetchone()[0] > 1
