"""A `why` graph as a tree, as Mermaid, and as W3C PROV-JSON. This module loads no DuckDB."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from batonlog_projections.answers import Edge, Graph, Node

_ACTIVITIES = {"effect", "acceptance", "step"}
# By whether the node and its cause are activities: the relation, and what PROV calls its ends.
_RELATIONS = {
    (True, True): ("wasInformedBy", "informed", "informant"),
    (True, False): ("used", "activity", "entity"),
    (False, True): ("wasInfluencedBy", "influencee", "influencer"),
    (False, False): ("wasDerivedFrom", "generatedEntity", "usedEntity"),
}
_GENERATION = ("wasGeneratedBy", "entity", "activity")
_GENERATING = {"delivered under", "stated under", "delegated under", "follows"}
_CHAINED = {"follows", "delegated under", "rechecked after"}
_MERMAID_SHAPES = {"effect": "{{%s}}", "source": "[(%s)]", "claim": "(%s)", "result": "([%s])"}
_NOT_PLAIN = re.compile(r"[^\w .,/()'@?!+:-]|(?<=\w):(?=\S)|_")


def _time(node: Node) -> datetime:
    return datetime.fromtimestamp(node.time / 1000, UTC)


def tree_lines(graph: Graph) -> Iterator[str]:
    """A node that was shown before is named again, but not its causes."""
    nodes = {node.id: node for node in graph.nodes}
    causes: dict[str, list[Edge]] = {}
    for edge in graph.edges:
        causes.setdefault(edge.node, []).append(edge)
    shown: set[str] = set()
    waiting = [("", "", Edge("", graph.nodes[0].kind, graph.nodes[0].id))]
    while waiting:
        branch, indent, edge = waiting.pop()
        node = nodes[edge.cause]
        if node.id in shown:
            yield f"{branch}{edge.relation}: {node.label}  [see #{node.seq} above]"
            continue
        shown.add(node.id)
        stamp = f"#{node.seq}, {node.by}, {_time(node):%Y-%m-%d %H:%M:%S}"
        yield f"{branch}{edge.relation}: {node.label}  [{stamp}]"
        for place, below in enumerate(reversed(own := causes.get(node.id, []))):
            if len(own) == 1 and below.relation in _CHAINED:
                # A chain runs straight down, however long it is.
                waiting.append((f"{indent}↑ ", indent, below))
            else:
                marks = ("├─ ", "│  ") if place else ("└─ ", "   ")
                waiting.append((indent + marks[0], indent + marks[1], below))
    for omission in graph.omitted:
        yield f"Not shown: {omission}."


def mermaid(graph: Graph) -> str:
    names = {node.id: f"n{number}" for number, node in enumerate(graph.nodes)}
    lines = ["flowchart TD"]
    for node in graph.nodes:
        # Entity codes keep agents' text from being read as Mermaid, Markdown or HTML.
        text = _NOT_PLAIN.sub(lambda match: f"#{ord(match[0])};", f"{node.kind}: {node.label}")
        lines.append(f"    {names[node.id]}" + _MERMAID_SHAPES.get(node.kind, "[%s]") % f'"{text}"')
    lines += (f"    {names[e.node]} -->|{e.relation}| {names[e.cause]}" for e in graph.edges)
    lines += (f"    %% Not shown: {omission}" for omission in graph.omitted)
    return "\n".join(lines)


def _attribute(value: Any) -> Any:
    return value if isinstance(value, str | bool) else msgspec.json.encode(value).decode()


def prov_json(graph: Graph, workspace: str) -> dict[str, Any]:
    prefixes = {"batonlog": "urn:batonlog:terms:", "ledger": f"urn:batonlog:{workspace}:"}
    document: dict[str, Any] = {"prefix": prefixes}

    def relate(relation: tuple[str, str, str], first: str, second: str, **more: str) -> None:
        section = document.setdefault(relation[0], {})
        ends = {f"prov:{relation[1]}": f"ledger:{first}", f"prov:{relation[2]}": f"ledger:{second}"}
        labels = {f"prov:{name}": text for name, text in more.items()}
        section[f"_:{relation[0]}{len(section)}"] = ends | labels

    is_activity = {node.id: node.kind in _ACTIVITIES for node in graph.nodes}
    for node in graph.nodes:
        details = {"seq": node.seq, "handoff": node.handoff} | node.details
        document.setdefault("activity" if is_activity[node.id] else "entity", {})[
            f"ledger:{node.id}"
        ] = {
            "prov:type": {"$": f"batonlog:{node.kind}", "type": "prov:QUALIFIED_NAME"},
            "prov:label": node.label,
            "prov:startTime" if is_activity[node.id] else "batonlog:time": _time(node).isoformat(),
            **{f"batonlog:{k}": _attribute(v) for k, v in details.items() if v is not None},
        }
        agent = f"agent-{node.by}"
        document.setdefault("agent", {})[f"ledger:{agent}"] = {"prov:label": node.by}
        if is_activity[node.id]:
            relate(("wasAssociatedWith", "activity", "agent"), node.id, agent)
        else:
            relate(("wasAttributedTo", "entity", "agent"), node.id, agent)
    for edge in graph.edges:
        ends = is_activity[edge.node], is_activity[edge.cause]
        generates = ends == (False, True) and edge.relation in _GENERATING
        relation = _GENERATION if generates else _RELATIONS[ends]
        relate(relation, edge.node, edge.cause, label=edge.relation)
    return document
