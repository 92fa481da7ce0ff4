"""Who is responsible, and what each deadline leads to."""

import pytest

from story import BRIEF, Story

DAY = 86400


@pytest.fixture
def story():
    return Story("ann", "bo", "cy", "di", eve=["writers"], fay=["writers"])


def offer(story, to="bo", handoff="h", **terms):
    story.ok("ann", "offer", handoff=handoff, to=to, brief=BRIEF, **terms)


def told(story, agent, handoff="h"):
    pushes = (push for name, push in story.pushes if name == agent)
    return [(c.cause, c.responsible) for p in pushes for c in p.changes if c.handoff == handoff]


def revoke(story, name):
    story.ok("admin", "revoke", name=name)


def test_responsibility_follows_the_work_and_comes_back(story):
    offer(story)
    assert story.standing() == ("offered", "ann")
    assert story.ok("bo", "accept", handoff="h").epoch == 1
    assert story.standing() == ("accepted", "bo")
    story.ok("bo", "ask", handoff="h", epoch=1, text="How long?")
    assert story.standing() == ("waiting", "bo")
    assert story.inbox("ann") == [("question", "h")]
    story.ok("ann", "answer", handoff="h", text="A page")
    assert story.standing() == ("accepted", "bo")
    story.ok("bo", "complete", handoff="h", epoch=1, result=7)
    assert (*story.standing(), story.show().result) == ("completed", "ann", 7)


ENDINGS = {
    "completed": lambda story: story.ok("bo", "complete", handoff="h", epoch=1, result=1),
    "failed": lambda story: story.ok("bo", "fail", handoff="h", epoch=1, reason="no"),
    "cancelled": lambda story: story.ok("ann", "cancel", handoff="h", reason="no"),
    "returned": lambda story: story.wait(DAY),
    "aborted": lambda story: story.wait(DAY),
}


@pytest.mark.parametrize("state", ENDINGS)
def test_an_ending_is_final_and_leaves_the_sender_responsible(story, state):
    story.hand("ann", "bo", fallback="abort" if state == "aborted" else "return")
    ENDINGS[state](story)
    attempts = [
        ("bo", "accept", {}),
        ("bo", "decline", {"reason": "x"}),
        ("bo", "progress", {"epoch": 1}),
        ("bo", "ask", {"epoch": 1, "text": "x"}),
        ("bo", "forward", {"epoch": 1, "to": "cy", "next_step": "x"}),
        ("bo", "complete", {"epoch": 1, "result": 2}),
        ("bo", "fail", {"epoch": 1, "reason": "x", "retry": True}),
        ("bo", "release", {"epoch": 1, "reason": "x"}),
        ("ann", "answer", {"text": "x"}),
        ("ann", "cancel", {"reason": "x"}),
    ]
    codes = {story.code(by, kind, handoff="h", **fields) for by, kind, fields in attempts}
    story.wait(10 * DAY)
    assert (codes, story.standing()) == ({"handoff_closed"}, (state, "ann"))


@pytest.mark.parametrize(
    ("by", "kind", "fields", "code"),
    [
        ("ann", "accept", {}, "not_recipient"),
        ("bo", "accept", {}, "already_accepted"),
        ("cy", "accept", {}, "unknown_handoff"),
        ("ann", "complete", {"epoch": 1, "result": 1}, "not_holder"),
        ("admin", "complete", {"epoch": 1, "result": 1}, "not_holder"),
        ("bo", "complete", {"epoch": 0, "result": 1}, "stale_epoch"),
        ("bo", "complete", {"epoch": 2, "result": 1}, "stale_epoch"),
        ("bo", "cancel", {"reason": "x"}, "not_sender"),
        ("bo", "answer", {"text": "x"}, "not_sender"),
        ("ann", "answer", {"text": "x"}, "wrong_state"),
        ("bo", "forward", {"epoch": 1, "to": "nobody", "next_step": "x"}, "unknown_recipient"),
    ],
)
def test_a_move_out_of_turn_changes_nothing(story, by, kind, fields, code):
    story.hand("ann", "bo")
    assert story.code(by, kind, handoff="h", **fields) == code
    assert (*story.standing(), story.show().epoch) == ("accepted", "bo", 1)


