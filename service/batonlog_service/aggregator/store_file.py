"""The local store's SQLite file: indexes from keys to numbers, and tables of checksummed values.

A thread writes it, in statements so large that it hardly needs the interpreter's lock.
"""

import fcntl
import os
import sqlite3
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zlib import crc32

# Raise this when a stored row changes its meaning; older stores are then rebuilt.
_VERSION = 4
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


def _checksummed(key: object, data: bytes) -> bytes:
    return data + crc32(data, crc32(str(key).encode())).to_bytes(4)


def _verified(key: object, stored: object) -> bytes:
    """SQLite does not notice a flipped bit in a key or a value."""
    if not isinstance(stored, bytes) or _checksummed(key, stored[:-4]) != stored:
        raise sqlite3.DatabaseError("a row is missing, or does not match its checksum")
    return stored[:-4]


class StoreFile:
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
            [(version,)] = self._writer.execute("PRAGMA user_version")
            if version != _VERSION and self._writer.execute("PRAGMA table_info(head)").fetchall():
                raise sqlite3.DatabaseError("it was made by another version")
            self._writer.execute(f"PRAGMA user_version = {_VERSION}")
            self._stack = stack.pop_all()
        self._find = self._reader.cursor().execute
        # From one key up to the next, or to the end, an index is known to have none.
        self._gaps: dict[str, tuple[str, str | None]] = {}
        self._writing: Future[None] | None = None
        self._is_writing = False

    def close(self) -> None:
        self._stack.close()

    def add_index(self, name: str) -> None:
        self._add(f"{name} (key TEXT PRIMARY KEY, number INTEGER) WITHOUT ROWID")

    def add_table(self, name: str, key_type: str = "INTEGER") -> None:
        self._add(f"{name} (key {key_type} PRIMARY KEY, value BLOB)")

    def _add(self, definition: str) -> None:
        self._reader.commit()
        self._writer.execute(f"CREATE TABLE IF NOT EXISTS {definition}")

    def number(self, index: str, group: str, key: str) -> int | None:
        """Most keys are new, and follow their group's last one: they fall in the same gap."""
        gaps = self._gaps
        if (gap := gaps.get(group)) and gap[0] <= key and (gap[1] is None or key < gap[1]):
            return None
        # One transaction saves each lookup its locking. During a write it would hide new rows.
        if not (self._reader.in_transaction or self._is_writing):
            self._find("BEGIN")
        found = self._find(f"SELECT key, number FROM {index} WHERE key >= ? LIMIT 1", (key,))
        following, number = found.fetchone() or (None, 0)
        if not (isinstance(following, str | None) and isinstance(number, int)):
            raise sqlite3.DatabaseError(f"its index of {index} is damaged")
        gaps[group] = key, following
        return number if following == key else None

    def first_key_from(self, table: str, key: int) -> int:
        [(found,)] = self._find(f"SELECT ifnull(min(key), 0) FROM {table} WHERE key >= ?", (key,))
        return int(found)

    def last_key(self, table: str) -> int:
        [(found,)] = self._find(f"SELECT ifnull(max(key), 0) FROM {table}")
        return int(found)

    def value(self, table: str, key: int) -> bytes:
        row = self._find(f"SELECT value FROM {table} WHERE key = ?", (key,)).fetchone()
        return _verified(key, row and row[0])

    def items(self, table: str) -> Iterator[tuple[Any, bytes]]:
        for key, value in self._reader.execute(f"SELECT key, value FROM {table}"):
            yield key, _verified(key, value)

    def wait_for_write(self) -> None:
        """Raises what it raised."""
        if self._writing is not None:
            self._writing.result()

    def write(self, change: Callable[[], None], on_written: Callable[[], None]) -> None:
        """Both run in the thread. `change` is one transaction, made of the calls below."""

        def run() -> None:
            with self._writer as db:
                db.execute("BEGIN")
                change()
            # First: a reader that finds a row nowhere else must not trust an old gap.
            self._gaps = {}
            on_written()
            self._is_writing = False

        self._is_writing = True
        self._reader.commit()
        self._writing = self._thread.submit(run)

    def put_values(self, table: str, rows: dict[Any, bytes]) -> None:
        self.put_numbers(table, {key: _checksummed(key, value) for key, value in rows.items()})

    def put_numbers(self, index: str, rows: dict[Any, Any]) -> None:
        values = chain.from_iterable(rows.items())
        self._in_bulk(f"INSERT OR REPLACE INTO {index} VALUES {{}}", "(?,?)", values, len(rows))

    def remove(self, table: str, keys: Collection[str]) -> None:
        self._in_bulk(f"DELETE FROM {table} WHERE key IN ({{}})", "?", iter(keys), len(keys))

    def _in_bulk(self, statement: str, shape: str, values: Iterator[Any], rows: int) -> None:
        # A few fixed sizes, so that each statement is prepared only once.
        for count in _ROWS_PER_STATEMENT:
            while rows >= count:
                parameters = list(islice(values, count * shape.count("?")))
                self._writer.execute(statement.format(",".join([shape] * count)), parameters)
                rows -= count
