"""The aggregator's local store: cold rows, and the snapshot that it restarts from.

It only ever holds what the ledger has, and may be deleted at any time between runs. A thread
writes each snapshot, in statements so large that it hardly needs the interpreter's lock.
"""

import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import lru_cache
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec

from batonlog_events.ledger import Head, Seen, StoredEvents
from batonlog_events.state import State
from batonlog_events.table import Changes

# Raise this when a stored row changes its meaning; older stores are then rebuilt.
_VERSION = 2
_RECORDS_CACHED = 32
_ROWS_PER_STATEMENT = (2048, 128, 8, 1)


def _connect(path: Path, cache_mib: int) -> sqlite3.Connection:
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    try:
        db.executescript(
            f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA cache_size = -{cache_mib * 1024};
            PRAGMA wal_autocheckpoint = 8192;
            PRAGMA temp_store = MEMORY;
            """
        )
    except UnicodeDecodeError:
        # SQLite's message quotes the damaged text, which Python then can't decode.
        db.close()
        raise sqlite3.DatabaseError("its schema is damaged") from None
    return db


def _checksummed(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(4)


def _verified(rows: list[Any]) -> bytes:
    """SQLite does not notice a flipped bit in a value."""
    stored = rows[0][0] if rows else None
    if not isinstance(stored, bytes) or _checksummed(stored[:-4]) != stored:
        raise sqlite3.DatabaseError("a row is missing, or does not match its checksum")
    return stored[:-4]


class SqliteStore:
    """Raises `BlockingIOError` if another aggregator has it open."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            lock = stack.enter_context(open(path.with_suffix(".lock"), "ab"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # SQLite reports a damaged write version just as it does a read-only disk.
            with open(path, "a+b") as file:
                if os.pread(file.fileno(), 1, 18) > b"\x02":
                    raise sqlite3.DatabaseError("its header is damaged")
            self._writer = stack.enter_context(closing(_connect(path, cache_mib=48)))
            self._reader = stack.enter_context(closing(_connect(path, cache_mib=16)))
            self._thread = stack.enter_context(ThreadPoolExecutor(1))
            self._writer.executescript(
                """
                CREATE TABLE IF NOT EXISTS head (only INTEGER PRIMARY KEY, version, head);
                CREATE TABLE IF NOT EXISTS records (last_seq INTEGER PRIMARY KEY, data BLOB);
                CREATE TABLE IF NOT EXISTS seen (key TEXT PRIMARY KEY, seq INTEGER) WITHOUT ROWID;
                """
            )
            row = self._writer.execute("SELECT version, head FROM head").fetchone()
            if row is not None and row[0] != _VERSION:
                raise sqlite3.DatabaseError(f"it has version {row[0]}")
            self.head = msgspec.msgpack.decode(_verified([row[1:]]), type=Head) if row else Head()
            self._stack = stack.pop_all()
        # By table: the cold rows of the snapshot that is being written.
        self._in_flight: dict[str, dict[str, bytes]] = {}
        self._seen_in_flight: dict[str, Seen] = {}
        # From one key up to the next, or to the end, a table is known to have none.
        self._gaps: dict[str, tuple[str, str | None]] = {}
        self._writing: Future[None] | None = None
        self._find = self._reader.cursor().execute
        self._events_of = lru_cache(_RECORDS_CACHED)(self._read_record)

    @staticmethod
    def delete(path: Path) -> None:
        for suffix in ("-wal", "-shm", ""):
            path.with_name(path.name + suffix).unlink(missing_ok=True)

    def close(self) -> None:
        self._stack.close()

    def reader(self, table: str) -> Callable[[str], bytes | None]:
        # Rows go to the end of their table; only the small index of keys is written at random.
        self._writer.executescript(
            f"""
            CREATE TABLE IF NOT EXISTS {table} (key TEXT UNIQUE, resident INTEGER, value BLOB);
            CREATE INDEX IF NOT EXISTS {table}_resident ON {table} (resident) WHERE resident;
            """
        )
        query = f"SELECT value FROM {table} WHERE key = ?"
        in_flight = self._in_flight
        in_flight[table] = {}

        def read(key: str) -> bytes | None:
            if (value := in_flight[table].get(key)) is not None:
                return value
            return self._find(query, (key,)).fetchall()[0][0] if self._has(table, key) else None

        return read

    def residents(self, table: str) -> Iterable[tuple[str, bytes]]:
        return self._reader.execute(
            f"SELECT key, value FROM {table} INDEXED BY {table}_resident WHERE resident"
        )

    def seen(self, key: str) -> Seen | None:
        if (seen := self._seen_in_flight.get(key)) is not None:
            return seen
        if not self._has("seen", key, key[: key.find(" ") + 1]):
            return None
        [(seq,)] = self._find("SELECT seq FROM seen WHERE key = ?", (key,)).fetchall()
        query = "SELECT min(last_seq) FROM records WHERE last_seq >= ?"
        [(last_seq,)] = self._find(query, (seq,)).fetchall()
        try:
            seen = self._events_of(last_seq)[seq]
        except (IndexError, TypeError):
            seen = None
        # A key without an ID is that of an event's content.
        if seen is None or key.partition(" ")[2] not in ("", seen.verdict.id):
            raise sqlite3.DatabaseError("its index of events is damaged")
        return seen

    def _has(self, table: str, key: str, author: str = "") -> bool:
        """Most keys are new, and follow their author's last one: they fall in the same gap."""
        gaps = self._gaps
        if (gap := gaps.get(table + author)) and gap[0] <= key and (gap[1] is None or key < gap[1]):
            return False
        query = f"SELECT min(key) FROM {table} WHERE key >= ?"
        [(following,)] = self._find(query, (key,)).fetchall()
        gaps[table + author] = key, following
        return bool(following == key)

    def _read_record(self, last_seq: int) -> StoredEvents:
        rows = self._find("SELECT data FROM records WHERE last_seq = ?", (last_seq,)).fetchall()
        return StoredEvents(_verified(rows))

    def save(self, state: State, head: Head, records: dict[int, bytes]) -> None:
        """`records` are those since the last snapshot, by the `seq` of their last entry."""
        if self._writing is not None:
            self._writing.result()
        changes = {table.name: table.drain() for table in state.tables}
        self._in_flight.update({name: rows.cold for name, rows in changes.items()})
        seen = self._seen_in_flight = state.seen.drain()
        places = dict(zip(seen, map(attrgetter("seq"), seen.values()), strict=True))
        self._writing = self._thread.submit(self._write, changes, places, records, head)
        self.head = head

    def _write(
        self,
        changes: dict[str, Changes],
        places: dict[str, int],
        records: dict[int, bytes],
        head: Head,
    ) -> None:
        with self._writer as db:
            db.execute("BEGIN")
            for table, (cold, resident) in changes.items():
                self._insert(table, "(?,0,?)", cold)
                self._insert(table, "(?,1,?)", resident)
            self._insert("seen", "(?,?)", places)
            copies = {seq: _checksummed(data) for seq, data in records.items()}
            self._insert("records", "(?,?)", copies)
            saved = _VERSION, _checksummed(msgspec.msgpack.encode(head))
            db.execute("INSERT OR REPLACE INTO head VALUES (1, ?, ?)", saved)
        # In this order: a reader that no longer finds a row in flight must not trust an old gap.
        self._gaps = {}
        self._in_flight.update({name: {} for name in changes})
        self._seen_in_flight = {}

    def _insert(self, table: str, shape: str, rows: dict[Any, Any]) -> None:
        values, left = chain.from_iterable(rows.items()), len(rows)
        # A few fixed sizes, so that each statement is prepared only once.
        for count in _ROWS_PER_STATEMENT:
            while left >= count:
                tuples = ",".join([shape] * count)
                self._writer.execute(
                    f"INSERT OR REPLACE INTO {table} VALUES {tuples}",
                    list(islice(values, 2 * count)),
                )
                left -= count
