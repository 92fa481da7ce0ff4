"""The ledger's format: signed records, each chained to the one before by its hash."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from hashlib import sha256
from typing import TypeVar

import msgspec
import zstandard

from batonlog_events.envelope import Seal
from batonlog_events.facts import Fact, Stored
from batonlog_events.keys import SIGNATURE_BYTES, Signer, is_signed_by
from batonlog_events.limits import BROKER_PAYLOAD_BYTES_MAX
from batonlog_events.verdict import Verdict

FORMAT = 1
# The author of what the service does by itself. No agent can have this name.
SERVICE = "batonlog"
UNSEALED = -1

_MAGIC = b"BLOG"
_HEADER = _MAGIC + bytes([FORMAT])
_CONTENT_START = len(_HEADER) + SIGNATURE_BYTES
_SIGNED_PREFIX = b"batonlog 1 record\n"


class LedgerDamaged(Exception):
    """A record is not what the service wrote at that place."""


class Binding(IntEnum):
    """Under what a later repeat finds an entry's verdict."""

    NOTHING = 0
    ID = 1
    CONTENT = 2


class Entry(Stored):
    """One event with its verdict and facts, or one act of the service."""

    # Index into the record's seals, or UNSEALED; then the event's place under that seal.
    seal: int
    position: int
    body: bytes
    type: str | None
    handoff: str | None
    binding: Binding
    verdict: Verdict
    facts: Sequence[Fact]


class Seen(Stored):
    """An event as first sent, and the verdict that it keeps for ever."""

    seq: int
    nonce: bytes
    body: bytes
    verdict: Verdict


class Deferred(Stored):
    """A flooding agent's messages that others have overtaken, from `sequence` to `last`."""

    agent: str
    sequence: int
    index: int
    last: int


class Cursor(Stored):
    """The next event to read: in which intake stream, which message, and where in it."""

    generation: str = ""
    sequence: int = 1
    index: int = 0
    deferred: tuple[Deferred, ...] = ()


class Record(Stored):
    number: int
    previous: bytes
    first_seq: int
    time: int
    cursor: Cursor
    seals: list[Seal]
    entries: list[Entry]
    # The service is back after an outage; running deadlines get their grace from `time`.
    resumed: bool = False

    def authored(self) -> Iterator[tuple[int, str, Entry]]:
        """Each entry with its own `seq` and its author."""
        for seq, entry in enumerate(self.entries, self.first_seq):
            yield seq, SERVICE if entry.seal == UNSEALED else self.seals[entry.seal].author, entry


class Head(Stored):
    """Where a ledger ends. The default is that of an empty one."""

    number: int = 0
    hash: bytes = bytes(32)
    seq: int = 0
    time: int = 0
    cursor: Cursor = msgspec.field(default_factory=Cursor)


class RawRecord(Stored):
    """A record whose entries are encoded: for its writer, and for a reader who wants few."""

    number: int
    previous: bytes
    first_seq: int
    time: int
    cursor: Cursor
    seals: list[Seal]
    entries: list[msgspec.Raw]
    resumed: bool = False


AnyRecord = TypeVar("AnyRecord", Record, RawRecord)
Context = TypeVar("Context")
_compressors: list[zstandard.ZstdCompressor] = []
_decompressors: list[zstandard.ZstdDecompressor] = []
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Record).decode
_decode_raw = msgspec.msgpack.Decoder(RawRecord).decode
_decode_entry = msgspec.msgpack.Decoder(Entry).decode


@contextmanager
def _borrowed(spare: list[Context], make: Callable[[], Context]) -> Iterator[Context]:
    """A context takes longer to make than a small record to pack, and threads can't share one."""
    try:
        context = spare.pop()
    except IndexError:
        context = make()
    yield context
    spare.append(context)


def pack(content: bytes, signature: bytes) -> bytes:
    """A record as it is stored. Hash and signature are of the content, however it is packed."""
    with _borrowed(_compressors, lambda: zstandard.ZstdCompressor(level=1)) as zstd:
        return _HEADER + signature + zstd.compress(content)


def unpack(data: bytes) -> tuple[bytes, bytes]:
    """Its content and signature. Raises ValueError if these are not the bytes of a record."""
    if not data.startswith(_HEADER):
        newer = data.startswith(_MAGIC) and data[len(_MAGIC) : len(_HEADER)] > bytes([FORMAT])
        raise ValueError("it is in a newer format; upgrade batonlog" if newer else "not a record")
    packed = memoryview(data)[_CONTENT_START:]
    try:
        if not 0 < zstandard.frame_content_size(packed) <= BROKER_PAYLOAD_BYTES_MAX * 4:
            raise ValueError("its size is not that of a record")
        with _borrowed(_decompressors, zstandard.ZstdDecompressor) as zstd:
            content = zstd.decompress(packed, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None
    return content, data[len(_HEADER) : _CONTENT_START]


def sign_record(record: Record | RawRecord, signer: Signer) -> tuple[bytes, Head]:
    content = _encode(record)
    digest = sha256(content).digest()
    return pack(content, signer.sign(_SIGNED_PREFIX + digest)), _head(record, digest)


def record_hash(data: bytes) -> bytes | None:
    try:
        return sha256(unpack(data)[0]).digest()
    except ValueError:
        return None


def read_record(data: bytes, after: Head, service_key: bytes | None) -> tuple[Record, Head]:
    """The record that must follow `after`. With no key, its signature goes unchecked."""
    return _read(data, after, service_key, _decode)


def check_record(data: bytes, after: Head, service_key: bytes) -> Head:
    """As `read_record`, without the work of decoding its entries."""
    return _read(data, after, service_key, _decode_raw)[1]


def _read(
    data: bytes, after: Head, service_key: bytes | None, decode: Callable[[bytes], AnyRecord]
) -> tuple[AnyRecord, Head]:
    number = after.number + 1
    try:
        content, signature = unpack(data)
        digest = sha256(content).digest()
        if service_key and not is_signed_by(service_key, _SIGNED_PREFIX + digest, signature):
            raise LedgerDamaged(f"record {number} does not carry the service's signature")
        record = decode(content)
    except (ValueError, RecursionError) as error:
        raise LedgerDamaged(f"record {number} can't be read: {error}") from None
    if (record.number, record.previous, record.first_seq) != (number, after.hash, after.seq + 1):
        raise LedgerDamaged(
            f"record {number} is missing or out of place: "
            f"the one there, numbered {record.number}, does not continue the chain"
        )
    return record, _head(record, digest)


def encoded(entry: Entry) -> msgspec.Raw:
    return msgspec.Raw(_encode(entry))


def facts_size(facts: Sequence[Fact]) -> int:
    return len(_encode(facts))


def content_size(data: bytes) -> int:
    return zstandard.frame_content_size(memoryview(data)[_CONTENT_START:])


class StoredEvents:
    """The events of one record that has been checked before, each decoded when it is wanted."""

    def __init__(self, data: bytes) -> None:
        self._record = _decode_raw(unpack(data)[0])

    def __getitem__(self, seq: int) -> Seen:
        entry = _decode_entry(self._record.entries[seq - self._record.first_seq])
        nonce = self._record.seals[entry.seal].nonce(entry.position)
        return Seen(seq, nonce, entry.body, entry.verdict)


def _head(record: Record | RawRecord, digest: bytes) -> Head:
    last_seq = record.first_seq + len(record.entries) - 1
    return Head(record.number, digest, last_seq, record.time, record.cursor)
