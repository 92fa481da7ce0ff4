"""A copy of the documented tables as a DuckDB file that needs nothing of batonlog."""

from pathlib import Path
from typing import Self

import duckdb
import pyarrow as pa

from batonlog_projections.answers import Table


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _name(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


class Snapshot:
    def __init__(self, path: Path, tables: list[Table]) -> None:
        self._db = db = duckdb.connect(config={"memory_limit": "1GB"})
        # Notebooks and BI drivers often bring an older DuckDB than ours.
        options = "TYPE duckdb, STORAGE_VERSION 'v1.0.0', RECOVERY_MODE no_wal_writes"
        db.execute(f"ATTACH {_literal(str(path))} AS snapshot ({options}); USE snapshot")
        for table in tables:
            name = _name(table.name)
            columns = ", ".join(f"{_name(c.name)} {db.sqltype(c.type)}" for c in table.columns)
            comments = (
                f"COMMENT ON COLUMN {name}.{_name(c.name)} IS {_literal(c.about)};"
                for c in table.columns
            )
            db.execute(
                f"CREATE TABLE {name} ({columns});"
                f"COMMENT ON TABLE {name} IS {_literal(table.about)}; {''.join(comments)}"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._db:
            if error is None:
                self._db.execute("CHECKPOINT")

    def add(self, table: str, arrow: bytes) -> None:
        self._db.register("page", pa.ipc.open_stream(arrow).read_all())
        self._db.execute(f"INSERT INTO {_name(table)} FROM page")
