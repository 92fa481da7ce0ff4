"""A map whose cold rows live in a store, so that memory follows open work."""

from collections.abc import Callable, Iterable
from typing import Generic, Protocol, TypeVar

import msgspec

Row = TypeVar("Row")
# Key, encoded row, and whether it stays in memory.
Change = tuple[str, bytes, bool]

_ROW_OVERHEAD_BYTES = 1000
_encode = msgspec.msgpack.Encoder().encode


class Store(Protocol):
    """Rows as of the last snapshot."""

    def reader(self, table: str) -> Callable[[str], bytes | None]: ...

    def residents(self, table: str) -> Iterable[tuple[str, bytes]]: ...


class EmptyStore:
    def reader(self, table: str) -> Callable[[str], bytes | None]:
        return lambda key: None

    def residents(self, table: str) -> Iterable[tuple[str, bytes]]:
        return ()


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
        self._fetched: list[str] = []
        self.fetched_bytes = 0
        self.in_memory = {key: self._decode(data) for key, data in store.residents(name)}

    def get(self, key: str) -> Row | None:
        row = self.in_memory.get(key)
        if row is None and (data := self._read(key)) is not None:
            row = self.in_memory[key] = self._decode(data)
            self._fetched.append(key)
            self.fetched_bytes += len(data) + _ROW_OVERHEAD_BYTES
        return row

    def __getitem__(self, key: str) -> Row:
        if (row := self.get(key)) is None:
            raise KeyError(key)
        return row

    def put(self, key: str, row: Row) -> None:
        """Also call this after changing a row in place."""
        self.in_memory[key] = self._changed[key] = row

    def drain(self) -> list[Change]:
        """Hands over what changed, and forgets cold rows. The store must have them next."""
        stays, rows = self._stays, self.in_memory
        changes = []
        for key, row in self._changed.items():
            resident = stays is not None and stays(row)
            changes.append((key, _encode(row), resident))
            if not resident:
                del rows[key]
        for key in self._fetched:
            if key not in self._changed:
                rows.pop(key, None)
        self._changed, self._fetched, self.fetched_bytes = {}, [], 0
        return changes
