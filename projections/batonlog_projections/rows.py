"""Records as Arrow tables: one of events, and one for each kind of fact, with its fields."""

from collections import defaultdict
from typing import Any, get_args

import msgspec
import pyarrow as pa
from msgspec import inspect
from msgspec.structs import astuple

from batonlog_events.facts import ApprovalSet, EffectSet, Fact, Opened, Said
from batonlog_events.ledger import SERVICE, Record

_GOAL_LENGTH = 200
_PIECE_EVENTS = 1500
_TIME = pa.timestamp("ms", "UTC")
_EVENT = pa.struct(
    {
        "seq": pa.int64(),
        "time": _TIME,
        "record": pa.int64(),
        "author": pa.string(),
        "id": pa.string(),
        "type": pa.string(),
        "handoff": pa.string(),
        "outcome": pa.string(),
        "duplicate": pa.bool_(),
        "code": pa.string(),
        "message": pa.string(),
        "verdict_seq": pa.int64(),
        "via": pa.string(),
        "body": pa.string(),
    }
)
_OUTAGE = pa.struct({"time": _TIME, "after_seq": pa.int64()})
# Where in `body` an offer's payload or a result lies, in bytes. The views cut it out, because
# DuckDB's `->` would round its numbers.
_SPAN = pa.struct({"value_start": pa.int32(), "value_end": pa.int32()})
_NO_SPAN = None, None


def _arrow_type(kind: inspect.Type) -> pa.DataType:
    match kind:
        case inspect.UnionType():
            return _arrow_type(kind.types[0])
        case inspect.IntType():
            return pa.int64()
        case inspect.BoolType():
            return pa.bool_()
        case inspect.VarTupleType() | inspect.ListType():
            return pa.list_(_arrow_type(kind.item_type))
        case inspect.TupleType():
            return pa.list_(_arrow_type(kind.item_types[0]))
        case inspect.StructType():
            return pa.struct({field.name: _arrow_type(field.type) for field in kind.fields})
    return pa.string()


