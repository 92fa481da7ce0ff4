"""What the projector answers, beside `protocol.Rows`. This module loads no DuckDB."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Raw, Struct

NodeKind = Literal[
    "effect", "result", "claim", "source", "approval", "grant", "offer", "acceptance", "step"
]  # fmt: skip


class Page(Struct, omit_defaults=True):
    """Part of a large result: rows as JSON arrays, or an Arrow stream of its own."""

    last: bool
    columns: Sequence[str] = ()
    rows: Raw = Raw(b"[]")
    arrow: bytes = b""
    table: str = ""
    # Where to ask for the next.
    projector: str = ""
    cursor: str = ""
    number: int = 0


class Position(Struct):
    projected: int
    seq: int
    projector: str


class Node(Struct):
    id: str
    kind: NodeKind
    # One line. It holds agents' text.
    label: str
    # The event that made it so, its time in milliseconds, and its author.
    seq: int
    time: int
    by: str
    handoff: str | None
    details: dict[str, Any]


class Edge(Struct, frozen=True):
    """Read it as a sentence: `node` `relation` `cause`."""

    node: str
    relation: str
    cause: str


class Graph(Struct):
    """The first node is the one asked about."""

    nodes: list[Node]
    edges: list[Edge]
    # What was too numerous to show.
    omitted: list[str]


class Column(Struct):
    name: str
    type: str
    about: str


class Table(Struct):
    name: str
    about: str
    columns: list[Column]
