"""Repeats, conflicts, nonces, and events that are not events."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batonlog_events.limits import EVENT_BYTES_MAX
from batonlog_events.parsing import parse_event
from batonlog_events.values import canonical, differing_paths
from batonlog_events.verdict import Refusal
from story import BRIEF, Story


@pytest.fixture
def story():
    return Story("ann", "bo", "cy")


def offer(payload="100", id="e", handoff="h", more=""):
    brief = f'{{"goal":"g","next_step":"n","payload":{payload}}}'
    text = f'{{"type":"offer","id":"{id}","handoff":"{handoff}","to":"bo","brief":{brief}{more}}}'
    return text.encode()


def test_a_repeat_gets_the_first_verdict(story):
    first = story.send_bytes("ann", offer())
    story.ok("bo", "accept", handoff="h")
    again = story.send_bytes("ann", offer())
    assert (first.outcome, first.duplicate) == ("applied", False)
    assert (again.outcome, again.duplicate, again.seq) == ("applied", True, first.seq)
    assert story.standing() == ("accepted", "bo")


def test_a_refusal_is_repeated_even_when_its_cause_has_gone(story):
    fields = {"handoff": "h", "to": "dee", "brief": BRIEF}
    first = story.send("ann", "offer", id="x", **fields)
    story.register("dee")
    again = story.send("ann", "offer", id="x", **fields)
    assert first.code == "unknown_recipient"
    assert (again.code, again.duplicate, again.seq) == ("unknown_recipient", True, first.seq)
    assert story.code("ann", "offer", id="y", **fields) == "ok"


SPELLINGS = pytest.mark.parametrize(
    ("first", "second"),
    [
        ('{"a":1,"b":2}', '{ "b" : 2,\n"a" : 1 }'),
        ("1", "1.0"),
        ("100", "1e2"),
        ('"é/"', r'"\u00e9\/"'),
        ("[0]", "[-0.0]"),
        ("1" + "0" * 40, "1e40"),
        ("0.250", "25e-2"),
    ],
)


@SPELLINGS
def test_spelling_is_not_content(story, first, second):
    story.send_bytes("ann", offer(first))
    for event_id in ("e", "another"):
        verdict = story.send_bytes("ann", offer(second, id=event_id))
        assert (verdict.id, verdict.outcome, verdict.duplicate) == (event_id, "applied", True)


@SPELLINGS
def test_a_conflict_in_another_spelling_is_the_same_conflict(story, first, second):
    story.send_bytes("ann", offer('"the original"'))
    conflict = story.send_bytes("ann", offer(first))
    again = story.send_bytes("ann", offer(second, more=',"trace":"another"'))
    assert (conflict.outcome, conflict.duplicate) == ("conflict", False)
    assert (again.outcome, again.duplicate, again.seq) == ("conflict", True, conflict.seq)
    assert not story.send_bytes("ann", offer('"a third"')).duplicate


@pytest.mark.parametrize(
    ("first", "second", "path"),
    [
        ('{"amount":100}', '{"amount":999}', "brief.payload.amount"),
        ("1", "true", "brief.payload"),
        ("[0]", "[false]", "brief.payload[0]"),
        ("1", '"1"', "brief.payload"),
        ("9007199254740992", "9007199254740993", "brief.payload"),
        ("9007199254740992", "9007199254740993.0", "brief.payload"),
        ('{"a":null}', "{}", "brief.payload.a"),
        ("[1,2]", "[1]", "brief.payload"),
        ('{"trace":1}', '{"trace":2}', "brief.payload.trace"),
    ],
)
def test_other_content_is_a_conflict_that_names_the_field(story, first, second, path):
    story.send_bytes("ann", offer(first))
    for event_id, code in (("e", "id_conflict"), ("another", "handoff_conflict")):
        verdict = story.send_bytes("ann", offer(second, id=event_id))
        assert (verdict.outcome, verdict.code, verdict.differs) == ("conflict", code, [path])
    assert story.show().brief.payload == json.loads(first)


def test_a_repeated_conflict_is_a_duplicate_of_that_conflict(story):
    story.send_bytes("ann", offer("100"))
    first, again = (story.send_bytes("ann", offer("999")) for _ in range(2))
    assert (again.outcome, again.duplicate, again.seq) == ("conflict", True, first.seq)


def test_trace_context_is_not_content(story):
    story.send_bytes("ann", offer(more=',"trace":"a"'))
    assert story.send_bytes("ann", offer(more=',"trace":"b"')).duplicate


def test_an_event_id_belongs_to_its_author(story):
    story.send_bytes("ann", offer())
    assert story.send_bytes("cy", offer(handoff="other")).code == "ok"


def test_a_stranger_learns_nothing_of_a_handoff(story):
    story.send_bytes("ann", offer())
    same, other = story.send_bytes("cy", offer()), story.send_bytes("cy", offer("7", id="f"))
    assert (same.code, same.differs, same.message) == (other.code, None, other.message)
    assert same.outcome == "conflict" and "ann" not in same.message
    assert story.code("cy", "accept", handoff="h") == "unknown_handoff"
    assert story.code("cy", "accept", handoff="none") == "unknown_handoff"


def test_only_the_nonce_that_was_applied_gets_go(story):
    story.send_bytes("ann", offer())
    accept = {"id": "take", "handoff": "h"}
    first = story.send("bo", "accept", nonce=b"1" * 16, **accept)
    twin = story.send("bo", "accept", nonce=b"2" * 16, **accept)
    assert not story.answered.tasks
    resent = story.send("bo", "accept", nonce=b"1" * 16, **accept)
    assert [(v.go, v.epoch) for v in (first, twin, resent)] == [(True, 1), (False, 1), (True, 1)]
    assert [task.handoff for task in story.answered.tasks] == ["h"]


def test_accept_with_max_takes_the_oldest_offers(story):
    for name in "cab":
        story.ok("ann", "offer", handoff=name, to="bo", brief=BRIEF)
    taken = [story.ok("bo", "accept", max=2) for _ in range(3)]
    assert [[t.handoff for t in v.handoffs] for v in taken] == [["c", "a"], ["b"], []]
    assert [v.go for v in taken] == [True, True, False]


def test_an_agent_can_keep_only_so_much_open(story, monkeypatch):
    monkeypatch.setattr("batonlog_events.rules.offering.OPEN_OFFERS_MAX", 2)
    codes = [story.code("ann", "offer", handoff=name, to="bo", brief=BRIEF) for name in "abc"]
    assert codes == ["ok", "ok", "too_many_open"]
    story.ok("cy", "offer", handoff="d", to="bo", brief=BRIEF)
    story.ok("ann", "cancel", handoff="a", reason="Make room")
    story.ok("ann", "offer", handoff="c", to="bo", brief=BRIEF)


def test_null_for_unset_and_a_whole_float_are_taken_as_meant(story):
    brief = BRIEF | {"sources": None, "claims": None, "payload": {"draft": None, "epoch": 1.0}}
    story.hand("ann", "bo", brief=brief, scope=None, max_hops=5.0)
    [task] = story.answered.tasks
    assert json.dumps(task.brief.payload) == '{"draft": null, "epoch": 1.0}'
    assert (
        "colour" in story.send("bo", "fail", handoff="h", epoch=1, reason="", colour=None).message
    )
    source = {"uri": "s", "version": 2.0, "binding": None}
    for _ in range(2):
        story.send(
            "bo", "complete", handoff="h", epoch=1.0, result=None, draft=None, sources=[source]
        )
    view = story.show()
    assert (view.state, view.draft, view.brief.sources[0].version) == ("completed", False, "2")
    assert [late.epoch for late in view.late_results] == [1]


def test_a_whole_float_is_not_rounded_into_another_version(story):
    body = b'{"type":"source","id":"%s","uri":"x:y","version":%s}'
    assert story.send_bytes("admin", body % (b"a", b"9007199254740991.0")).code == "ok"
    assert story.send_bytes("admin", body % (b"b", b"9007199254740993.0")).code == "invalid_event"


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        (b"{", "invalid_json", "truncated"),
        (b"", "invalid_json", "truncated"),
        (offer("NaN"), "invalid_json", "JSON"),
        (offer("1e999"), "invalid_json", "range"),
        (offer(r'"\ud800"'), "invalid_json", "JSON"),
        (offer('"x"').replace(b"x", b"\xff"), "invalid_json", "UTF-8"),
        (b"[]", "invalid_event", "object"),
        (b'{"id":"e"}', "invalid_event", "`type`"),
        (b'{"id":"e","type":"ofer"}', "invalid_event", "the event types are offer"),
        (offer(more=',"colour":1'), "invalid_event", "colour"),
        (offer('1,"mood":2'), "invalid_event", "mood"),
        (offer(id="x" * 257), "invalid_event", "256"),
        (offer(more=',"accept_within":-1'), "invalid_event", "accept_within"),
        (offer(more=',"parent":"p"'), "invalid_event", "parent_epoch"),
        (offer('{"amount":1,"amount":999}'), "duplicate_key", "amount"),
        (offer(nested(63)), "too_deep", "64"),
        (offer(nested(100_000)), "too_deep", "64"),
        (offer('"' + "x" * EVENT_BYTES_MAX + '"'), "too_large", "1,048,576"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_event_is_refused_with_its_cause(story, body, code, cause):
    verdict = story.send_bytes("ann", body)
    assert (verdict.outcome, verdict.code) == ("rejected", code)
    assert cause in verdict.message
    assert story.send_bytes("ann", body).duplicate
    assert story.send_bytes("ann", offer(id="next")).code == "ok"


def test_the_limits_themselves_are_allowed(story):
    filler = "x" * (EVENT_BYTES_MAX - len(offer('""')))
    assert story.send_bytes("ann", offer(f'"{filler}"')).code == "ok"
    assert story.send_bytes("ann", offer(nested(62), id="f", handoff="deep")).code == "ok"


@given(st.text(min_size=1, max_size=256))
def test_any_text_is_an_id(name):
    story = Story("ann")
    story.ok("ann", "offer", id=name, handoff=name, to="ann", brief=BRIEF)
    assert story.show(name).id == name


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from([1.0, 0.5, "", "a"]),
    lambda items: st.lists(items, max_size=2) | st.dictionaries(st.sampled_from("ab"), items),
    max_leaves=4,
)


@given(json_values, json_values)
def test_digests_and_comparison_agree_on_what_is_the_same(first, second):
    bodies = [json.dumps({"v": value}).encode() for value in (first, second)]
    assert (not differing_paths(*bodies)) == (canonical(first) == canonical(second))


tricky_text = st.text('[]{}:"\\a', max_size=5).map(json.dumps)


def wrapped(inner):
    """JSON text with its depth, and whether an object in it has a key twice."""

    def join(opening, parts, closing, items, twice=False):
        depth = 1 + max((item[1] for item in items), default=0)
        return opening + ",".join(parts) + closing, depth, twice or any(i[2] for i in items)

    def as_object(pairs):
        parts, items = [f"{key}:{item[0]}" for key, item in pairs], [item for _, item in pairs]
        return join("{", parts, "}", items, twice=len(dict(pairs)) < len(pairs))

    arrays = st.lists(inner, max_size=3).map(lambda all: join("[", [i[0] for i in all], "]", all))
    return arrays | st.lists(st.tuples(tricky_text, inner), max_size=3).map(as_object)


@given(st.recursive(tricky_text.map(lambda text: (text, 0, False)), wrapped), st.integers(58, 62))
def test_depth_and_repeated_keys_are_found_whatever_the_strings_hold(value, padding):
    text, depth, twice = value
    code = "too_deep" if 2 + padding + depth > 64 else "duplicate_key" if twice else None
    try:
        parse_event(offer("[" * padding + text + "]" * padding))
    except Refusal as refusal:
        assert refusal.code == code
    else:
        assert code is None
