"""Tracing back, and handoffs as they stood."""

import json
import re
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from prov.model import ProvActivity, ProvAgent, ProvDocument, ProvEntity, ProvRelation

from audit_story import Projected, claim, refund_story
from batonlog_events.protocol import HandoffView
from batonlog_events.verdict import Refusal
from batonlog_projections import why
from batonlog_projections.drawing import mermaid, prov_json, tree_lines
from batonlog_projections.recall import handoff_at, seq_at
from story import BRIEF, Story

EPOCH = datetime.fromtimestamp(0, UTC)


@pytest.fixture(scope="module")
def history():
    """What `show` said of each handoff after each event."""
    return {}


@pytest.fixture(scope="module")
def tables(history, tmp_path_factory):
    def note(story):
        for name in story.state.handoffs.in_memory:
            history[name, story.head.seq] = story.head.time, story.show(name)

    return Projected(tmp_path_factory.mktemp("why"), refund_story(note))


def sentences(graph):
    labels = {node.id: node.label for node in graph.nodes}
    return {(labels[edge.node], edge.relation, labels[edge.cause]) for edge in graph.edges}


def test_show_at_gives_what_show_gave_then(tables, history):
    last, checked = {}, 0
    for (name, seq), (time, view) in history.items():
        # Both sides of every change.
        if last.get(name) != view or history.get((name, seq + 1), (0, view))[1] != view:
            recalled = msgspec.json.encode(tables.call(handoff_at, name, seq))
            assert msgspec.json.decode(recalled, type=HandoffView) == view, (name, seq)
            assert tables.call(seq_at, EPOCH + timedelta(milliseconds=time + 0.9)) == seq
            checked += 1
        last[name] = view
    assert checked > 50


def test_show_at_refuses_what_did_not_exist(tables):
    with pytest.raises(Refusal, match=r"not offered until event 14, at [-\d]+T[:\d]+\.\d{3}Z"):
        tables.call(handoff_at, "case", 13)
    with pytest.raises(Refusal, match="no handoff 'none'"):
        tables.call(handoff_at, "none", 13)


def test_an_effect_leads_back_to_each_source_at_its_version(tables):
    graph = tables.call(why.why_effect, "case", "refund")
    effect, paid = "pay.refund on order/7 (refund): done", "observation paid: It is so"
    policy = "policy at version 2 (checked, binding, decisive)"
    assert graph.nodes[0].label == effect
    assert sentences(graph) >= {
        (effect, "approved by", "fay approves as finance"),
        (effect, "allowed by", "role:payers may do pay.refund on order/*"),
        (effect, "allowed by", "bo may delegate pay.* on *"),
        (effect, "allowed by", "ann may delegate pay.* on *"),
        (effect, "done under", "di accepts pay2 (epoch 2)"),
        ("di accepts pay2 (epoch 1)", "follows", "bo offers pay2 to di: A report"),
        ("bo offers pay2 to di: A report", "delegated under", "bo accepts case (epoch 1)"),
        ("bo accepts case (epoch 1)", "follows", "ann offers case to bo: Refund order 7"),
        (effect, "relies on", paid),
        (paid, "stated under", "cy accepts check (epoch 1)"),
        (paid, "confirmed in", "cy has confirmed paid"),
        (paid, "cites", "orders/7 at version a (checked, decisive), now at b"),
        (effect, "rests on", policy),
        (policy, "rechecked after", "policy at version 1 (checked, binding, decisive), now at 2"),
    }
    [[recorded]] = tables.sql("SELECT sources FROM effects WHERE handoff = 'pay2'")
    rested_on = {edge.cause for edge in graph.edges if edge.relation == "rests on"}
    assert {(n.details["uri"], n.details["version"]) for n in graph.nodes if n.id in rested_on} == {
        (source["uri"], source["version"]) for source in recorded
    }
    authors = dict(tables.sql("SELECT seq, author FROM events"))
    assert [node.by for node in graph.nodes] == [authors[node.seq] for node in graph.nodes]
    assert sentences(tables.call(why.why_event, graph.nodes[0].seq)) == sentences(graph)


def test_a_doubt_and_a_revoked_grant_are_marked(tables):
    graph = tables.call(why.why_effect, "doubt", "refund")
    assert graph.nodes[0].details["owner"] == "lead"
    assert (
        "pay.refund on order/7 (refund): in doubt",
        "allowed by",
        "eve may do pay.refund on order/* (since revoked)",
    ) in sentences(graph)


