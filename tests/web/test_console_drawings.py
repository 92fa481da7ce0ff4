"""The console's layouts, which need no service."""

import json

import pytest

from batonlog_events.values import differing_paths
from batonlog_projections.answers import Edge, Graph, Node
from batonlog_service.web.console.charts import PERIODS, activity, period_since
from batonlog_service.web.console.comparison import side_by_side
from batonlog_service.web.console.timeline import timeline
from batonlog_service.web.console.why import drawing


def marked(first, second):
    lines = side_by_side(first, second, differing_paths(first.encode(), second.encode(), ("id",)))
    return [(a and a.strip(), b and b.strip()) for kind, a, b in lines if kind == "differs"]


@pytest.mark.parametrize(
    ("first", "second", "lines"),
    [
        ('{"id":"a","x":1,"y":2}', '{"y":2.0,"id":"b","x":true}', [('"x": 1', '"x": true')]),
        ('{"x":[1]}', '{"x":[1,2]}', [(None, "2")]),
        ('{"x":null}', "{}", [('"x": null', None)]),
        ('{"x":9007199254740993.0}', '{"x":9007199254740992}', None),
        ('{"x":1}', "{not json", [('{"x":1}', "{not json")]),
    ],
)
def test_only_what_the_verdict_counts_is_marked(first, second, lines):
    assert marked(first, second) == (
        lines or [('"x": 9007199254740993.0', '"x": 9007199254740992')]
    )


def test_long_equal_runs_are_folded():
    first, second = ({"x": [*range(5000), end]} for end in "ab")
    lines = side_by_side(json.dumps(first), json.dumps(second), ["x[5000]"])
    assert len(lines) < 40
    assert [line.kind for line in lines if line.kind != "same"] == ["skipped", "differs"]


def test_a_difference_deep_in_a_long_text_is_brought_into_view():
    first, second = (json.dumps({"x": "a" * 50_000 + word + "z" * 50_000}) for word in ("1", "22"))
    [(left, right)] = marked(first, second)
    assert "a1z" in left and "a22z" in right and left.count("equal characters") == 2
    assert len(left) < 1500


def test_a_huge_conflict_is_cut_and_says_so():
    lines = side_by_side(*(json.dumps({"x": [n] * 200_000}) for n in (1, 2)), ["x[0]"])
    assert (len(lines), lines[-1].kind) == (2001, "skipped")


def test_work_held_at_the_same_time_is_stacked():
    steps = [("a", "accepted"), ("b", "accepted"), ("a", "completed"), ("c", "accepted")]
    moves = [
        {"seq": seq, "time": seq, "handoff": name, "state": state, "responsible": "one"}
        for seq, (name, state) in enumerate(steps)
    ]
    [lane] = timeline(moves, []).lanes
    assert [bar.track for bar in lane.bars] == [0, 1, 0, 0]
    assert lane.bars[0].x + lane.bars[0].width == lane.bars[2].x


def test_the_chart_fits_its_tallest_column():
    now, period = 10**12, PERIODS["1h"]
    assert period_since(now - 11 * 60_000, now) == "1h"
    row = {"bucket": 59, "applied": 150, "duplicate": 0, "rejected": 60, "conflict": 0}
    chart = activity([row], period, period.start(now))
    assert chart.top == 400
    assert chart.columns[-1].segments == [("applied", 62.5, 37.5), ("rejected", 47.5, 15)]


def test_a_long_chain_of_custody_runs_down_and_no_boxes_meet():
    nodes = [Node(str(n), "step", "", n, 0, "one", None, {}) for n in range(1500)]
    edges = [Edge("0", "rests on", "1"), Edge("0", "relies on", "2"), Edge("2", "cites", "1")]
    edges += [Edge("2", "stated under", "4"), Edge("0", "done under", "3")]
    edges += [Edge(str(n), "follows", str(n + 1)) for n in range(3, 1499)]
    drawn = drawing(Graph(nodes, edges, []))
    assert len({(box.x, box.y) for box in drawn.boxes}) == len(nodes)
    assert len({box.x for box in drawn.boxes}) == 2
    assert len(drawn.edges) == len(edges)