def test_both_deadlines_are_a_day_by_default(story):
    offer(story, handoff="ignored")
    story.hand("ann", "bo")
    story.wait(DAY - 0.001)
    assert [story.show(name).state for name in ("ignored", "h")] == ["offered", "accepted"]
    story.wait(0.001)
    assert [story.show(name).state for name in ("ignored", "h")] == ["returned", "returned"]


def test_escalation_goes_down_the_list_with_fresh_deadlines_and_tells_the_sender(story):
    offer(story, accept_within=10, complete_within=20, escalate_to=["cy", "di"])
    story.wait(10)
    assert story.standing() == ("offered", "cy")
    assert story.code("bo", "accept", handoff="h") == "not_recipient"
    story.wait(9)
    story.ok("cy", "accept", handoff="h")
    story.wait(19)
    assert story.standing() == ("accepted", "cy")
    story.wait(1)
    assert story.standing() == ("offered", "di")
    story.ok("di", "decline", handoff="h", reason="On leave")
    assert "On leave" in story.show().reason
    assert told(story, "ann") == [
        ("escalated", "cy"),
        ("accepted", "cy"),
        ("escalated", "di"),
        ("returned", "ann"),
    ]
    assert ("escalated", "di") in told(story, "cy")


def test_a_renewed_lease_holds_but_nothing_extends_the_deadline(story):
    story.hand("ann", "bo", lease=10, complete_within=100)
    for _ in range(11):
        story.wait(9)
        story.ok("bo", "progress", handoff="h", epoch=1)
    story.ok("bo", "ask", handoff="h", epoch=1, text="More time?")
    story.wait(1)
    assert story.standing() == ("returned", "ann")


def test_the_deadline_runs_from_a_recipients_first_accept(story):
    story.hand("ann", "bo", complete_within=100)
    story.wait(60)
    story.ok("bo", "release", handoff="h", epoch=1, reason="Restarting")
    story.ok("bo", "accept", handoff="h")
    story.wait(39)
    story.ok("bo", "release", handoff="h", epoch=2, reason="Restarting")
    story.wait(1)
    assert story.standing() == ("returned", "ann")


@pytest.mark.parametrize("how", ["lapse", "retry"])
def test_three_attempts_with_growing_rests_and_then_escalation(story, how):
    offer(story, escalate_to=["cy"], backoff=2)
    for epoch, rest in ((1, 2), (2, 4), (3, None)):
        assert story.ok("bo", "accept", handoff="h", lease=5).epoch == epoch
        if how == "lapse":
            story.wait(5)
        else:
            story.ok("bo", "fail", handoff="h", epoch=epoch, reason="Flaky", retry=True)
        if rest:
            assert story.standing() == ("offered", "ann")
            story.wait(rest - 0.001)
            assert not story.state.queues["bo"]
            story.wait(0.001)
            assert list(story.state.queues["bo"]) == ["h"]
    assert story.standing() == ("offered", "cy")
    assert story.ok("cy", "accept", handoff="h").epoch == 4
    assert story.show().attempt == 1


def test_giving_back_spends_no_attempt(story):
    offer(story, attempts=1)
    for epoch in range(1, 6):
        story.ok("bo", "accept", handoff="h")
        story.ok("bo", "release", handoff="h", epoch=epoch, reason="Deploying")
    assert story.standing() == ("offered", "ann")


def test_a_paused_worker_is_fenced_out_and_its_late_result_is_kept(story):
    offer(story, "role:writers")
    story.ok("eve", "accept", handoff="h", lease=5)
    story.wait(5)
    story.ok("fay", "accept", handoff="h")
    assert story.code("eve", "complete", handoff="h", epoch=1, result="late") == "stale_epoch"
    assert story.code("eve", "complete", handoff="h", epoch=2, result="sly") == "stale_epoch"
    story.ok("fay", "complete", handoff="h", epoch=2, result="good")
    view = story.show(author="ann")
    assert view.result == "good"
    assert [(late.by, late.epoch, late.result) for late in view.late_results] == [
        ("eve", 1, "late")
    ]


def test_an_old_epoch_is_fenced_out_for_the_same_agent_too(story):
    story.hand("ann", "bo", lease=5)
    story.wait(5)
    story.ok("bo", "accept", handoff="h")
    assert story.code("bo", "progress", handoff="h", epoch=1) == "stale_epoch"


