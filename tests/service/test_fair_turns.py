"""The aggregator's core under a flood, with a list for its intake and a clock that we move."""

import gc
import json
import random

import pytest

from batonlog.credentials import Credentials
from batonlog_events.ledger import Head, read_record
from batonlog_events.limits import MIB
from batonlog_events.table import EmptyStore
from batonlog_service.aggregator.core import INTAKE_BYTES_MAX, Aggregator, IntakeMessage
from rig import signed, source
from story import BRIEF, WORKSPACE, Story


class Unsaved(EmptyStore):
    head = Head()

    def shelve(self, state, records):
        pass

    def save(self, state, head):
        pass


class Bench:
    """Does for the core what the leader does."""

    def __init__(self):
        self.story = Story("flood", "spate", "quiet")
        self.records, self.now = self.story.records, self.story.now
        self.intake, self.pushes, self.live_from = [], [], 0
        self._sent = dict.fromkeys(self.story.keys, 0)
        self.crash()

    def crash(self):
        self.core = Aggregator(Unsaved(), WORKSPACE, self.story.service)
        for data in self.records:
            self.core.follow(data)
        self.core.live_from = self.live_from
        self._read = self.core.cursor.sequence if self.core.cursor.generation == "g" else 1
        self.core.receive(IntakeMessage("g", self._read, "", None))

    def signed(self, agent, events):
        return signed(Credentials(agent, WORKSPACE, "", self.story.keys[agent]), events)

    def send(self, agent, *events):
        self.intake.append(
            IntakeMessage("g", len(self.intake) + 1, agent, self.signed(agent, events))
        )

    def flood(self, agent, messages, events=500, **more):
        for _ in range(messages):
            first, self._sent[agent] = self._sent[agent], self._sent[agent] + events
            self.send(agent, *(source(number, **more) for number in range(first, first + events)))

    def turn(self):
        core = self.core
        while self._read <= len(self.intake) and core.intake_bytes <= INTAKE_BYTES_MAX:
            core.receive(self.intake[self._read - 1])
            self._read += 1
        for agent, lane in core.lanes.items():
            for message in self.intake[lane.read_to :] if lane.read_to < lane.last else ():
                if message.agent == agent and lane.size < MIB:
                    lane.add(message)
        core.work(self.now, self.now if core.cursor.sequence > len(self.intake) else 0)
        commit = core.seal()
        self.records += [commit.record] if commit.record else []
        self.pushes += commit.pushes

    @property
    def is_done(self):
        return not (self._read <= len(self.intake) or self.core.has_work or self.core.lanes)

    def finish(self):
        while not self.is_done:
            self.turn()
        head, decided = Head(), []
        for data in self.records:
            record, head = read_record(data, head, None)
            decided += [(author, entry) for _, author, entry in record.authored()]
        return [(author, entry.verdict.id) for author, entry in decided if author != "admin"]

    def assert_each_once_in_order(self, decided):
        for agent, count in self._sent.items():
            assert [id for author, id in decided if author == agent] == list(map(str, range(count)))


def test_a_flood_is_overtaken_and_keeps_its_own_order():
    bench = Bench()
    bench.flood("flood", 12)
    bench.flood("quiet", 1, events=1)
    decided = bench.finish()
    assert decided.index(("quiet", "0")) < 2000
    bench.assert_each_once_in_order(decided)


def test_two_floods_take_turns():
    bench = Bench()
    bench.flood("flood", 12)
    bench.flood("spate", 12)
    decided = bench.finish()
    assert decided.index(("spate", "2000")) < decided.index(("flood", "5000"))
    assert decided.index(("flood", "2000")) < decided.index(("spate", "5000"))


def test_the_backlog_of_an_outage_keeps_its_order():
    bench = Bench()
    bench.flood("flood", 8)
    bench.flood("quiet", 1, events=1)
    bench.core.live_from = len(bench.intake) + 1
    assert bench.finish()[-1] == ("quiet", "0")


def test_an_agent_that_is_alone_gets_no_lane():
    bench = Bench()
    bench.flood("flood", 8)
    bench.turn()
    assert bench.core.intake and not bench.core.lanes


