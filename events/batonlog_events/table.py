"""A map whose cold rows live in a store, so that memory follows open work."""

from collections.abc import Callable, Iterable
from typing import Generic, Protocol, TypeVar

import msgspec

from batonlog_events.ledger import Seen

Row = TypeVar("Row")

_ROW_OVERHEAD_BYTES = 1000
_encode = msgspec.msgpack.Encoder().encode


class StoreDamaged(Exception):
    """The store's rows are not what was saved. It must be rebuilt from the ledger."""


class Store(Protocol):
    """Rows that have been shelved, and those that stayed in memory at the last snapshot."""

    def reader(self, table: str) -> Callable[[str], bytes | None]: ...

    def residents(self, table: str) -> Iterable[tuple[str, bytes]]: ...

    def seen(self, key: str) -> Seen | None: ...


class EmptyStore:
    def reader(self, table: str) -> Callable[[str], bytes | None]:
        return lambda key: None

    def residents(self, table: str) -> Iterable[tuple[str, bytes]]:
        return ()

    def seen(self, key: str) -> Seen | None:
        return None


class SeenEvents:
    """Events by author and ID. The store keeps only each one's place in the ledger."""

    def __init__(self, store: Store) -> None:
        self._stored = store.seen
        self.recent: dict[str, Seen] = {}

    def get(self, key: str) -> Seen | None:
        return self.recent.get(key) or self._stored(key)

    def __getitem__(self, key: str) -> Seen:
        if (seen := self.recent.get(key) or self._stored(key)) is None:
            raise KeyError(key)
        return seen

    def shelve(self) -> dict[str, Seen]:
        recent, self.recent = self.recent, {}
        return recent


class Table(Generic[Row]):
    def __init__(
        self,
        name: str,
        row_type: type[Row],
        store: Store,
        stays: Callable[[Row], bool] | None = None,
    ) -> None:
        self.name = name
        self._stays = stays
        self._read = store.reader(name)
        self._decode = msgspec.msgpack.Decoder(row_type).decode
        self._changed: dict[str, Row] = {}
        self._staying: dict[str, Row] = {}
        self._fetched: set[str] = set()
        self.fetched_bytes = 0
        self.in_memory = {key: self._decode(data) for key, data in store.residents(name)}

    def get(self, key: str) -> Row | None:
        row = self.in_memory.get(key)
        if row is None and (data := self._read(key)) is not None:
            try:
                row = self.in_memory[key] = self._decode(data)
            except ValueError as error:
                raise StoreDamaged(f"a row of {self.name}: {error}") from None
            self._fetched.add(key)
            self.fetched_bytes += len(data) + _ROW_OVERHEAD_BYTES
        return row

    def __getitem__(self, key: str) -> Row:
        if (row := self.get(key)) is None:
            raise KeyError(key)
        return row

    def put(self, key: str, row: Row) -> None:
        """Also call this after changing a row in place."""
        self.in_memory[key] = self._changed[key] = row

    def shelve(self) -> dict[str, bytes]:
        """Hands over the changed rows that leave memory. The store must have them next."""
        stays, staying, cold = self._stays, self._staying, {}
        for key, row in self._changed.items():
            if stays and stays(row):
                staying[key] = row
            else:
                cold[key] = _encode(row)
                del self.in_memory[key]
                staying.pop(key, None)
        self._changed.clear()
        return cold

    def drain(self) -> dict[str, bytes]:
        """After `shelve`, for a snapshot: the changed rows that stay. Forgets those only read."""
        staying, self._staying = self._staying, {}
        for key in self._fetched - staying.keys():
            self.in_memory.pop(key, None)
        self._fetched, self.fetched_bytes = set(), 0
        return {key: _encode(row) for key, row in staying.items()}