@pytest.mark.parametrize(
    ("terms", "lease", "grace"),
    [({"complete_within": 10}, None, 10), ({"complete_within": 600}, None, 30), ({}, 5, 5)],
)
def test_an_outage_burns_no_deadline(story, terms, lease, grace):
    story.hand("ann", "bo", lease=lease, **terms)
    story.outage(3600)
    story.wait(grace - 0.001)
    assert story.standing() == ("accepted", "bo")
    story.wait(0.001)
    assert story.show().responsible == "ann"


def test_an_outage_leaves_time_to_accept(story):
    offer(story, accept_within=10)
    story.outage(3600)
    story.wait(9)
    assert story.ok("bo", "accept", handoff="h").go


def test_a_roles_member_declines_only_for_itself(story):
    offer(story, "role:writers", escalate_to=["cy"])
    story.ok("eve", "decline", handoff="h", reason="Busy")
    assert story.standing() == ("offered", "ann")
    assert (story.inbox("eve"), story.inbox("fay")) == ([], [("offer", "h")])
    assert not story.send("eve", "accept", max=5).go
    story.ok("fay", "accept", handoff="h")
    story.ok("fay", "decline", handoff="h", epoch=1, reason="Not my field")
    assert story.standing() == ("offered", "cy")


def test_taking_several_gets_the_oldest_across_name_and_role(story):
    for name, to in (("a", "eve"), ("b", "role:writers"), ("c", "eve"), ("d", "role:writers")):
        offer(story, to, name)
    taken = story.ok("eve", "accept", max=3).handoffs
    assert [each.handoff for each in taken] == ["a", "b", "c"]


def test_an_agent_takes_offers_only_from_those_it_names(story):
    story.register("vault", accepts_from=["bo", "role:writers"], roles=["keepers"])
    story.hand("ann", "cy")
    refused = [
        story.code("ann", "offer", handoff="x", to="vault", brief=BRIEF),
        story.code("ann", "offer", handoff="x", to="role:keepers", brief=BRIEF),
        story.code("ann", "offer", handoff="x", to="bo", brief=BRIEF, escalate_to=["vault"]),
        story.code("cy", "forward", handoff="h", epoch=1, to="vault", next_step="x"),
    ]
    assert refused == ["sender_not_allowed"] * 4
    story.hand("bo", "vault", "by name")
    story.hand("eve", "vault", "by role")
    story.register("porter", roles=["keepers"])
    offer(story, "role:keepers", "open")
    assert story.code("vault", "accept", handoff="open") == "unknown_handoff"
    assert story.inbox("porter") == [("offer", "open")]


def test_a_forwarder_is_responsible_until_it_is_accepted_and_the_sender_gets_the_result(story):
    story.hand("ann", "bo", complete_within=10)
    story.wait(9)
    story.ok("bo", "forward", handoff="h", epoch=1, to="cy", next_step="Edit it")
    assert story.standing() == ("offered", "bo")
    assert story.code("bo", "complete", handoff="h", epoch=1, result=1) == "stale_epoch"
    story.wait(5)
    story.ok("cy", "accept", handoff="h")
    brief = story.answered.tasks[0].brief
    assert (brief.goal, brief.next_step, brief.forwarded_by) == ("A report", "Edit it", "bo")
    story.wait(9)
    story.ok("cy", "complete", handoff="h", epoch=2, result=1)
    assert [owner for _, owner in told(story, "ann")] == ["bo", "bo", "cy", "ann"]


@pytest.mark.parametrize(
    ("escalate_to", "standing"), [([], ("returned", "ann")), (["di"], ("offered", "di"))]
)
def test_the_hop_limit_stops_two_agents_passing_a_case_for_ever(story, escalate_to, standing):
    story.hand("ann", "bo", escalate_to=escalate_to)
    holder, other, epoch = "bo", "cy", 1
    while story.send(holder, "forward", handoff="h", epoch=epoch, to=other, next_step="x").applied:
        holder, other, epoch = other, holder, story.ok(other, "accept", handoff="h").epoch
        assert epoch < 40
    assert story.answered.verdict.code == "hop_limit"
    assert (story.standing(), story.show().hops) == (standing, 32)


def test_hops_are_depth_plus_forwards_and_a_child_cannot_raise_the_limit(story):
    story.hand("ann", "bo", max_hops=2)
    story.ok("bo", "forward", handoff="h", epoch=1, to="cy", next_step="x")
    story.ok("cy", "accept", handoff="h")
    story.hand("cy", "di", "child", parent="h", parent_epoch=2, max_hops=50)
    deeper = {"handoff": "deeper", "parent": "child", "parent_epoch": 1, "max_hops": 50}
    assert story.code("di", "offer", to="bo", brief=BRIEF, **deeper) == "hop_limit"
    assert story.standing("child") == ("accepted", "di")