@pytest.mark.parametrize("seed", range(2))
def test_crashes_in_a_flood_lose_and_repeat_nothing(seed):
    bench, dice, crashes_in_lanes = Bench(), random.Random(seed), 0
    for _ in range(24):
        bench.flood(dice.choice(["flood", "spate"]), 1, dice.randint(1, 700))
        bench.flood("quiet", 1, dice.randint(1, 3))
    while not bench.is_done:
        bench.turn()
        if dice.random() < 0.3:
            crashes_in_lanes += bool(bench.core.head.cursor.deferred)
            bench.crash()
    assert crashes_in_lanes
    bench.assert_each_once_in_order(bench.finish())


def test_a_flood_of_large_events_stays_in_the_intake():
    bench, held = Bench(), 0
    bench.flood("flood", 60, events=1, padding="x" * (MIB // 2))
    bench.flood("quiet", 1, events=1)
    while not bench.is_done:
        bench.turn()
        held = max(held, sum(lane.size for lane in bench.core.lanes.values()))
    assert 0 < held < 9 * MIB
    decided = bench.finish()
    assert decided.index(("quiet", "0")) < 10
    bench.assert_each_once_in_order(decided)


def test_refused_events_leave_nothing_for_the_collector():
    # The roles collect so seldom that a flood of large ones would fill the memory.
    bench = Bench()
    bench.flood("flood", 2, events=100, unknown_field=1)
    bench.flood("spate", 2, events=100)
    gc.collect()
    gc.disable()
    try:
        bench.finish()
        assert gc.collect() < 200
    finally:
        gc.enable()


def test_a_flooder_is_told_to_slow_down_and_not_to_send_again():
    bench = Bench()
    bench.flood("flood", 12)
    bench.flood("quiet", 1, events=1)
    for _ in range(3):
        bench.turn()
        bench.now += 1000
    bench.core.asks.add("flood", bench.intake[11].data)
    read_to = bench.core.lanes["flood"].sequence
    bench.turn()
    replies = {
        (subject.partition(".box.")[2], reply.get("code"), reply.get("value"))
        for subject, push in bench.pushes
        for reply in json.loads(push).get("replies", ())
    }
    assert read_to < 12
    assert replies == {("flood.all", "slow_down", None), ("flood.raw", None, read_to)}


def test_a_deadline_waits_for_its_holders_lane_and_for_no_other():
    bench = Bench()
    for name in ("flood", "quiet"):
        bench.story.ok("admin", "offer", handoff=name, to=name, brief=BRIEF, complete_within=60)
        bench.story.ok(name, "accept", handoff=name)
    bench.crash()
    bench.flood("flood", 12)
    bench.send(
        "flood", {"type": "complete", "id": "c", "handoff": "flood", "epoch": 1, "result": 1}
    )
    bench.flood("spate", 1, events=1)
    bench.now += 61_000
    while "quiet" in bench.core.state.open:
        bench.turn()
    assert bench.core.lanes["flood"].sequence < 12
    while not bench.is_done:
        bench.turn()
        bench.now += 300
    assert bench.core.state.handoffs["flood"].status.state == "completed"


def test_an_endless_flood_does_not_put_off_its_own_deadline_for_ever():
    bench = Bench()
    bench.story.ok("admin", "offer", handoff="h", to="flood", brief=BRIEF, accept_within=60)
    bench.crash()
    bench.flood("flood", 8)
    bench.flood("quiet", 1, events=1)
    bench.now += 61_000
    for _ in range(20):
        bench.flood("flood", 1, events=300)
        bench.turn()
        bench.now += 300
        bench.core.work(bench.now, bench.now)
    assert bench.core.lanes and "h" not in bench.core.state.open


def test_lanes_end_with_what_they_hold_when_their_intake_is_gone():
    bench = Bench()
    bench.flood("flood", 12)
    bench.flood("quiet", 1, events=1)
    bench.turn()
    bench.turn()
    assert bench.core.lanes
    bench.core.receive(IntakeMessage("next", 100, "", None))
    bench.assert_each_once_in_order(bench.finish())
    assert bench.core.cursor.generation == "next"
