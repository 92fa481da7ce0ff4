"""An aggregator's local files, of which a power loss takes whatever was not synced."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from batonlog_events.ledger import Head, Seen
from batonlog_events.state import State


class _Part(NamedTuple):
    cold: dict[str, dict[str, bytes]]
    resident: dict[str, dict[str, bytes]]
    seen: dict[str, Seen]


class _Snapshot(NamedTuple):
    head: Head
    parts: list[_Part]


@dataclass
class Disk:
    # Each is one transaction. The store never syncs, so any number of the last ones can be lost.
    snapshots: list[_Snapshot] = field(default_factory=list)
    witnessed: Head | None = None
    witnessed_synced: Head | None = None

    def lose_power(self, random: Random) -> None:
        del self.snapshots[random.randint(0, len(self.snapshots)) :]
        self.witnessed = self.witnessed_synced


class MemoryStore:
    """`may_write` is asked before each write, and is false once its process has died."""

    def __init__(self, disk: Disk, may_write: Callable[[], bool] = lambda: True) -> None:
        self._disk, self._may_write = disk, may_write
        self.head = Head()
        self.rows: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self._resident: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self._seen: dict[str, Seen] = {}
        self._shelved: list[_Part] = []
        for self.head, parts in disk.snapshots:
            for part in parts:
                self._take_in(part)

    def close(self) -> None:
        pass

    def reader(self, table: str) -> Callable[[str], bytes | None]:
        return self.rows[table].get

    def residents(self, table: str) -> Iterable[tuple[str, bytes]]:
        return self._resident[table].items()

    def seen(self, key: str) -> Seen | None:
        return self._seen.get(key)

    def shelve(self, state: State, records: dict[int, bytes]) -> None:
        cold, seen = {table.name: table.shelve() for table in state.tables}, state.seen.shelve()
        self._shelved.append(part := _Part(cold, {}, seen))
        self._take_in(part)

    def save(self, state: State, head: Head) -> None:
        last = _Part({}, {table.name: table.drain() for table in state.tables}, {})
        self._take_in(last)
        snapshot, self._shelved, self.head = _Snapshot(head, [*self._shelved, last]), [], head
        if self._may_write():
            self._disk.snapshots.append(snapshot)

    def _take_in(self, part: _Part) -> None:
        self._seen |= part.seen
        for table, rows in (*part.cold.items(), *part.resident.items()):
            if rows:
                self.rows[table] |= rows
        for table, rows in part.cold.items():
            for key in rows:
                self._resident[table].pop(key, None)
        for table, rows in part.resident.items():
            self._resident[table] |= rows


class MemoryWitness:
    def __init__(self, disk: Disk, may_write: Callable[[], bool]) -> None:
        self._disk, self._may_write = disk, may_write

    def note(self, head: Head) -> None:
        known = self._disk.witnessed
        if head.number > (known.number if known else 0) and self._may_write():
            self._disk.witnessed = head

    def suspect(self, number: int) -> None:
        raise AssertionError(f"record {number} is suspected, and no fault damages a record")

    def sync(self) -> None:
        if self._may_write():
            self._disk.witnessed_synced = self._disk.witnessed