def test_a_result_builds_on_its_completed_children_and_their_effects(tables):
    graph = tables.call(why.why_result, "case")
    assert {cause for _, relation, cause in sentences(graph) if relation == "builds on"} == {
        'result of check: {"paid":true}',
        "result of beside: null",
        'result of pay2: "refunded"',
        "pay.refund on order/7 (refund): done",
    }
    assert graph.nodes[0].details["open_points"] == ["Which card?"]


def test_a_claim_shows_who_overruled_it(tables):
    graph = tables.call(why.why_claim, "case", "guess")
    assert (
        "overruled observation guess: It is so",
        "overruled in",
        "ann has overruled guess",
    ) in sentences(graph)


@pytest.mark.parametrize(
    ("trace", "arguments", "message"),
    [
        (why.why_effect, ("case", "none"), "has no effect 'none'"),
        (why.why_claim, ("case", "mine"), "has no claim 'mine'"),
        (why.why_result, ("rally",), "has no result: it is accepted"),
        (why.why_event, (1,), "neither an effect nor a result"),
    ],
)
def test_what_is_not_there_is_named(tables, trace, arguments, message):
    with pytest.raises(Refusal, match=message):
        tables.call(trace, *arguments)


def test_prov_reads_every_node_and_edge(tables):
    graph = tables.call(why.why_result, "case")
    document = ProvDocument.deserialize(content=json.dumps(prov_json(graph, "story")))
    things = {r.identifier: r for r in document.get_records((ProvEntity, ProvActivity, ProvAgent))}
    assert len(things) == len(graph.nodes) + len({node.by for node in graph.nodes})
    relations = list(document.get_records(ProvRelation))
    assert len(relations) == len(graph.edges) + len(graph.nodes)
    kinds = {"Entity": ProvEntity, "entity": ProvEntity, "agent": ProvAgent, "influence": object}
    for relation in relations:
        for role, end in relation.formal_attributes[:2]:
            wanted = next((kinds[k] for k in kinds if k in role.localpart), ProvActivity)
            assert isinstance(things[end], wanted), relation
    assert "wasGeneratedBy(ledger:result" in document.get_provn()


def test_agents_text_stays_text_in_mermaid(tmp_path):
    story = Story("ann", "bo")
    story.hand("ann", "bo", brief=BRIEF | {"goal": '"]\nclick n0 "x" <b>`y`</b> %%{a}%% fa:fa-x'})
    story.ok("bo", "complete", handoff="h", epoch=1, result="--> n9;")
    _, *lines = mermaid(Projected(tmp_path, story).call(why.why_result, "h")).splitlines()
    node, edge = r'n\d[\[(]+"([\w .,/()\'@?!+-]|: |#\d+;)+"[\])]+', r"n\d -->\|[a-z ]+\| n\d"
    assert [bool(re.fullmatch(f" +({node}|{edge})", line)) for line in lines] == [True] * 5


def test_a_long_chain_is_traced_and_a_wide_case_says_what_it_leaves_out(tmp_path, monkeypatch):
    monkeypatch.setattr(why, "CHILDREN_MAX", 3)
    story = Story("ann", "bo")
    story.hand("ann", "bo", max_hops=1000, brief=BRIEF | {"claims": [claim("c")]})
    for epoch in range(1, 551):
        story.ok("bo", "forward", handoff="h", epoch=epoch, to="bo", next_step="Again")
        story.ok("bo", "accept", handoff="h")
    for child in "abcde":
        story.hand("bo", "ann", child, parent="h", parent_epoch=551)
        story.ok("ann", "complete", handoff=child, epoch=1, result=child)
    story.ok("bo", "complete", handoff="h", epoch=551, result=1)
    lines = list(tree_lines(Projected(tmp_path, story).call(why.why_result, "h")))
    assert sum("bo forwards h" in line for line in lines) == 550
    assert max(map(len, lines)) < 200
    assert lines[-1] == "Not shown: the results of 2 more children."


def test_children_of_children_that_are_left_out_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(why, "CHILDREN_MAX", 1)
    story = Story("bo")
    story.hand("bo", "bo", "a")
    for parent, child in zip("abc", "bcd", strict=True):
        story.hand("bo", "bo", child, parent=parent, parent_epoch=1)
    for name in "dcba":
        story.ok("bo", "complete", handoff=name, epoch=1, result=name)
    graph = Projected(tmp_path, story).call(why.why_result, "a")
    assert graph.omitted == ["the results of 2 more children"]