def test_a_revoked_holder_loses_it_to_the_next_unrevoked_party(story):
    story.hand("ann", "bo", escalate_to=["cy", "di"])
    revoke(story, "cy")
    revoke(story, "bo")
    assert story.standing() == ("offered", "di")
    revoke(story, "di")
    assert story.standing() == ("returned", "ann")


def test_a_revoked_senders_responsibility_passes_to_admin(story):
    offer(story, handoff="on offer")
    story.hand("ann", "bo")
    revoke(story, "ann")
    assert story.standing("on offer") == ("offered", "admin")
    assert story.standing() == ("accepted", "bo")
    story.ok("bo", "complete", handoff="h", epoch=1, result=1)
    assert story.standing() == ("completed", "admin")


def test_a_revoked_forwarders_responsibility_passes_to_the_sender(story):
    story.hand("ann", "bo")
    story.ok("bo", "forward", handoff="h", epoch=1, to="cy", next_step="x")
    revoke(story, "bo")
    assert story.standing() == ("offered", "ann")


def test_only_its_opener_adds_roots_to_a_case_and_children_take_it(story):
    story.hand("ann", "bo", case="claim")
    offer(story, handoff="second", case="claim")
    assert (
        story.code("bo", "offer", handoff="x", to="cy", brief=BRIEF, case="claim") == "not_opener"
    )
    child = {"handoff": "child", "to": "cy", "brief": BRIEF, "parent": "h", "parent_epoch": 1}
    assert story.code("bo", "offer", case="other", **child) == "wrong_case"
    assert story.code("ann", "offer", **child) == "not_holder"
    story.ok("bo", "offer", **child)
    assert story.show("child").case == "claim"


@pytest.fixture
def family(story):
    story.hand("ann", "bo", lease=5, complete_within=100, escalate_to=["eve"])
    story.hand("bo", "cy", "child", parent="h", parent_epoch=1)
    story.hand("cy", "di", "grandchild", parent="child", parent_epoch=1)
    return story


def test_open_children_block_completion(family):
    for holder, name in (("di", "grandchild"), ("cy", "child")):
        assert family.code("bo", "complete", handoff="h", epoch=1, result=1) == "open_children"
        family.ok(holder, "complete", handoff=name, epoch=1, result=1)
    family.ok("bo", "complete", handoff="h", epoch=1, result=1)


def test_children_pass_to_the_parents_next_holder(family):
    family.wait(100)
    assert family.code("bo", "cancel", handoff="child", reason="Spite") == "stale_epoch"
    family.ok("eve", "accept", handoff="h")
    assert (family.show("child").sender, family.standing("child")) == ("eve", ("accepted", "cy"))
    again = {"handoff": "child", "to": "cy", "brief": BRIEF, "parent": "h", "parent_epoch": 2}
    assert family.ok("eve", "offer", **again).duplicate
    family.ok("di", "complete", handoff="grandchild", epoch=1, result=1)
    family.ok("cy", "complete", handoff="child", epoch=1, result=1)
    assert told(family, "eve", "child")[-1] == ("completed", "eve")


@pytest.mark.parametrize("state", ["failed", "cancelled"])
def test_children_are_cancelled_when_their_parent_ends_otherwise(family, state):
    ENDINGS[state](family)
    assert family.standing("child") == ("cancelled", "bo")
    assert family.standing("grandchild") == ("cancelled", "cy")
    assert told(family, "di", "grandchild") == [("parent_ended", "cy")]


def test_abort_cancels_what_is_open_in_its_case_and_nothing_else(family):
    offer(family, handoff="second root", case="h")
    offer(family, handoff="other case")
    fatal = {"parent": "child", "parent_epoch": 1, "accept_within": 1, "fallback": "abort"}
    family.ok("cy", "offer", handoff="fatal", to="di", brief=BRIEF, **fatal)
    family.wait(1)
    assert family.standing("fatal") == ("aborted", "cy")
    assert list(family.state.open) == ["other case"]
    assert family.standing() == ("cancelled", "ann")
    offer(family, handoff="clean-up", case="h")
    assert family.standing("clean-up") == ("offered", "ann")
