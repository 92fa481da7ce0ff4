"""The state of a few handoffs at an earlier moment: their facts, folded by the real `evolve`."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from duckdb import DuckDBPyConnection

from batonlog_events import facts as f
from batonlog_events.decide import service_entry
from batonlog_events.evolve import evolve
from batonlog_events.ledger import Seen
from batonlog_events.limits import DOCUMENT_PREFIX
from batonlog_events.protocol import HandoffView
from batonlog_events.state import State, event_key
from batonlog_events.verdict import Refusal, Verdict, shown
from batonlog_events.views import handoff_view
from batonlog_projections.rows import FACT_TABLES

# Within one event, a fact may need one of a kind that comes before it here.
_OF_HANDOFFS = (
    f.Opened, f.Moved, f.Said, f.Pinned, f.ClaimHeld, f.PointSet, f.Contradicted, f.ApprovalSet,
    f.EffectSet,
)  # fmt: skip
# Only a late result, or word on an effect, comes after a handoff's end.
_AFTER_THE_END = (f.Said, f.ApprovalSet, f.EffectSet)
_LISTED_AS_CONSTANTS = 100


class Dated(NamedTuple):
    seq: int
    time: int
    fact: Any


class Relative(NamedTuple):
    parent: str | None
    offer_seq: int
    updated_seq: int
    state: str


def _as_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        value = list(value.values())
    return list(map(_as_arrays, value)) if isinstance(value, list) else value


def one_of(column: str, values: Collection[Any]) -> tuple[str, list[Any]]:
    """A condition and its parameters. DuckDB skips most of a table only for constants."""
    if 0 < len(values) <= _LISTED_AS_CONSTANTS:
        return f"{column} IN ({', '.join('?' * len(values))})", list(values)
    return f"{column} IN (SELECT unnest(?))", [list(values)]


def facts(db: DuckDBPyConnection, kind: Any, where: str, params: list[Any]) -> list[Dated]:
    fields = ", ".join(f'"{name}"' for name in kind.__struct_fields__)
    table = FACT_TABLES[kind].name
    # DuckDB does not promise a stable sort, and one event's facts must keep their order.
    sql = f"SELECT entry, epoch_ms(time), {fields} FROM log.{table} WHERE {where} ORDER BY 1, rowid"
    tag = kind.__struct_config__.tag
    return [
        Dated(seq, time, msgspec.convert([tag, *map(_as_arrays, values)], kind))
        for seq, time, *values in db.execute(sql, params).fetchall()
    ]


def _evidence_on(claim: f.ClaimSet) -> dict[type, tuple[str, list[Any]]]:
    return {
        f.ClaimHeld: one_of("claim", [claim.claim]),
        f.Pinned: one_of("uri", claim.sources) if claim.sources else ("false", []),
        f.PointSet: ("false", []),
        f.Contradicted: ("false", []),
    }


class Family:
    """The handoffs of one case."""

    def __init__(self, db: DuckDBPyConnection, handoff: str) -> None:
        found = db.execute("SELECT case_id FROM handoffs WHERE id = ?", [handoff]).fetchone()
        if found is None:
            raise Refusal("unknown_handoff", f"there is no handoff {shown(handoff)}")
        self.case: str = found[0]
        rows = db.execute(
            "SELECT id, parent, offer_seq, updated_seq, state FROM handoffs WHERE case_id = ?",
            [self.case],
        ).fetchall()
        self.members = {row[0]: Relative(*row[1:]) for row in sorted(rows, key=lambda r: r[2])}

    def lineage(self, *handoffs: str) -> list[str]:
        """Each of them, followed by those of its ancestors that have not come yet."""
        names: dict[str, None] = {}
        name: str | None
        for name in handoffs:
            while name is not None and name not in names:
                names[name], name = None, self.members[name].parent
        return list(names)


class Recall:
    """`handoffs` must hold the ancestors of each of them.

    With `only`, their evidence is cut down to that claim and its sources. Each handoff holds what
    all below it have brought, so in a deep case the whole is far more.
    """

    def __init__(
        self,
        db: DuckDBPyConnection,
        family: Family,
        handoffs: Collection[str],
        until: int,
        only: f.ClaimSet | None = None,
    ) -> None:
        self._db, self._case, self._until = db, family.case, until
        members = [family.members[name] for name in handoffs]
        since = min(member.offer_seq for member in members)
        ended = max(until if m.state in f.OPEN else m.updated_seq for m in members)
        among, names = one_of("handoff", handoffs)
        narrowed = {} if only is None else _evidence_on(only)
        self.facts: dict[type, list[Dated]] = {}
        for kind in _OF_HANDOFFS:
            where, params = narrowed.get(kind, ("true", []))
            last = until if kind in _AFTER_THE_END else min(ended, until)
            span = f"entry BETWEEN {since:d} AND {last:d}"
            self.facts[kind] = facts(db, kind, f"{span} AND {among} AND {where}", names + params)
        self.facts = self._cited() | self.facts
        self.state = State()
        self._keep_bodies()
        self.fold(dated for group in self.facts.values() for dated in group)

    def fold(self, dated: Iterable[Dated]) -> None:
        for seq, time, fact in sorted(dated, key=lambda item: item.seq):
            evolve(self.state, service_entry("", None, [fact], seq), "", b"", seq, time)

    def _cited(self) -> dict[type, list[Dated]]:
        """The claims, sources and documents that the handoffs name."""
        claims = {dated.fact.claim for dated in self.facts[f.ClaimHeld]}
        uris = {dated.fact.uri for dated in self.facts[f.Pinned]}
        names = {u.removeprefix(DOCUMENT_PREFIX) for u in uris if u.startswith(DOCUMENT_PREFIX)}
        found: dict[type, list[Dated]] = {}
        for kind, column, values in (
            (f.ClaimSet, "claim", claims),
            (f.SourceSet, "uri", uris),
            (f.DocumentAdded, "name", names),
        ):
            where, params = one_of(column, values)
            if kind is not f.SourceSet:
                where, params = f'{where} AND "case" = ?', [*params, self._case]
            where += f" AND entry <= {self._until:d}"
            found[kind] = facts(self._db, kind, where, params) if values else []
        return found

    def _keep_bodies(self) -> None:
        said = self.facts[f.Said]
        # Only a handoff's latest note is ever shown.
        notes = {d.fact.handoff: d.seq for d in said if d.fact.kind == "note"}
        others = [d.seq for d in said if d.fact.kind != "note"]
        offers = [d.seq for d in self.facts[f.Opened]]
        where, params = one_of("seq", [*offers, *others, *notes.values()])
        sql = f"SELECT seq, author, id, body FROM events WHERE {where}"
        for seq, author, event_id, body in self._db.execute(sql, params).fetchall():
            verdict = Verdict(event_id, "applied", False, "ok", "", seq)
            seen = Seen(seq, b"", body.encode(), verdict)
            self.state.seen.recent[event_key(author, event_id)] = seen


def seq_at(db: DuckDBPyConnection, time: datetime) -> int:
    """The last event that was decided by then."""
    sql = "SELECT coalesce(max(seq), 0) FROM events WHERE time <= ?"
    [(seq,)] = db.execute(sql, [time]).fetchall()
    return int(seq)


def handoff_at(db: DuckDBPyConnection, handoff: str, seq: int) -> HandoffView:
    """As `show` gave it just after the event `seq`."""
    family = Family(db, handoff)
    if (offered := family.members[handoff].offer_seq) > seq:
        sql = "SELECT strftime(make_timestamp(epoch_us(time)), ?) FROM events WHERE seq = ?"
        [(time,)] = db.execute(sql, ["%Y-%m-%dT%H:%M:%S.%gZ", offered]).fetchall()
        message = f"{shown(handoff)} was not offered until event {offered}, at {time}"
        raise Refusal("unknown_handoff", message)
    open_children = [
        name
        for name, child in family.members.items()
        if child.parent == handoff
        and child.offer_seq <= seq
        and (child.state in f.OPEN or child.updated_seq > seq)
    ]
    recall = Recall(db, family, family.lineage(handoff, *open_children), seq)
    recalled = recall.state.handoffs[handoff]
    if recall.state.running_in:
        owner = recalled.status.responsible
        recall.fold(facts(db, f.AgentSet, "name = ? AND entry <= ?", [owner, seq]))
    return handoff_view(recall.state, recalled)
