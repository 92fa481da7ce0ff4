"""The DuckDB file. Rows and the head that they reach are committed together."""

from contextlib import suppress
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from shutil import rmtree
from typing import Any

import duckdb
import msgspec
import pyarrow as pa

from batonlog_events.ledger import Head
from batonlog_events.limits import MIB
from batonlog_projections.answers import Column, Table
from batonlog_projections.catalog import table_guides
from batonlog_projections.rows import SCHEMAS

# These make the tables and views that auditors use, in this order.
_DEFINITIONS = ("handoffs", "rights", "evidence", "effects")
# A checkpoint ends each table's row group. So this bounds both what a killed projector must
# project again, and the memory that a query needs for one group of large events.
_CHECKPOINT_BYTES = 64 * MIB
_CHECKPOINTS_IN_MEMORY = 16
# A quiet ledger has a record for each event, and there reading takes longer than writing.
_CHECKPOINT_RECORDS = 16_000
MEMORY_BYTES = 1024 * MIB
# DuckDB takes a commit of this many rows or more as it is. A smaller one it copies once more.
ROW_GROUP_ROWS = 16_384
# A large sort may spill this many times the memory to disk.
_SPILL_FACTOR = 8
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # DuckDB's own checkpoints would compress the same last rows again and again.
    "checkpoint_threshold": "1TB",
    # It would merge row groups by their counts alone, and run out of memory on large events.
    "max_vacuum_tasks": 0,
}
# Only this table has rows deleted, and `estimated_size` counts them too.
_OPEN_IS_SPARSE = f"""
SELECT estimated_size > 2 * (SELECT count(*) FROM log.open_handoffs) + {ROW_GROUP_ROWS}
FROM duckdb_tables() WHERE table_name = 'open_handoffs'
"""


def sql_file(name: str) -> str:
    return files("batonlog_projections").joinpath("sql", f"{name}.sql").read_text()


def _stored_name(table: str) -> str:
    return table if table == "outages" else f"log.{table}"


def described_tables(db: duckdb.DuckDBPyConnection) -> list[Table]:
    tables = []
    for name, guide in table_guides().items():
        found = db.execute(f"FROM {name} LIMIT 0").description
        columns = [Column(column, str(kind), guide.columns[column]) for column, kind, *_ in found]
        tables.append(Table(name, guide.about, columns))
    return tables


def _latest_of_each(moves: pa.Table) -> pa.Table:
    places = dict(zip(moves["handoff"].to_pylist(), range(len(moves)), strict=True))
    return moves.take(list(places.values()))


class Outdated(Exception):
    """The file has other tables than this version makes. Delete it, and project again."""


class Projections:
    def __init__(self, path: Path, memory_bytes: int = MEMORY_BYTES) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._advance = sql_file("advance_handoffs")
        definitions = "".join(map(sql_file, _DEFINITIONS))
        layout = sha256(f"{SCHEMAS}{definitions}{self._advance}".encode()).hexdigest()
        limits: dict[str, Any] = {
            "memory_limit": f"{memory_bytes}B",
            "temp_directory": f"{path}.spill",
            "max_temp_directory_size": f"{_SPILL_FACTOR * memory_bytes}B",
        }
        self.db = duckdb.connect(":memory:", config=_SETTINGS | limits)
        try:
            quoted = str(path).replace("'", "''")
            # The ledger is the write-ahead log: a crash goes back to the last checkpoint.
            options = f"RECOVERY_MODE no_wal_writes, ROW_GROUP_SIZE {ROW_GROUP_ROWS}"
            self.db.execute(f"ATTACH '{quoted}' AS batonlog ({options})")
            # A killed projector leaves it behind. Nobody else uses it: the file is now locked.
            rmtree(limits["temp_directory"], ignore_errors=True)
            self.db.execute("USE batonlog")
            self.db.execute(
                "SET GLOBAL TimeZone = 'UTC'; SET enable_external_access = false;"
                "SET lock_configuration = true"
            )
            if not self.db.execute("FROM duckdb_tables()").fetchall():
                self._create(definitions, layout)
            [(stored_layout, head)] = self.db.execute("FROM log.head").fetchall()
            if stored_layout != layout:
                raise Outdated(f"{path} was made by another version")
        except BaseException:
            self.db.close()
            raise
        self.head = msgspec.msgpack.decode(head, type=Head)
        self._unwritten_bytes, self._written = 0, self.head
        self._checkpoint_bytes = min(_CHECKPOINT_BYTES, memory_bytes // _CHECKPOINTS_IN_MEMORY)

    @staticmethod
    def delete(path: Path) -> None:
        for suffix in (".wal", ""):
            path.with_name(path.name + suffix).unlink(missing_ok=True)

    def cursor(self) -> duckdb.DuckDBPyConnection:
        return self.db.cursor().execute("USE batonlog")

    def reader(self) -> duckdb.DuckDBPyConnection:
        """It sees one moment throughout, and can change nothing."""
        return self.db.cursor().execute("USE batonlog; BEGIN TRANSACTION READ ONLY")

    def close(self) -> None:
        with suppress(duckdb.Error):
            self.checkpoint()
        self.db.close()

    def commit(self, tables: dict[str, pa.Table], head: Head) -> None:
        with self.cursor() as db:
            db.begin()
            for name, table in tables.items():
                # DuckDB would spread chunks over its threads, and then copy them together again.
                db.register(f"new_{name}", table.combine_chunks())
                db.execute(f"INSERT INTO {_stored_name(name)} FROM new_{name}")
            if moves := tables.get("fact_moved"):
                db.register("latest_moves", _latest_of_each(moves))
                if "fact_opened" not in tables:
                    db.register("new_fact_opened", SCHEMAS["fact_opened"].empty_table())
                db.execute(self._advance)
            db.execute("UPDATE log.head SET head = ?", [msgspec.msgpack.encode(head)])
            db.commit()
        self.head = head
        self._unwritten_bytes += sum(table.nbytes for table in tables.values())

    def checkpoint_if_due(self) -> None:
        records = self.head.number - self._written.number
        if self._unwritten_bytes > self._checkpoint_bytes or records > _CHECKPOINT_RECORDS:
            self.checkpoint()

    def checkpoint(self) -> None:
        # If a query is in the way, the next commit tries again.
        with self.cursor() as db, suppress(duckdb.TransactionException):
            [(is_sparse,)] = db.execute(_OPEN_IS_SPARSE).fetchall()
            if is_sparse:
                db.execute("CREATE OR REPLACE TABLE log.open_handoffs AS FROM log.open_handoffs")
            db.execute("CHECKPOINT")
            self._unwritten_bytes, self._written = 0, self.head

    def _create(self, definitions: str, layout: str) -> None:
        with self.cursor() as db:
            db.begin()
            db.execute("CREATE SCHEMA log; CREATE TABLE log.head (layout VARCHAR, head BLOB)")
            db.execute(
                "INSERT INTO log.head VALUES (?, ?)", [layout, msgspec.msgpack.encode(Head())]
            )
            for name, schema in SCHEMAS.items():
                db.register("shape", schema.empty_table())
                columns = ", ".join(
                    # Left to choose, DuckDB spends twice the time on it, for twice the size.
                    f'"{column}" {kind}' + " USING COMPRESSION zstd" * (column == "body")
                    for column, kind, *_ in db.execute("DESCRIBE shape").fetchall()
                )
                db.execute(f"CREATE TABLE {_stored_name(name)} ({columns})")
            db.execute(definitions)
            db.commit()
