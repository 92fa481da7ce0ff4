"""Random histories: one responsible party at every step, an end for each, and a faithful replay."""

import random
from collections import Counter

import pytest

from batonlog_events.evolve import replay
from batonlog_events.facts import Moved
from batonlog_events.ledger import Head, read_record
from batonlog_events.state import State
from story import BRIEF, Story

NAMES = ["ann", "bo", "cy", "di", "eve", "fay"]
HELD = ("accepted", "waiting")
FINAL = ("completed", "failed", "returned", "cancelled", "aborted")
SEEDS, STEPS = range(60), 150


class History:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.story = Story("ann", "bo", "cy", di=["crew"], eve=["crew"], fay=["crew"])
        self.handoffs, self.revoked, self.ended, self.epochs = [], set(), {}, Counter()

    def pick(self, *options):
        return self.random.choice(options)

    def anyone(self):
        return self.pick(*NAMES)

    def offer(self, author, **fields):
        name = f"h{len(self.handoffs)}"
        verdict = self.story.send(
            author,
            "offer",
            handoff=name,
            to=self.pick(*NAMES, "role:crew", "role:crew"),
            brief=BRIEF,
            accept_within=self.pick(2, 20, None),
            complete_within=self.pick(5, 40, None),
            escalate_to=self.random.sample(NAMES, self.pick(0, 1, 3)),
            fallback=self.pick("return", "return", "abort"),
            max_hops=self.pick(1, 3, None),
            attempts=self.pick(1, 2, None),
            **fields,
        )
        if verdict.applied:
            self.handoffs.append(name)

    def step(self):
        story, dice = self.story, self.random.random()
        if dice < 0.12 or not story.state.open:
            self.offer(self.anyone(), case=self.pick(None, None, "shared"))
        elif dice < 0.22:
            story.wait(self.pick(0.4, 1, 3, 15))
        elif dice < 0.23:
            story.outage(self.pick(1, 1000))
        elif dice < 0.245:
            story.send("admin", "revoke", name=(name := self.anyone()))
            self.revoked.add(name)
        elif dice < 0.28:
            story.send(self.anyone(), "accept", max=2, lease=self.pick(2, None))
        else:
            self.act_on(self.pick(*(story.state.open if dice < 0.97 else self.handoffs)))

    def act_on(self, name):
        """Mostly by whoever may; sometimes by anyone, or at an old epoch."""
        status, in_turn = self.story.state.handoffs[name].status, self.random.random() < 0.85
        epoch = status.epoch if in_turn else self.random.randint(0, status.epoch + 1)
        by_recipient = [("accept", {"lease": self.pick(2, 10, None)})] * 6
        by_recipient += [("decline", {"reason": "x"})]
        by_sender = [("answer", {"text": "x"})] * 2 + [("cancel", {"reason": "x"})]
        by_holder = [
            *[("child", {})] * 3,
            *[("forward", {"to": self.pick(*NAMES, "role:crew"), "next_step": "x"})] * 2,
            ("progress", {}),
            ("ask", {"text": "x"}),
            ("complete", {"result": 1}),
            ("release", {"reason": "x"}),
            ("decline", {"reason": "x"}),
            ("fail", {"reason": "x", "retry": True}),
            ("fail", {"reason": "x", "escalate": self.pick(True, False)}),
        ]
        if self.random.random() < 0.1:
            author, (kind, fields) = status.sender, self.pick(*by_sender)
        elif status.state == "offered" and in_turn:
            author = self.pick(*NAMES[3:]) if ":" in status.recipient else status.recipient
            kind, fields = self.pick(*by_recipient)
        else:
            author, (kind, fields) = status.holder or self.anyone(), self.pick(*by_holder)
            fields = fields | {"epoch": epoch}
        if not in_turn:
            author = self.pick(author, self.anyone())
        holds = status.state in HELD and (author, epoch) == (status.holder, status.epoch)
        before = len(self.handoffs)
        if kind == "child":
            self.offer(author, parent=name, parent_epoch=epoch)
            assert holds or len(self.handoffs) == before
        else:
            verdict = self.story.send(author, kind, handoff=name, **fields)
            assert holds or "epoch" not in fields or not verdict.applied

    def check_inbox(self):
        """The indexes behind an inbox agree with a look at every open handoff."""
        if (me := self.anyone()) in self.revoked:
            return
        moves = [handoff.status for handoff in self.story.state.open.values()]
        asked = [("question", m.handoff) for m in moves if (m.state, m.sender) == ("waiting", me)]
        held = [("held", m.handoff) for m in moves if m.state in HELD and m.holder == me]
        assert [item for item in self.story.inbox(me) if item[0] != "offer"] == asked + held

    def check(self):
        state = self.story.state
        self.check_inbox()
        for name in self.handoffs:
            handoff = state.handoffs[name]
            status = handoff.status
            assert self.ended.get(name, status) == status, "a final state changed"
            assert status.epoch >= self.epochs[name]
            self.epochs[name] = status.epoch
            if name in self.ended:
                continue
            assert status.responsible in {*NAMES, "admin"} - self.revoked, status
            if status.state in FINAL:
                assert status.responsible == status.sender
                self.ended[name] = status
                continue
            if status.state in HELD:
                assert status.responsible == status.holder == handoff.holders[status.epoch - 1]
            else:
                passers = (*handoff.forwarders[-1:], *handoff.terms.escalate_to)
                assert status.responsible in (status.sender, *passers), status
            if handoff.opened.parent is not None:
                parent = state.handoffs[handoff.opened.parent].status
                assert parent.state not in FINAL, "a child outlived its parent"
                assert parent.state not in HELD or status.sender == parent.holder


def replayed(story):
    state, head, moves = State(), Head(), []
    for data in story.records:
        record, head = read_record(data, head, story.service.public_bytes)
        replay(state, record)
        moves += [f for entry in record.entries for f in entry.facts if isinstance(f, Moved)]
    return state, moves


def contents(state):
    queues = {to: list(queue) for to, queue in state.queues.items() if queue}
    tables = [table.in_memory for table in state.tables]
    return tables, state.seen.recent, state.open, queues, state.children, state.members


@pytest.fixture(scope="module")
def histories():
    """Each is checked at every step, and then left to run out."""
    played = []
    for seed in SEEDS:
        history = History(seed)
        try:
            for _ in range(STEPS):
                history.step()
                history.check()
            midway = contents(replayed(history.story)[0]) == contents(history.story.state)
            # At most: the recipient and three escalation parties, a day for each deadline.
            for _ in range(10):
                history.story.wait(86400)
                history.check()
        except BaseException as error:
            error.add_note(f"with the seed {seed}")
            raise
        played.append((seed, history, midway))
    return played


def test_every_handoff_ends_once_time_runs_on(histories):
    for seed, history, _ in histories:
        assert sorted(history.ended) == sorted(history.handoffs), seed


def test_replay_gives_the_same_state(histories):
    for seed, history, same_midway in histories:
        assert same_midway, seed
        assert contents(replayed(history.story)[0]) == contents(history.story.state), seed


def test_the_histories_reach_every_kind_of_move(histories):
    causes = Counter(m.cause for _, history, _ in histories for m in replayed(history.story)[1])
    wanted = {
        *FINAL, "offered", "accepted", "declined", "renewed", "asked", "answered", "forwarded",
        "released", "retried", "lease_lapsed", "rested", "escalated", "adopted", "parent_ended",
        "case_aborted", "sender_revoked", "offerer_revoked",
    }  # fmt: skip
    assert {cause for cause in wanted if causes[cause] < 2} == set()
