"""An aggregator's local files, of which a power loss takes whatever was not synced."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from batonlog_events.ledger import Head, Seen
from batonlog_events.state import State
from batonlog_events.table import Changes


class _Snapshot(NamedTuple):
    head: Head
    changes: dict[str, Changes]
    seen: dict[str, Seen]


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
        for snapshot in disk.snapshots:
            self._take_in(snapshot)

    def close(self) -> None:
        pass

    def reader(self, table: str) -> Callable[[str], bytes | None]:
        return self.rows[table].get

    def residents(self, table: str) -> Iterable[tuple[str, bytes]]:
        return self._resident[table].items()

    def seen(self, key: str) -> Seen | None:
        return self._seen.get(key)

    def save(self, state: State, head: Head, records: dict[int, bytes]) -> None:
        changes = {table.name: table.drain() for table in state.tables}
        self._take_in(snapshot := _Snapshot(head, changes, state.seen.drain()))
        if self._may_write():
            self._disk.snapshots.append(snapshot)

    def _take_in(self, snapshot: _Snapshot) -> None:
        self.head = snapshot.head
        self._seen |= snapshot.seen
        for table, (cold, resident) in snapshot.changes.items():
            if cold or resident:
                self.rows[table] |= cold | resident
                self._resident[table] |= resident
                for key in cold:
                    self._resident[table].pop(key, None)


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
