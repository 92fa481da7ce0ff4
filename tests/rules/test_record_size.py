"""No event, however much it sets off, may make a record too large to store or to read back."""

import itertools
import os

import msgspec
import pytest

from batonlog_events.batch import Batch
from batonlog_events.envelope import open_message, sign_message
from batonlog_events.ledger import Cursor, content_size, sign_record
from batonlog_events.limits import BROKER_PAYLOAD_BYTES_MAX
from story import BRIEF, WORKSPACE, Story

# Facts repeat the ID of their handoff and case, and this one takes a kilobyte.
WIDE = "😀" * 255
CLAIM = {"id": "c", "kind": "inference", "text": "t"}


def largest(records):
    return max(map(content_size, records))


@pytest.mark.parametrize("kind", ["complete", "forward"])
def test_many_small_entries_under_a_long_id(kind):
    story = Story("ann", "bo")
    story.hand("ann", "bo", WIDE + "p", max_hops=1)
    story.hand("bo", "ann", WIDE + "c", parent=WIDE + "p", parent_epoch=1)
    # The forward is over the hop limit: refused, with its evidence kept.
    own = {"result": 1} if kind == "complete" else {"to": "bo", "next_step": "Go on"}
    points = [f"{number:x}" for number in range(40_000)]
    code = story.code("ann", kind, handoff=WIDE + "c", epoch=1, open_points=points, **own)
    assert largest(story.records) < BROKER_PAYLOAD_BYTES_MAX
    assert (code, story.standing(WIDE + "c")) == ("too_much_evidence", ("accepted", "ann"))


def test_a_confirmation_that_reaches_every_ancestor():
    story, names = Story("ann", "bo"), [f"h{number}" for number in range(30)]
    story.hand("ann", "bo", names[0])
    for parent, child in itertools.pairwise(names):
        story.hand("bo", "bo", child, parent=parent, parent_epoch=1)
    for name in reversed(names):
        story.ok("bo", "progress", handoff=name, epoch=1, claims=[CLAIM])
    cited = [{"uri": f"{number:x}", "version": 1} for number in range(25_000)]
    code = story.code("bo", "confirm", handoff=names[-1], epoch=1, claim="c", sources=cited)
    assert largest(story.records) < BROKER_PAYLOAD_BYTES_MAX
    assert code == "too_much_evidence"


def test_one_claim_that_contradicts_thousands_below_it():
    story = Story("ann", "bo")
    story.hand("ann", "bo", WIDE + "p")
    story.hand("bo", "ann", WIDE + "c", parent=WIDE + "p", parent_epoch=1)
    for part in "ab":
        claims = [CLAIM | {"id": f"{part}{n}", "about": "x", "value": 1} for n in range(9000)]
        story.ok("ann", "progress", handoff=WIDE + "c", epoch=1, claims=claims)
    story.ok(
        "bo", "progress", handoff=WIDE + "p", epoch=1, claims=[CLAIM | {"about": "x", "value": 2}]
    )
    assert largest(story.records) < BROKER_PAYLOAD_BYTES_MAX
    assert story.code("ann", "complete", handoff=WIDE + "c", epoch=1, result=1) == "contradiction"


def test_small_events_whose_facts_repeat_all_the_sources():
    story, right = Story("ann"), {"action": "send", "object": "*"}
    story.ok("admin", "grant", grant="g", to="ann", **right)
    sources = [{"uri": os.urandom(4000).hex(), "version": 1} for _ in range(100)]
    story.hand("ann", "ann", scope=[right], brief=BRIEF | {"sources": sources})
    effect = {"type": "effect", "handoff": "h", "epoch": 1, "args": 0, **right}
    events = [
        (os.urandom(16), msgspec.json.encode(effect | {"id": key, "key": key}))
        for key in map(str, range(60))
    ]
    message = sign_message(story.keys["ann"], "publish", WORKSPACE, "ann", "s", events)
    seal, batch = open_message(message, WORKSPACE)[0], Batch(story.state, story.head, 0, print)
    for position, event in enumerate(events):
        if batch.has_room():
            batch.add_event(seal, position, *event)
    assert next(batch.outbox.pushes())[2].verdicts[0].verdict.applied
    assert (
        largest(sign_record(batch.record(Cursor()), story.service)[:1]) < BROKER_PAYLOAD_BYTES_MAX
    )
