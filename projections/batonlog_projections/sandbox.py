"""Runs an auditor's SQL so that it can only read the projections.

The caller supplies a cursor in a read-only transaction, and watches time and memory.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import pyarrow as pa
from duckdb import DuckDBPyConnection
from duckdb.sqltypes import DuckDBPyType
from msgspec import Raw

from batonlog_events.limits import MIB
from batonlog_events.verdict import Refusal, shown
from batonlog_projections.answers import Page
from batonlog_projections.catalog import table_guides

ANSWER_BYTES_MAX = 32 * MIB
_PAGE_BYTES = 2 * MIB
_FETCH_ROWS = 128
_ARROW_ROWS = 2048

Parameters = Mapping[str, Any] | Sequence[Any] | None

# Others can read the database file, which releases its lock, or force a checkpoint.
_HARMLESS_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "json_each", "json_tree"}
# `json_serialize_plan` binds a query of its own, and with it any table function.
_BARRED_FUNCTIONS = {"json_serialize_plan", "current_setting", "getenv", "write_log"}
_ENGINE_VIEWS = ("duckdb_", "pg_", "pragma_", "sqlite_")
_SCHEMAS = {"batonlog", "main", "log", "information_schema"}
# In Arrow these become DuckDB's inner bytes, a negative number, or a time without its zone.
_ALTERED_BY_ARROW = {"bignum", "bit", "uhugeint", "time with time zone"}
_NESTED = {"list", "array", "map", "struct", "tuple", "union"}
_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    waiting = [tree]
    while waiting:
        if isinstance(node := waiting.pop(), dict):
            yield node
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node


def _objection(node: dict[str, Any]) -> str | None:
    if node.get("type") == "TABLE_FUNCTION":
        name = node["function"].get("function_name", "").lower()
        if name not in _HARMLESS_TABLE_FUNCTIONS:
            return f"the table function {shown(name)} is not allowed"
    elif node.get("type") == "BASE_TABLE":
        *schemas, name = path = [part.lower() for part in node["qualified_name"]["path"]]
        # DuckDB takes an unknown table's name for that of a file.
        if set(name) & set("./\\") or name.startswith(_ENGINE_VIEWS) or set(schemas) - _SCHEMAS:
            return f"{shown('.'.join(path))} is not a table of the projections"
    elif (name := str(node.get("function_name")).lower()) in _BARRED_FUNCTIONS:
        return f"the function {name} is not allowed"
    return None


def _checked(db: DuckDBPyConnection, sql: str) -> str:
    [(serialized,)] = db.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    tree = msgspec.json.decode(serialized)
    if tree["error"] and "Only SELECT" not in tree["error_message"]:
        raise Refusal("query_failed", tree["error_message"])
    if len(tree.get("statements", ())) != 1:
        raise Refusal("query_failed", "give exactly one SELECT; the projections are read-only")
    for objection in filter(None, map(_objection, _nodes(tree))):
        raise Refusal("query_failed", objection)
    return sql


def _distinct(columns: Iterable[str]) -> list[str]:
    """In a JSON object, two columns of one name would become one."""
    names: dict[str, None] = {}
    for first_choice in columns:
        name, number = first_choice, 0
        while name in names:
            name = f"{first_choice}_{(number := number + 1)}"
        names[name] = None
    return list(names)


def _execute(db: DuckDBPyConnection, sql: str, params: Parameters) -> list[str]:
    return _distinct(column[0] for column in db.execute(_checked(db, sql), params).description)


def _embedded(text: str | None) -> Raw | str | None:
    """On one line, as JSON Lines needs it, and with every digit."""
    try:
        return text and Raw(msgspec.json.format(text, indent=-1))
    except ValueError:  # DuckDB's JSON may hold NaN.
        return text


def _json_rows(db: DuckDBPyConnection, size_wanted: int) -> tuple[Raw, bool]:
    """The next rows, and whether they are the last."""
    holds_json = [str(column[1]) == "JSON" for column in db.description]
    parts, size = [], 0
    while size <= size_wanted:
        if not (rows := db.fetchmany(_FETCH_ROWS)):
            break
        if any(holds_json):
            rows = [
                tuple(_embedded(v) if j else v for v, j in zip(row, holds_json, strict=True))
                for row in rows
            ]
        parts.append(_encode(rows)[1:-1])
        size += len(parts[-1])
    return Raw(b"[%s]" % b",".join(parts)), size <= size_wanted


def whole_answer(db: DuckDBPyConnection, sql: str, params: Parameters = None) -> dict[str, Any]:
    """In the shape of `protocol.Rows`."""
    columns = _execute(db, sql, params)
    rows, is_all = _json_rows(db, ANSWER_BYTES_MAX)
    if not is_all:
        raise Refusal(
            "query_failed",
            f"the result is larger than {ANSWER_BYTES_MAX // MIB} MiB; add a LIMIT, "
            "or use `batonlog sql`, which streams",
        )
    return {"columns": columns, "rows": rows}


def json_pages(db: DuckDBPyConnection, sql: str, params: Parameters) -> Iterator[Page]:
    columns, last = _execute(db, sql, params), False
    while not last:
        rows, last = _json_rows(db, _PAGE_BYTES)
        yield Page(last, columns, rows)


def _arrow_page(last: bool, schema: pa.Schema, batches: list[pa.RecordBatch]) -> Page:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(sink, schema, options=options) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return Page(last, arrow=sink.getvalue().to_pybytes())


def _is_altered_by_arrow(kind: DuckDBPyType) -> bool:
    if kind.id not in _NESTED:
        return kind.id in _ALTERED_BY_ARROW
    return any(isinstance(c, DuckDBPyType) and _is_altered_by_arrow(c) for _, c in kind.children)


def arrow_pages(db: DuckDBPyConnection, sql: str, params: Parameters) -> Iterator[Page]:
    # A cursor's own Arrow reader would compute the whole result first.
    relation = db.sql(_checked(db, sql), params=params)
    for name, kind in zip(relation.columns, relation.types, strict=True):
        if _is_altered_by_arrow(kind):
            raise Refusal(
                "query_failed", f"Parquet can't hold {shown(name)} as {kind}; cast it to VARCHAR"
            )
    reader = relation.to_arrow_reader(_ARROW_ROWS)
    columns = _distinct(reader.schema.names)
    schema = pa.schema(map(pa.Field.with_name, reader.schema, columns))
    batches, size = [], 0
    for batch in reader:
        # Events of a MiB each would make one batch far larger than a page.
        step = max(1, batch.num_rows * _PAGE_BYTES // (batch.nbytes or 1))
        for start in range(0, batch.num_rows, step):
            batches.append(batch.slice(start, step).rename_columns(columns))
            if (size := size + batches[-1].nbytes) >= _PAGE_BYTES:
                yield _arrow_page(False, schema, batches)
                batches, size = [], 0
    yield _arrow_page(True, schema, batches)


def snapshot_pages(db: DuckDBPyConnection) -> Iterator[Page]:
    """Every documented table, all as of one moment."""
    for table in table_guides():
        for page in arrow_pages(db, f"FROM {table}", None):
            yield Page(False, arrow=page.arrow, table=table)
    yield Page(True)
