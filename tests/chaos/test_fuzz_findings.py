"""Inputs with which the fuzzer once broke a promise."""

import pytest

from story import BRIEF, Story


@pytest.mark.parametrize("step", ["register", "configure"])
def test_a_role_named_twice_does_not_give_one_offer_twice(step):
    story = Story("ann", bo=["crew", "crew"] if step == "register" else [])
    if step == "configure":
        story.ok("admin", "configure", name="bo", roles=["crew", "crew"])
    story.ok("ann", "offer", handoff="h", to="role:crew", brief=BRIEF)
    assert [taken.handoff for taken in story.ok("bo", "accept", max=3).handoffs] == ["h"]


def test_a_repeat_that_is_no_valid_event_is_answered_from_the_first():
    story, nonce = Story("ann", "bo"), bytes(16)
    story.ok("ann", "offer", handoff="h", to="bo", brief=BRIEF)
    first = story.send_bytes("bo", b'{"type":"accept","id":"a","handoff":"h"}', nonce)
    again = story.send_bytes("bo", b'{"handoff":7,"type":"accept","id":"a","handoff":"h"}', nonce)
    assert (again.seq, again.duplicate, again.go) == (first.seq, True, True)
    assert [task.handoff for task in story.answered.tasks] == ["h"]


def test_a_point_raised_again_stays_in_sight_of_earlier_children():
    story = Story("ann", "bo")
    story.hand("ann", "bo", brief=BRIEF | {"open_points": ["Is it final?"]})
    story.ok("bo", "settle", handoff="h", epoch=1, point="Is it final?", reason="Yes")
    for child in ("first", "second"):
        story.hand("bo", "ann", child, parent="h", parent_epoch=1)
    story.ok("ann", "complete", handoff="second", epoch=1, result=1, open_points=["Is it final?"])
    assert list(story.show("first").brief.open_points) == ["Is it final?"]