def _as_tuples(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return astuple(value)
    return [astuple(item) for item in value]


class _Brief(msgspec.Struct, gc=False):
    goal: str
    payload: msgspec.Raw = msgspec.Raw()


class _Excerpt(msgspec.Struct, gc=False):
    brief: _Brief | None = None
    args: msgspec.Raw = msgspec.Raw()
    result: msgspec.Raw = msgspec.Raw()


_decode_excerpt = msgspec.json.Decoder(_Excerpt).decode


def _span(body: bytes, key: bytes, value: msgspec.Raw) -> tuple[int | None, int | None]:
    """Any place with the value's bytes will do. A look behind its key is quicker than a search."""
    if not value:
        return _NO_SPAN
    if not body.startswith(value, start := body.find(key) + len(key)):
        start = body.find(value)
    return start, start + len(value)


class _FactTable:
    """`entry` is the `seq` of the event that left the fact.

    Some also get that event's goal, arguments or result as `content`, which saves their views a
    search through all events.
    """

    def __init__(self, fact_type: Any) -> None:
        described = inspect.type_info(fact_type)
        assert isinstance(described, inspect.StructType)
        self.name = f"fact_{described.tag}"
        fields = {field.name: _arrow_type(field.type) for field in described.fields}
        content = {"content": pa.string()} if fact_type in (Opened, ApprovalSet, EffectSet) else {}
        self.schema = pa.schema({"entry": pa.int64(), "time": _TIME} | fields | content)
        self._row = pa.struct(fields)
        self._nested = [i for i, kind in enumerate(fields.values()) if "struct" in str(kind)]

    def columns(self, facts: list[Any]) -> list[Any]:
        rows = list(map(astuple, facts))
        for i in self._nested:
            rows = [(*r[:i], _as_tuples(r[i]), *r[i + 1 :]) if r[i] else r for r in rows]
        return _columns(rows, self._row)


FACT_TABLES = {fact_type: _FactTable(fact_type) for fact_type in get_args(Fact)}
SCHEMAS: dict[str, pa.Schema] = {
    "events": pa.schema([*_EVENT, *_SPAN]),
    "outages": pa.schema(_OUTAGE),
} | {table.name: table.schema for table in FACT_TABLES.values()}


def _columns(rows: list[Any], row_type: pa.StructType) -> list[Any]:
    return list(pa.array(rows, row_type).flatten())


class Rows:
    """Gathers records until they are worth a commit.

    It turns them into Arrow a few at a time, while they are still in the processor's cache.
    """

    def __init__(self) -> None:
        self._fresh, self._count = _FreshRows(), 0
        self._pieces: defaultdict[str, list[pa.Table]] = defaultdict(list)

    def __len__(self) -> int:
        return self._count

    def add(self, record: Record) -> None:
        self._count += len(record.entries)
        self._fresh.add(record)
        if len(self._fresh) >= _PIECE_EVENTS:
            self._convert()

    def tables(self) -> dict[str, pa.Table]:
        self._convert()
        return {name: pa.concat_tables(pieces) for name, pieces in self._pieces.items()}

    def _convert(self) -> None:
        for name, columns in self._fresh.columns().items():
            self._pieces[name].append(pa.Table.from_arrays(columns, schema=SCHEMAS[name]))
        self._fresh = _FreshRows()


class _FreshRows:
    def __init__(self) -> None:
        self._events: list[tuple[Any, ...]] = []
        self._bodies: list[bytes] = []
        self._outages: list[tuple[int, int]] = []
        # Each kind's facts, after the places in `_events` of the events that left them.
        self._facts: dict[type, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))

    def __len__(self) -> int:
        return len(self._events)

    def add(self, record: Record) -> None:
        time, number, events, facts = record.time, record.number, self._events, self._facts
        if record.resumed:
            self._outages.append((time, record.first_seq - 1))
        # An unsealed entry's index is -1.
        authors = [*(seal.author for seal in record.seals), SERVICE]
        gateways = [*(seal.via for seal in record.seals), None]
        offset = record.first_seq - len(events)
        self._bodies += [entry.body for entry in record.entries]
        for place, entry in enumerate(record.entries, len(events)):
            verdict = entry.verdict
            # Only an applied event is sure to be text.
            is_text = verdict.code == "ok" and not verdict.duplicate
            body = entry.body if is_text else entry.body.decode(errors="replace")
            events.append(
                (
                    place + offset, time, number, authors[entry.seal], verdict.id, entry.type,
                    entry.handoff, verdict.outcome, verdict.duplicate, verdict.code,
                    verdict.message, verdict.seq, gateways[entry.seal], body or None,
                )
            )  # fmt: skip
            for fact in entry.facts:
                places, items = facts[type(fact)]
                places.append(place)
                items.append(fact)

    def columns(self) -> dict[str, list[Any]]:
        found = {"outages": _columns(self._outages, _OUTAGE)} if self._outages else {}
        if not self._events:
            return found
        seqs, times, *_ = events = _columns(self._events, _EVENT)
        spans: list[Any] = [_NO_SPAN] * len(self._events)
        for fact_type, (places, facts) in self._facts.items():
            table, indices = FACT_TABLES[fact_type], pa.array(places, pa.int64())
            found[table.name] = [seqs.take(indices), times.take(indices), *table.columns(facts)]
            if contents := self._excerpts(fact_type, places, spans):
                found[table.name].append(pa.array(contents, pa.string()))
        return found | {"events": events + _columns(spans, _SPAN)}

    def _excerpts(self, fact_type: type, places: list[int], spans: list[Any]) -> list[Any]:
        """Returns the facts' `content`, and fills in their events' spans."""
        contents: list[Any] = []
        if fact_type in (Opened, Said, ApprovalSet, EffectSet):
            for place in places:
                excerpt = _decode_excerpt(body := self._bodies[place])
                if brief := excerpt.brief:
                    contents.append(brief.goal[:_GOAL_LENGTH])
                    spans[place] = _span(body, b'"payload":', brief.payload)
                elif fact_type is Said:
                    spans[place] = _span(body, b'"result":', excerpt.result)
                else:
                    contents.append(bytes(excerpt.args or excerpt.result) or None)
        return contents
