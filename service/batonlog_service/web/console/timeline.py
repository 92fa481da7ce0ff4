"""A case as swim lanes: one lane an agent, one bar for each stretch of its responsibility.

Steps are evenly spaced. On a scale of time, a day's wait would squeeze all the rest into a line.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from batonlog_events.facts import OPEN
from batonlog_service.web.console.rendering import duration, instant

Row = Mapping[str, Any]

_AXIS, _TRACK, _MARKS, _PADDING, _MARGIN = 34, 30, 40, 9, 36
_FITTING_WIDTH, _STEP_MIN, _STEP_MAX = 920, 58, 150


@dataclass
class Bar:
    """From a move to the handoff's next one. After its last move it is only a point."""

    move: Row
    x: int
    width: int
    track: int = 0
    y: int = 0


@dataclass
class Mark:
    event: Row
    x: int
    y: int = 0


@dataclass
class Lane:
    agent: str
    bars: list[Bar] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    y: int = 0
    height: int = 0


@dataclass
class Timeline:
    lanes: list[Lane]
    # Where responsibility passes: x, and from which y to which.
    passes: list[tuple[int, int, int]]
    # x, and the time since the step before.
    ticks: list[tuple[int, str]]
    step: int
    width: int
    height: int


def timeline(moves: Sequence[Row], events: Sequence[Row]) -> Timeline:
    """Both in ledger order. `events` are those to mark, in their authors' lanes."""
    times = dict(sorted({row["seq"]: instant(row["time"]) for row in (*moves, *events)}.items()))
    step = max(_STEP_MIN, min(_STEP_MAX, _FITTING_WIDTH // (len(times) + 1)))
    x_of = {seq: _MARGIN + index * step for index, seq in enumerate(times)}
    end = _MARGIN + len(times) * step
    lanes: dict[str, Lane] = {}
    stories: dict[str, list[Bar]] = defaultdict(list)
    for move in moves:
        x, story = x_of[move["seq"]], stories[move["handoff"]]
        if story:
            story[-1].width = x - story[-1].x
        story.append(bar := Bar(move, x, end - x if move["state"] in OPEN else 0))
        lanes.setdefault(move["responsible"], Lane(move["responsible"])).bars.append(bar)
    for event in events:
        lane = lanes.setdefault(event["author"], Lane(event["author"]))
        lane.marks.append(Mark(event, x_of[event["seq"]]))
    height = _AXIS
    for lane in lanes.values():
        height += _arrange(lane, height)
    passes = [
        (after.x, before.y, after.y)
        for story in stories.values()
        for before, after in pairwise(story)
        if before.y != after.y
    ]
    moments = list(times.values())
    labels = [f"{moment:%H:%M:%S}" for moment in moments[:1]]
    labels += [f"+{duration((b - a).total_seconds())}" for a, b in pairwise(moments)]
    ticks = list(zip(x_of.values(), labels, strict=True))
    return Timeline(list(lanes.values()), passes, ticks, step, end + _MARGIN // 2, height)


def _arrange(lane: Lane, top: int) -> int:
    """Stacks what overlaps, with the marks in a track of their own. Returns the lane's height."""
    tracks: list[Bar] = []
    for bar in lane.bars:
        free = (index for index, last in enumerate(tracks) if _may_follow(last, bar))
        bar.track = next(free, len(tracks))
        tracks[bar.track : bar.track + 1] = [bar]
        bar.y = top + _PADDING + bar.track * _TRACK + _TRACK // 2
    for mark in lane.marks:
        mark.y = top + _PADDING + len(tracks) * _TRACK + _TRACK // 2
    lane.y, lane.height = top, 2 * _PADDING + len(tracks) * _TRACK + bool(lane.marks) * _MARKS
    return lane.height


def _may_follow(last: Bar, bar: Bar) -> bool:
    return last.x + last.width < bar.x or last.move["handoff"] == bar.move["handoff"]
