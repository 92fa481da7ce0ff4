"""Drafts stay drafts, changed sources stop work, and contradictions wait for someone."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from story import BRIEF, Story

HELD = {"handoff": "h", "epoch": 1}
PRICES = {"uri": "db://prices", "version": "1"}
GUESS = {"id": "guess", "kind": "assumption", "text": "The price is 40"}


def price(id, value, **more):
    return {
        "id": id,
        "kind": "observation",
        "text": "Seen",
        "about": "price",
        "value": value,
    } | more


def started(**evidence):
    story = Story("ann", "bo", "cy", "dee", "eve", "boss")
    story.hand("ann", "bo", brief=BRIEF | evidence, escalate_to=["boss"])
    return story


def delegate(story, sender, to, handoff, parent, **evidence):
    story.hand(sender, to, handoff, brief=BRIEF | evidence, parent=parent, parent_epoch=1)


def claims(story, handoff="h"):
    return {claim.id: claim for claim in story.show(handoff).brief.claims}


def alerts(story, agent):
    return [(a.kind, a.handoffs) for to, push in story.pushes if to == agent for a in push.alerts]


def test_an_assumption_is_still_one_after_three_hops_and_a_forward():
    story = started(claims=[GUESS], open_points=["Which currency?"])
    delegate(story, "bo", "cy", "h2", "h", summary="The price is certainly 40")
    delegate(story, "cy", "dee", "h3", "h2")
    delegate(story, "dee", "bo", "h4", "h3")
    story.ok("bo", "forward", handoff="h4", epoch=1, to="eve", next_step="Pay")
    story.ok("eve", "accept", handoff="h4")
    [task] = story.answered.tasks
    [claim] = task.brief.claims
    assert (claim.kind, claim.draft, claim.by) == ("assumption", True, "ann")
    assert (task.brief.open_points, task.brief.next_step) == (["Which currency?"], "Pay")


@pytest.mark.parametrize(
    ("claim", "code"),
    [
        (GUESS | {"draft": False}, "evidence_redefined"),
        (GUESS | {"kind": "observation"}, "evidence_redefined"),
        (GUESS | {"id": "new", "draft": False, "sources": ["db://prices"]}, "assumption_is_draft"),
        (price("new", 40, draft=False), "claim_unsourced"),
        (price("new", 40, draft=False, sources=["db://unlisted"]), "claim_unsourced"),
    ],
)
def test_a_guess_restated_as_fact_two_hops_later_is_refused(claim, code):
    story = started(claims=[GUESS], sources=[PRICES])
    delegate(story, "bo", "cy", "h2", "h")
    child = {"handoff": "h3", "to": "dee", "parent": "h2", "parent_epoch": 1}
    assert story.code("cy", "offer", brief=BRIEF | {"claims": [claim]}, **child) == code
    assert story.code("cy", "complete", handoff="h2", epoch=1, result=1, claims=[claim]) == code


def test_confirm_lifts_a_draft_for_all_and_says_who_did():
    story = started(claims=[GUESS])
    delegate(story, "bo", "cy", "h2", "h")
    story.ok("cy", "confirm", handoff="h2", epoch=1, claim="guess", sources=[PRICES])
    claim = claims(story)["guess"]
    assert (claim.kind, claim.draft, claim.confirmed_by) == ("inference", False, "cy")
    # The parent now rests on that source, even if the child comes to nothing.
    story.ok("cy", "fail", handoff="h2", epoch=1, reason="tired")
    story.ok("admin", "source", uri="db://prices", version="2")
    assert story.code("bo", "complete", result=1, **HELD) == "source_changed"


def test_confirm_takes_the_current_version():
    story = started(claims=[GUESS])
    story.ok("admin", "source", uri="db://prices", version="2")
    assert story.code("bo", "confirm", claim="guess", sources=[PRICES], **HELD) == (
        "version_not_current"
    )
    assert story.code("bo", "confirm", claim="guess", sources=[], **HELD) == "invalid_event"


def test_a_sourced_claim_marks_its_source_as_checked():
    story = started(sources=[PRICES], claims=[price("p", 40, draft=False, sources=["db://prices"])])
    [source] = story.show().brief.sources
    assert (source.checked, source.status) == (True, "untracked")


@pytest.mark.parametrize("change", [{"version": "2"}, {"decisive": False}, {"binding": True}])
def test_an_inherited_source_cannot_be_redefined(change):
    story = started(sources=[PRICES])
    delegate(story, "bo", "cy", "h2", "h")
    verdict = story.send("cy", "progress", handoff="h2", epoch=1, sources=[PRICES | change])
    assert verdict.code == "evidence_redefined"


@pytest.mark.parametrize(("holds", "draft"), [(True, False), (False, True)])
def test_a_changed_source_blocks_completion_until_it_is_rechecked(holds, draft):
    story = started(sources=[PRICES], claims=[price("p", 40, draft=False, sources=["db://prices"])])
    delegate(story, "bo", "cy", "h2", "h")
    story.ok("admin", "source", uri="db://prices", version=2)
    assert alerts(story, "bo") == [("source_changed", ["h"])]
    assert alerts(story, "cy") == [("source_changed", ["h2"])]
    assert story.code("cy", "complete", handoff="h2", epoch=1, result=1) == "source_changed"
    story.ok("bo", "cancel", handoff="h2", reason="stale")
    assert story.code("bo", "complete", result=1, **HELD) == "source_changed"
    assert story.code("bo", "recheck", holds=holds, **PRICES, **HELD) == "version_not_current"
    story.ok("bo", "recheck", uri="db://prices", version="2", holds=holds, **HELD)
    assert claims(story)["p"].draft is draft
    story.ok("bo", "complete", result=1, **HELD)


def test_a_source_that_is_not_decisive_or_has_not_changed_blocks_nothing():
    story = started(sources=[PRICES, {"uri": "db://news", "version": "1", "decisive": False}])
    story.ok("admin", "source", **PRICES)
    story.ok("admin", "source", uri="db://news", version="2")
    assert [s.status for s in story.show().brief.sources] == ["current", "changed"]
    story.ok("bo", "complete", result=1, **HELD)


def test_a_parents_recheck_does_not_vouch_for_a_childs_own_claims():
    story = started(sources=[PRICES])
    delegate(story, "bo", "cy", "h2", "h", claims=[price("p", 40, sources=["db://prices"])])
    story.ok("admin", "source", uri="db://prices", version="2")
    story.ok("bo", "recheck", uri="db://prices", version="2", holds=True, **HELD)
    assert story.code("cy", "complete", handoff="h2", epoch=1, result=1) == "source_changed"


def test_a_childs_recheck_and_evidence_join_the_parent():
    story = started(sources=[PRICES])
    delegate(story, "bo", "cy", "h2", "h", open_points=["VAT?"])
    story.ok("admin", "source", uri="db://prices", version="2")
    story.ok("cy", "recheck", handoff="h2", epoch=1, uri="db://prices", version="2", holds=True)
    assert story.show().brief.open_points == []
    story.ok("cy", "complete", handoff="h2", epoch=1, result=1, claims=[GUESS])
    brief = story.show().brief
    assert (brief.open_points, list(claims(story))) == (["VAT?"], ["guess"])
    story.ok("bo", "complete", result=1, **HELD)


def test_only_admin_or_a_grant_publishes_versions():
    story = started()
    assert story.code("bo", "source", **PRICES) == "not_granted"
    story.ok("admin", "grant", grant="g", to="bo", action="source.publish", object="db://p*")
    assert story.code("bo", "source", **PRICES) == "ok"
    assert story.code("bo", "source", uri="db://other", version="1") == "not_granted"


def test_two_sources_that_disagree_block_completion_until_resolved():
    contract = {"uri": "db://contract", "version": "1", "binding": True}
    story = started(
        sources=[PRICES, contract],
        claims=[
            price("listed", 40, draft=False, sources=["db://prices"]),
            price("agreed", 35, draft=False, sources=["db://contract"]),
        ],
    )
    assert story.code("bo", "complete", result=1, **HELD) == "contradiction"
    [contradiction] = story.show().brief.contradictions
    assert contradiction.claims == ["agreed", "listed"]
    assert ("contradiction", "h") in story.inbox("ann")
    ruling = {"handoff": "h", "about": "price", "keep": "agreed", "reason": "The contract binds"}
    assert story.code("bo", "resolve", **ruling) == "not_resolver"
    assert story.code("eve", "resolve", **ruling) == "unknown_handoff"
    assert story.code("boss", "resolve", **ruling | {"keep": "other"}) == "unknown_claim"
    story.ok("boss", "resolve", **ruling)
    assert claims(story)["listed"].overruled_by == "boss"
    assert story.code("ann", "resolve", **ruling) == "no_contradiction"
    story.ok("bo", "complete", result=1, **HELD)


@pytest.mark.parametrize("judge", ["bo", "dee"])
def test_a_holder_cannot_appoint_its_own_judge(judge):
    story = started(claims=[price("a", 40), price("b", 35)])
    child = {"handoff": "h2", "parent": "h", "parent_epoch": 1, "escalate_to": [judge]}
    story.ok("bo", "offer", to="cy", brief=BRIEF, **child)
    ruling = {"handoff": "h2", "about": "price", "keep": "a", "reason": "It suits me"}
    assert [story.code(name, "resolve", **ruling) for name in (judge, "boss")] == [
        "not_resolver",
        "ok",
    ]


def test_the_same_value_in_another_spelling_is_no_contradiction():
    story = started(claims=[price("a", {"x": 1, "y": 2}), price("b", {"y": 2.0, "x": 1})])
    story.ok("bo", "complete", result=1, **HELD)


@pytest.mark.parametrize(
    ("first", "second", "code"),
    [
        ("0.123456789012345678901", "0.123456789012345678902", "contradiction"),
        ("9007199254740993.0", "9007199254740992", "contradiction"),
        ("1e23", "1" + "0" * 23, "ok"),
        ("0.1", "1.00e-1", "ok"),
    ],
)
def test_claims_compare_their_numbers_exactly(first, second, code):
    story = started(claims=[price("a", Raw(first))])
    assert story.code("bo", "complete", result=1, claims=[price("b", Raw(second))], **HELD) == code


def test_children_that_disagree_block_their_parent_and_not_each_other():
    story = started()
    for holder in ("cy", "dee"):
        delegate(story, "bo", holder, holder, "h")
    for holder, value in (("cy", 40), ("dee", 35)):
        story.ok(
            holder, "complete", handoff=holder, epoch=1, result=1, claims=[price(holder, value)]
        )
    assert alerts(story, "bo") == [("contradiction", ["h"])]
    assert story.code("bo", "complete", result=1, **HELD) == "contradiction"


def test_a_parents_new_claim_can_contradict_a_running_child():
    story = started()
    delegate(story, "bo", "cy", "h2", "h", claims=[price("theirs", 40)])
    story.ok("bo", "progress", claims=[price("mine", 35)], **HELD)
    assert alerts(story, "cy") == [("contradiction", ["h2"])]
    assert story.code("cy", "complete", handoff="h2", epoch=1, result=1) == "contradiction"


def test_completing_with_a_contradiction_is_refused():
    story = started(claims=[price("a", 40)])
    assert (
        story.code("bo", "complete", result=1, claims=[price("b", 35)], **HELD) == "contradiction"
    )


@pytest.mark.parametrize(("keep", "loser"), [("guess", "doubt"), ("doubt", "guess")])
def test_a_dispute_is_a_contradiction(keep, loser):
    story = started(claims=[GUESS])
    story.ok("bo", "dispute", id="doubt", claim="guess", reason="It was 35 last week", **HELD)
    assert story.code("bo", "complete", result=1, **HELD) == "contradiction"
    story.ok("ann", "resolve", handoff="h", about="guess", keep=keep, reason="I looked")
    assert [claim.id for claim in claims(story).values() if claim.overruled_by] == [loser]
    story.ok("bo", "complete", result=1, **HELD)


def test_an_open_point_is_settled_with_a_reason():
    story = started(open_points=["VAT?"])
    assert story.code("bo", "settle", point="VAT?", reason="", **HELD) == "invalid_event"
    assert story.code("bo", "settle", point="Tax?", reason="None", **HELD) == "unknown_point"
    story.ok("bo", "settle", point="VAT?", reason="It is exempt", **HELD)
    brief = story.show().brief
    assert brief.open_points == []
    assert [(p.point, p.by, p.reason) for p in brief.settled_points] == [
        ("VAT?", "bo", "It is exempt")
    ]


def test_evidence_has_a_limit():
    story = started()
    codes = [story.code("bo", "progress", open_points=[str(n) * 10**6], **HELD) for n in range(9)]
    assert codes == ["ok"] * 8 + ["too_much_evidence"]


def test_a_new_version_of_a_document_is_a_changed_source_in_its_case_alone():
    story = started(sources=[{"uri": "doc:plan", "version": 1}])
    story.hand("ann", "bo", "other", brief=BRIEF | {"sources": [{"uri": "doc:plan", "version": 1}]})
    plan = {"name": "plan", "size": 1, "handoff": "h"}
    story.ok("ann", "document", version=1, digest="a" * 64, **plan)
    assert story.send("bo", "document", version=1, digest="a" * 64, epoch=1, **plan).duplicate
    assert story.send("bo", "document", version=1, digest="b" * 64, epoch=1, **plan).outcome == (
        "conflict"
    )
    assert story.code("ann", "document", version=3, digest="b" * 64, **plan) == "version_gap"
    story.ok("ann", "document", version=2, digest="b" * 64, **plan)
    assert story.code("bo", "complete", result=1, **HELD) == "source_changed"
    story.ok("bo", "complete", handoff="other", epoch=1, result=1)


ids, uris = st.sampled_from("abc"), st.sampled_from(["s1", "s2"])
versions, points = st.sampled_from("12"), st.sampled_from(["p1", "p2"])
cited = st.fixed_dictionaries({"uri": uris, "version": versions})
a_claim = st.fixed_dictionaries(
    {"id": ids, "kind": st.sampled_from(["assumption", "observation"]), "text": st.just("t")},
    optional={
        "draft": st.booleans(),
        "sources": st.lists(uris, max_size=1),
        "about": st.just("x"),
        "value": st.integers(1, 2),
    },
)
evidence = st.fixed_dictionaries(
    {},
    optional={
        "claims": st.lists(a_claim, max_size=2),
        "sources": st.lists(cited, max_size=1),
        "open_points": st.lists(points, max_size=1),
    },
)


def step(kind, fields):
    return st.tuples(st.just(kind), st.integers(0, 3), fields)


steps = st.one_of(
    *(step(kind, evidence) for kind in ("offer", "progress", "forward", "complete")),
    step("source", cited),
    step(
        "recheck", st.fixed_dictionaries({"uri": uris, "version": versions, "holds": st.booleans()})
    ),
    step("confirm", st.fixed_dictionaries({"claim": ids, "sources": st.tuples(cited)})),
    step("dispute", st.fixed_dictionaries({"claim": ids, "reason": st.just("r")})),
    step("resolve", st.fixed_dictionaries({"about": st.sampled_from("xabc"), "keep": ids})),
    step("settle", st.fixed_dictionaries({"point": points, "reason": st.just("r")})),
)


def play(story, handoffs, kind, which, fields):
    name = handoffs[which % len(handoffs)]
    held = {"handoff": name, "epoch": story.show(name).epoch}
    if kind == "offer":
        child = {"handoff": f"h{len(handoffs)}", "to": "bo", "brief": BRIEF | fields}
        verdict = story.send("bo", kind, parent=name, parent_epoch=held["epoch"], **child)
        handoffs += [child["handoff"]] * verdict.applied
    elif kind == "source":
        verdict = story.send("admin", kind, **fields)
    elif kind == "resolve":
        verdict = story.send("ann", kind, handoff=name, reason="r", **fields)
    else:
        more = {"forward": {"to": "bo", "next_step": "n"}, "complete": {"result": 1}}.get(kind, {})
        verdict = story.send("bo", kind, **held, **fields, **more)
    story.ok("bo", "accept", max=9)
    return verdict.applied


@settings(max_examples=150)
@given(st.lists(steps, min_size=10, max_size=30))
def test_only_confirm_lifts_a_draft_and_only_a_reason_closes_a_point(history):
    story, handoffs = Story("ann", "bo"), ["h"]
    guess = {"id": "a", "kind": "assumption", "text": "t"}
    story.hand("ann", "bo", brief=BRIEF | {"claims": [guess], "open_points": ["p1"]})
    before = {"h": story.show().brief}
    for kind, which, fields in history:
        applied = play(story, handoffs, kind, which, fields)
        views = {name: story.show(name) for name in handoffs}
        after = {name: view.brief for name, view in views.items()}
        for name, old in before.items():
            new = {claim.id: claim for claim in after[name].claims}
            for claim in old.claims:
                if claim.draft and not new[claim.id].draft:
                    assert (kind, applied, fields["claim"]) == ("confirm", True, claim.id)
            for point in set(old.open_points) - set(after[name].open_points):
                assert (kind, applied, fields["point"]) == ("settle", True, point)
            assert {s.uri for s in old.sources} <= {s.uri for s in after[name].sources}
        for name, view in views.items():
            for claim in view.brief.claims:
                assert claim.draft or (claim.kind != "assumption" and claim.sources)
            if view.parent and name not in before:
                assert set(after[view.parent].open_points) <= set(view.brief.open_points)
                assert {c.id for c in after[view.parent].claims} <= {
                    c.id for c in view.brief.claims
                }
            if view.parent and view.state == "completed" and name in before and kind == "complete":
                was_open = applied and name == handoffs[which % len(handoffs)]
                assert not was_open or set(view.brief.open_points) <= set(
                    after[view.parent].open_points
                )
        before = after
