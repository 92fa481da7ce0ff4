"""The why graph: causes fan out to the right, and a chain of custody runs straight down."""

import textwrap
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

from starlette.responses import Response

from batonlog_projections.answers import Edge, Graph, Node
from batonlog_service.projector.requests import Why
from batonlog_service.web.console.visit import Problem, Visit

_CUSTODY = ("follows", "delegated under")
_WIDTH, _HEIGHT, _COLUMN, _ROW, _MARGIN = 290, 68, 346, 86, 20
_LINE_LENGTH = 40


@dataclass
class Box:
    node: Node
    # How it bears on the node that it hangs from.
    relation: str
    x: int
    y: int

    @property
    def lines(self) -> list[str]:
        return textwrap.wrap(self.node.label, _LINE_LENGTH, max_lines=2, placeholder=" …")


class Drawing(NamedTuple):
    boxes: list[Box]
    # Each with its SVG path.
    edges: list[tuple[Edge, str]]
    width: int
    height: int


def _branches(graph: Graph) -> dict[str, list[Edge]]:
    """A spanning tree that puts each node as far left as it can be."""
    causes: dict[str, list[Edge]] = defaultdict(list)
    for edge in graph.edges:
        causes[edge.node].append(edge)
    branches: dict[str, list[Edge]] = {}
    waiting = deque([Edge("", "", graph.nodes[0].id)])
    while waiting:
        if (edge := waiting.popleft()).cause in branches:
            continue
        branches[edge.cause] = []
        branches.get(edge.node, []).append(edge)
        for onward in causes[edge.cause]:
            (waiting.appendleft if onward.relation in _CUSTODY else waiting.append)(onward)
    return branches


def _path(start: Box, end: Box, direct: bool) -> str:
    if direct and start.x == end.x:
        return f"M{start.x + 28} {start.y + _HEIGHT}V{end.y}"
    x, y, end_y = start.x + _WIDTH, start.y + _HEIGHT // 2, end.y + _HEIGHT // 2
    if start.x == end.x:
        bulge = x + min(60, 24 + abs(end_y - y) // 8)
        return f"M{x} {y + 12}C{bulge} {y + 12} {bulge} {end_y - 12} {x} {end_y - 12}"
    x, end_x = (x, end.x) if start.x < end.x else (start.x, end.x + _WIDTH)
    middle = (x + end_x) // 2
    bend = max(-12, min(12, (end_y - y) // 2))
    lead = 12 if x < end_x else -12
    return (
        f"M{x} {y}H{middle - lead}q{lead} 0 {lead} {bend}V{end_y - bend}"
        f"q0 {bend} {lead} {bend}H{end_x}"
    )


def drawing(graph: Graph) -> Drawing:
    nodes, branches = {node.id: node for node in graph.nodes}, _branches(graph)
    boxes: dict[str, Box] = {}
    waiting, y = [(Edge("", graph.nodes[0].kind, graph.nodes[0].id), _MARGIN, False)], _MARGIN
    while waiting:
        edge, x, on_new_row = waiting.pop()
        y += _ROW * on_new_row
        boxes[edge.cause] = Box(nodes[edge.cause], edge.relation, x, y)
        onward = sorted(branches[edge.cause], key=lambda edge: edge.relation in _CUSTODY)
        for place, below in reversed(list(enumerate(onward))):
            down = below.relation in _CUSTODY
            waiting.append((below, x if down else x + _COLUMN, down or place > 0))
    edges = [
        (edge, _path(boxes[edge.node], boxes[edge.cause], edge in branches[edge.node]))
        for edge in graph.edges
    ]
    width = max(box.x for box in boxes.values()) + _COLUMN
    return Drawing(list(boxes.values()), edges, width, y + _HEIGHT + _MARGIN)


async def why(visit: Visit) -> Response:
    handoff, effect, claim = (visit.text(name) or None for name in ("handoff", "effect", "claim"))
    try:
        request = Why(handoff, effect, claim, visit.seq("seq"))
    except ValueError as error:
        raise Problem(400, "Why what?", str(error)) from None
    graph = await visit.auditor.ask(request, Graph)
    return visit.render(
        "why",
        root=graph.nodes[0],
        omitted=graph.omitted,
        drawing=drawing(graph),
        size=(_WIDTH, _HEIGHT),
    )
