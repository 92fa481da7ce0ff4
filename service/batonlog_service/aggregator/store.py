"""The aggregator's local store: cold rows, and the snapshot that it restarts from.

It only ever holds what the ledger has, and may be deleted at any time between runs. Cold rows
are kept in packs, and events in their records; an index leads from each key to its place. A thread
writes each snapshot, in statements so large that it hardly needs the interpreter's lock.
"""

import fcntl
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import lru_cache
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec
import zstandard

from batonlog_events.ledger import Head, Seen, StoredEvents
from batonlog_events.state import State
from batonlog_events.table import Changes

# Raise this when a stored row changes its meaning; older stores are then rebuilt.
_VERSION = 3
_PACK_BYTES = 32 * 1024
_OPENED_CACHED = 32
_ROWS_PER_STATEMENT = (2048, 128, 8, 1)
_INDEX = "(key TEXT PRIMARY KEY, place INTEGER) WITHOUT ROWID"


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


def _verified(stored: object) -> bytes:
    """SQLite does not notice a flipped bit in a value."""
    if not isinstance(stored, bytes) or _checksummed(stored[:-4]) != stored:
        raise sqlite3.DatabaseError("a row is missing, or does not match its checksum")
    return stored[:-4]


def _packs(rows: dict[str, bytes]) -> Iterator[dict[str, bytes]]:
    pack, size = {}, 0
    for key, row in rows.items():
        pack[key] = row
        if (size := size + len(row)) >= _PACK_BYTES:
            yield pack
            pack, size = {}, 0
    if pack:
        yield pack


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
                f"""
                CREATE TABLE IF NOT EXISTS head (only INTEGER PRIMARY KEY, version, head);
                CREATE TABLE IF NOT EXISTS records (last_seq INTEGER PRIMARY KEY, data BLOB);
                CREATE TABLE IF NOT EXISTS packs (number INTEGER PRIMARY KEY, data BLOB);
                CREATE TABLE IF NOT EXISTS seen {_INDEX};
                """
            )
            row = self._writer.execute("SELECT version, head FROM head").fetchone()
            if row is not None and row[0] != _VERSION:
                raise sqlite3.DatabaseError(f"it has version {row[0]}")
            self.head = msgspec.msgpack.decode(_verified(row[1]), type=Head) if row else Head()
            self._stack = stack.pop_all()
        # By table: the cold rows of the snapshot that is being written.
        self._in_flight: dict[str, dict[str, bytes]] = {}
        self._seen_in_flight: dict[str, Seen] = {}
        self._resident_keys: defaultdict[str, set[str]] = defaultdict(set)
        # From one key up to the next, or to the end, an index is known to have none.
        self._gaps: dict[str, tuple[str, str | None]] = {}
        self._writing: Future[None] | None = None
        self._is_writing = False
        self._find = self._reader.cursor().execute
        self._compress = zstandard.ZstdCompressor(level=1).compress
        self._events_of = lru_cache(_OPENED_CACHED)(self._read_record)
        self._rows_of = lru_cache(_OPENED_CACHED)(self._read_pack)

    @staticmethod
    def delete(path: Path) -> None:
        for suffix in ("-wal", "-shm", ""):
            path.with_name(path.name + suffix).unlink(missing_ok=True)

    def close(self) -> None:
        self._stack.close()

    def reader(self, table: str) -> Callable[[str], bytes | None]:
        self._writer.executescript(
            f"""
            CREATE TABLE IF NOT EXISTS {table} {_INDEX};
            CREATE TABLE IF NOT EXISTS resident_{table} (key TEXT PRIMARY KEY, data BLOB);
            """
        )
        self._reader.commit()
        in_flight = self._in_flight
        in_flight[table] = {}

        def read(key: str) -> bytes | None:
            if (row := in_flight[table].get(key)) is not None:
                return row
            if (number := self._place(table, table, key)) is None:
                return None
            if (row := self._rows_of(number).get(key)) is None:
                raise sqlite3.DatabaseError(f"its index of {table} is damaged")
            return row

        return read

    def residents(self, table: str) -> Iterable[tuple[str, bytes]]:
        for key, data in self._reader.execute(f"SELECT key, data FROM resident_{table}"):
            self._resident_keys[table].add(key)
            yield key, _verified(data)

    def seen(self, key: str) -> Seen | None:
        if (seen := self._seen_in_flight.get(key)) is not None:
            return seen
        if (seq := self._place("seen", key[: key.find(" ") + 1], key)) is None:
            return None
        query = "SELECT min(last_seq) FROM records WHERE last_seq >= ?"
        try:
            seen = self._events_of(self._value(query, seq))[seq]
        except (IndexError, TypeError):
            seen = None
        # A key without an ID is that of an event's content.
        if seen is None or key.partition(" ")[2] not in ("", seen.verdict.id):
            raise sqlite3.DatabaseError("its index of events is damaged")
        return seen

    def _place(self, index: str, group: str, key: str) -> int | None:
        """Most keys are new, and follow their group's last one: they fall in the same gap."""
        gaps = self._gaps
        if (gap := gaps.get(group)) and gap[0] <= key and (gap[1] is None or key < gap[1]):
            return None
        # One transaction saves each lookup its locking. During a write it would hide new rows.
        if not (self._reader.in_transaction or self._is_writing):
            self._find("BEGIN")
        found = self._find(f"SELECT key, place FROM {index} WHERE key >= ? LIMIT 1", (key,))
        following, place = found.fetchone() or (None, None)
        gaps[group] = key, following
        return place if following == key else None

    def _value(self, query: str, number: int) -> Any:
        return (self._find(query, (number,)).fetchone() or (None,))[0]

    def _read_record(self, last_seq: int) -> StoredEvents:
        query = "SELECT data FROM records WHERE last_seq = ?"
        return StoredEvents(_verified(self._value(query, last_seq)))

    def _read_pack(self, number: int) -> dict[str, bytes]:
        packed = _verified(self._value("SELECT data FROM packs WHERE number = ?", number))
        return msgspec.msgpack.decode(zstandard.decompress(packed), type=dict[str, bytes])

    def save(self, state: State, head: Head, records: dict[int, bytes]) -> None:
        """`records` are those since the last snapshot, by the `seq` of their last entry."""
        if self._writing is not None:
            self._writing.result()
        self._is_writing = True
        self._reader.commit()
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
                self._write_cold(table, cold)
                self._write_resident(table, resident, cold)
            self._insert("seen", places)
            self._insert("records", {seq: _checksummed(data) for seq, data in records.items()})
            saved = _VERSION, _checksummed(msgspec.msgpack.encode(head))
            db.execute("INSERT OR REPLACE INTO head VALUES (1, ?, ?)", saved)
        # In this order: a reader that no longer finds a row in flight must not trust an old gap.
        self._gaps = {}
        self._in_flight.update({name: {} for name in changes})
        self._seen_in_flight, self._is_writing = {}, False

    def _write_cold(self, table: str, rows: dict[str, bytes]) -> None:
        if rows:
            [(last,)] = self._writer.execute("SELECT ifnull(max(number), 0) FROM packs")
            packs, places = {}, {}
            for number, pack in enumerate(_packs(rows), last + 1):
                packs[number] = _checksummed(self._compress(msgspec.msgpack.encode(pack)))
                places.update(dict.fromkeys(pack, number))
            self._insert("packs", packs)
            self._insert(table, places)

    def _write_resident(self, table: str, rows: dict[str, bytes], cold: Iterable[str]) -> None:
        keys, table = self._resident_keys[table], f"resident_{table}"
        gone = list(keys.intersection(cold))
        keys.difference_update(gone)
        keys.update(rows)
        self._in_bulk(f"DELETE FROM {table} WHERE key IN ({{}})", "?", iter(gone), len(gone))
        self._insert(table, {key: _checksummed(row) for key, row in rows.items()})

    def _insert(self, table: str, rows: dict[Any, Any]) -> None:
        values = chain.from_iterable(rows.items())
        self._in_bulk(f"INSERT OR REPLACE INTO {table} VALUES {{}}", "(?,?)", values, len(rows))

    def _in_bulk(self, statement: str, shape: str, values: Iterator[Any], rows: int) -> None:
        # A few fixed sizes, so that each statement is prepared only once.
        for count in _ROWS_PER_STATEMENT:
            while rows >= count:
                parameters = list(islice(values, count * shape.count("?")))
                self._writer.execute(statement.format(",".join([shape] * count)), parameters)
                rows -= count
