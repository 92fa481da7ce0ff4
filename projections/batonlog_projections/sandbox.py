"""Runs an auditor's SQL so that it can only read the projections."""

import threading
from collections.abc import Iterator
from typing import Any

import duckdb
import msgspec

from batonlog_events.protocol import Rows
from batonlog_events.verdict import Refusal
from batonlog_projections.database import Projections

QUERY_SECONDS_MAX = 25.0
ROWS_MAX = 1_000_000
# Others can read the database file, which releases its lock, or force a checkpoint.
_HARMLESS_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "json_each", "json_tree"}


def _table_functions(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if node.get("type") == "TABLE_FUNCTION":
            yield node["function"].get("function_name", "")
        node = list(node.values())
    if isinstance(node, list):
        for item in node:
            yield from _table_functions(item)


def _require_one_select(db: duckdb.DuckDBPyConnection, sql: str) -> None:
    statements = db.extract_statements(sql)
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
        raise Refusal("query_failed", "give exactly one SELECT; the projections are read-only")
    [(serialized,)] = db.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    tree = msgspec.json.decode(serialized)
    if tree["error"]:
        raise Refusal("query_failed", tree["error_message"])
    for name in _table_functions(tree):
        if name.lower() not in _HARMLESS_TABLE_FUNCTIONS:
            raise Refusal("query_failed", f"the table function {name} is not allowed")


def run_query(database: Projections, sql: str) -> Rows:
    with database.cursor() as db:
        timer = threading.Timer(QUERY_SECONDS_MAX, db.interrupt)
        timer.start()
        try:
            _require_one_select(db, sql)
            db.execute("BEGIN TRANSACTION READ ONLY")
            rows = db.execute(sql).fetchmany(ROWS_MAX + 1)
            columns = [column[0] for column in db.description]
        except duckdb.InterruptException:
            raise Refusal("query_failed", f"stopped after {QUERY_SECONDS_MAX:g} s") from None
        except (duckdb.Error, RecursionError) as error:
            raise Refusal("query_failed", str(error)) from None
        finally:
            timer.cancel()
    if len(rows) > ROWS_MAX:
        raise Refusal("query_failed", f"the result has more than {ROWS_MAX:,} rows")
    return Rows(columns, rows)
