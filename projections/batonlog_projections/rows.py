"""Records as Arrow tables: one of events, and one for each kind of fact, with its fields."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, get_args

import msgspec
import pyarrow as pa
from msgspec import inspect
from msgspec.structs import astuple

from batonlog_events.facts import ApprovalSet, EffectSet, Fact, Opened
from batonlog_events.ledger import SERVICE, Record

_GOAL_LENGTH = 200
_PIECE_EVENTS = 1500
_TIME = pa.timestamp("ms", "UTC")
EVENTS = pa.schema(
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
OUTAGES = pa.schema({"time": _TIME, "after_seq": pa.int64()})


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
    return value and [astuple(item) for item in value]


class _Goal(msgspec.Struct, gc=False):
    goal: str


class _Offer(msgspec.Struct, gc=False):
    brief: _Goal


class _Content(msgspec.Struct, gc=False):
    args: msgspec.Raw = msgspec.Raw()
    result: msgspec.Raw = msgspec.Raw()


_decode_offer = msgspec.json.Decoder(_Offer).decode
_decode_content = msgspec.json.Decoder(_Content).decode


def _goal(body: bytes) -> str:
    return _decode_offer(body).brief.goal[:_GOAL_LENGTH]


def _content(body: bytes) -> bytes | None:
    content = _decode_content(body)
    return bytes(content.args or content.result) or None


_EXCERPTS: dict[type, Callable[[bytes], Any]] = {
    Opened: _goal,
    ApprovalSet: _content,
    EffectSet: _content,
}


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
        self._excerpt = _EXCERPTS.get(fact_type)
        content = {"content": pa.string()} if self._excerpt else {}
        self.schema = pa.schema({"entry": pa.int64(), "time": _TIME} | fields | content)
        self._nested = [i for i, kind in enumerate(self.schema.types) if "struct" in str(kind)]

    def table(
        self, seqs: list[int], times: list[int], facts: list[Any], events: list[tuple[Any, ...]]
    ) -> pa.Table:
        columns: list[Any] = [seqs, times, *zip(*map(astuple, facts), strict=True)]
        if excerpt := self._excerpt:
            first = events[0][0]
            columns.append([excerpt(events[seq - first][-1]) for seq in seqs])
        for index in self._nested:
            columns[index] = [value and _as_tuples(value) for value in columns[index]]
        return _table(self.schema, columns)


FACT_TABLES = {fact_type: _FactTable(fact_type) for fact_type in get_args(Fact)}
SCHEMAS: dict[str, pa.Schema] = {"events": EVENTS, "outages": OUTAGES} | {
    table.name: table.schema for table in FACT_TABLES.values()
}


def _table(schema: pa.Schema, columns: Sequence[Sequence[Any]]) -> pa.Table:
    arrays = [pa.array(column, field.type) for column, field in zip(columns, schema, strict=True)]
    return pa.Table.from_arrays(arrays, schema=schema)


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
        for name, table in self._fresh.tables().items():
            self._pieces[name].append(table)
        self._fresh = _FreshRows()


class _FreshRows:
    def __init__(self) -> None:
        self._events: list[tuple[Any, ...]] = []
        self._outages: list[tuple[int, int]] = []
        self._facts: dict[type, tuple[list[int], list[int], list[Any]]] = {
            fact_type: ([], [], []) for fact_type in FACT_TABLES
        }

    def __len__(self) -> int:
        return len(self._events)

    def add(self, record: Record) -> None:
        time, number, facts = record.time, record.number, self._facts
        add_event: Callable[[tuple[Any, ...]], None] = self._events.append
        if record.resumed:
            self._outages.append((time, record.first_seq - 1))
        # An unsealed entry's index is -1.
        authors = [*(seal.author for seal in record.seals), SERVICE]
        gateways = [*(seal.via for seal in record.seals), None]
        for seq, entry in enumerate(record.entries, record.first_seq):
            verdict = entry.verdict
            # Only an applied event is sure to be text.
            is_text = verdict.code == "ok" and not verdict.duplicate
            body = entry.body if is_text else entry.body.decode(errors="replace")
            add_event(
                (
                    seq, time, number, authors[entry.seal], verdict.id, entry.type, entry.handoff,
                    verdict.outcome, verdict.duplicate, verdict.code, verdict.message,
                    verdict.seq, gateways[entry.seal], body or None,
                )
            )  # fmt: skip
            for fact in entry.facts:
                seqs, times, items = facts[type(fact)]
                seqs.append(seq)
                times.append(time)
                items.append(fact)

    def tables(self) -> dict[str, pa.Table]:
        tables = {
            name: _table(SCHEMAS[name], list(zip(*rows, strict=True)))
            for name, rows in (("events", self._events), ("outages", self._outages))
            if rows
        }
        for fact_type, (seqs, times, facts) in self._facts.items():
            if facts:
                table = FACT_TABLES[fact_type]
                tables[table.name] = table.table(seqs, times, facts, self._events)
        return tables
