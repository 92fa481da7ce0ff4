"""The aggregator's local store: cold rows, and the snapshot that it restarts from.

It only ever holds what the ledger has, and may be deleted at any time between runs.
"""

import sqlite3
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from batonlog_events.ledger import Head
from batonlog_events.state import State

# Raise this when a stored row changes its meaning; older stores are then rebuilt.
_VERSION = 1


class SqliteStore:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(path, isolation_level=None, timeout=2)
        try:
            self._db.executescript(
                """
                PRAGMA locking_mode = EXCLUSIVE;
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                PRAGMA cache_size = -65536;
                PRAGMA wal_autocheckpoint = 16384;
                CREATE TABLE IF NOT EXISTS head (only INTEGER PRIMARY KEY, version, head);
                """
            )
            row = self._db.execute("SELECT version, head FROM head").fetchone()
            if row is not None and row[0] != _VERSION:
                raise sqlite3.DatabaseError(f"it has version {row[0]}")
        except sqlite3.Error:
            self._db.close()
            raise
        self.head = Head() if row is None else msgspec.msgpack.decode(row[1], type=Head)

    @staticmethod
    def delete(path: Path) -> None:
        for suffix in ("-wal", "-shm", ""):
            path.with_name(path.name + suffix).unlink(missing_ok=True)

    def close(self) -> None:
        self._db.close()

    def reader(self, table: str) -> Callable[[str], bytes | None]:
        # Rows go to the end of their table; only the small index of keys is written at random.
        self._db.executescript(
            f"""
            CREATE TABLE IF NOT EXISTS {table} (key TEXT UNIQUE, value BLOB, resident INTEGER);
            CREATE INDEX IF NOT EXISTS {table}_resident ON {table} (resident) WHERE resident;
            """
        )
        execute, query = self._db.cursor().execute, f"SELECT value FROM {table} WHERE key = ?"

        def read(key: str) -> bytes | None:
            rows = execute(query, (key,)).fetchall()
            return rows[0][0] if rows else None

        return read

    def residents(self, table: str) -> Iterable[tuple[str, bytes]]:
        return self._db.execute(
            f"SELECT key, value FROM {table} INDEXED BY {table}_resident WHERE resident"
        )

    def save(self, state: State, head: Head) -> None:
        with self._db:
            self._db.execute("BEGIN")
            for table in state.tables:
                if changes := table.drain():
                    self._db.executemany(
                        f"INSERT OR REPLACE INTO {table.name} VALUES (?, ?, ?)", changes
                    )
            saved = _VERSION, msgspec.msgpack.encode(head)
            self._db.execute("INSERT OR REPLACE INTO head VALUES (1, ?, ?)", saved)
        self.head = head
