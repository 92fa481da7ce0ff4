"""The aggregator's local store: cold rows, and the snapshot that it restarts from.

Cold rows are kept in packs, and events in their records; an index leads from each key to its
place. Both are shelved in that form a little at a time, while they are still in the processor's
cache, so a snapshot hardly holds the aggregator up.

The file only ever holds what the ledger has, and may be deleted at any time between runs.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import count
from operator import attrgetter
from pathlib import Path

import msgspec
import zstandard

from batonlog_events.ledger import Head, Seen, StoredEvents
from batonlog_events.state import State
from batonlog_events.table import StoreDamaged
from batonlog_service.aggregator.store_file import StoreFile

_PACK_BYTES = 32 * 1024
_OPENED_CACHED = 32
_decode_pack = msgspec.msgpack.Decoder(dict[str, bytes]).decode


def _packs(rows: dict[str, bytes]) -> Iterator[dict[str, bytes]]:
    pack, size = {}, 0
    for key, row in rows.items():
        pack[key] = row
        if (size := size + len(row)) >= _PACK_BYTES:
            yield pack
            pack, size = {}, 0
    if pack:
        yield pack


class _Shelf:
    """What the file does not have yet, in the form in which it will."""

    def __init__(self) -> None:
        # By table and key, the pack; and by an event's key, its `seq`.
        self.places: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self.seen: dict[str, int] = {}
        self.packs: dict[int, bytes] = {}
        # By the `seq` of their last entry.
        self.records: dict[int, bytes] = {}
        self.last_seqs: list[int] = []


class SqliteStore:
    def __init__(self, path: Path) -> None:
        with ExitStack() as stack:
            file = self._file = StoreFile(path)
            stack.callback(file.close)
            for table in ("head", "records", "packs"):
                file.add_table(table)
            file.add_index("seen")
            heads = [msgspec.msgpack.decode(head, type=Head) for _, head in file.items("head")]
            self.head = heads[0] if heads else Head()
            self._pack_numbers = count(file.last_key("packs") + 1)
            stack.pop_all()
        self._filling, self._writing = _Shelf(), _Shelf()
        # The events that were shelved last, since an offer is mostly accepted soon.
        self._warm: dict[str, Seen] = {}
        self._resident_keys: defaultdict[str, set[str]] = defaultdict(set)
        self._compress = zstandard.ZstdCompressor(level=1).compress
        self._events_of = lru_cache(_OPENED_CACHED)(self._read_record)
        self._rows_of = lru_cache(_OPENED_CACHED)(self._read_pack)

    @staticmethod
    def delete(path: Path) -> None:
        for suffix in ("-wal", "-shm", ""):
            path.with_name(path.name + suffix).unlink(missing_ok=True)

    def close(self) -> None:
        self._file.close()

    def reader(self, table: str) -> Callable[[str], bytes | None]:
        self._file.add_index(table)
        self._file.add_table(f"resident_{table}", "TEXT")
        in_file = self._file.number

        def read(key: str) -> bytes | None:
            number = (
                self._filling.places[table].get(key)
                or self._writing.places[table].get(key)
                or in_file(table, table, key)
            )
            if number is None:
                return None
            if (row := self._rows_of(number).get(key)) is None:
                raise StoreDamaged(f"its index of {table} is damaged")
            return row

        return read

    def residents(self, table: str) -> Iterable[tuple[str, bytes]]:
        for key, row in self._file.items(f"resident_{table}"):
            self._resident_keys[table].add(key)
            yield key, row

    def seen(self, key: str) -> Seen | None:
        if seen := self._warm.get(key):
            return seen
        if seq := (shelf := self._filling).seen.get(key) or (shelf := self._writing).seen.get(key):
            return self._events_of(shelf.last_seqs[bisect_left(shelf.last_seqs, seq)])[seq]
        if (seq := self._file.number("seen", key[: key.find(" ") + 1], key)) is None:
            return None
        try:
            seen = self._events_of(self._file.first_key_from("records", seq))[seq]
        except (IndexError, TypeError):
            seen = None
        # A key without an ID is that of an event's content.
        if seen is None or key.partition(" ")[2] not in ("", seen.verdict.id):
            raise StoreDamaged("its index of events is damaged")
        return seen

    def _read_record(self, last_seq: int) -> StoredEvents:
        shelved = self._filling.records.get(last_seq) or self._writing.records.get(last_seq)
        return StoredEvents(shelved or self._file.value("records", last_seq))

    def _read_pack(self, number: int) -> dict[str, bytes]:
        shelved = self._filling.packs.get(number) or self._writing.packs.get(number)
        return _decode_pack(zstandard.decompress(shelved or self._file.value("packs", number)))

    def shelve(self, state: State, records: dict[int, bytes]) -> None:
        """`records` are those since the last call, by the `seq` of their last entry."""
        shelf = self._filling
        for table in state.tables:
            for pack in _packs(table.shelve()):
                number = next(self._pack_numbers)
                shelf.packs[number] = self._compress(msgspec.msgpack.encode(pack))
                shelf.places[table.name].update(dict.fromkeys(pack, number))
        seen = self._warm = state.seen.shelve()
        shelf.seen.update(zip(seen, map(attrgetter("seq"), seen.values()), strict=True))
        shelf.records.update(records)
        shelf.last_seqs += records

    def save(self, state: State, head: Head) -> None:
        """Directly after `shelve`, and only while the ledger has all that was decided."""
        self._file.wait_for_write()
        residents = {table.name: table.drain() for table in state.tables}
        self._writing, self._filling, self.head = self._filling, _Shelf(), head
        self._file.write(partial(self._write, self._writing, residents, head), self._on_written)

    def _write(self, shelf: _Shelf, residents: dict[str, dict[str, bytes]], head: Head) -> None:
        file = self._file
        for table, rows in residents.items():
            file.put_numbers(table, places := shelf.places[table])
            keys = self._resident_keys[table]
            file.remove(f"resident_{table}", gone := keys & places.keys())
            file.put_values(f"resident_{table}", rows)
            keys -= gone
            keys.update(rows)
        file.put_numbers("seen", shelf.seen)
        file.put_values("packs", shelf.packs)
        file.put_values("records", shelf.records)
        file.put_values("head", {1: msgspec.msgpack.encode(head)})

    def _on_written(self) -> None:
        self._writing = _Shelf()
