"""The ledger's format: signed records, each chained to the one before by its hash."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from hashlib import sha256

import msgspec

from batonlog_events.envelope import Seal
from batonlog_events.facts import Fact, Stored
from batonlog_events.keys import SIGNATURE_BYTES, Signer, is_signed_by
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


class Cursor(Stored):
    """The next event to read: in which intake stream, which message, and where in it."""

    generation: str = ""
    sequence: int = 1
    index: int = 0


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


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Record).decode


def sign_record(record: Record, signer: Signer) -> tuple[bytes, Head]:
    content = _encode(record)
    digest = sha256(content).digest()
    return _HEADER + signer.sign(_SIGNED_PREFIX + digest) + content, _head(record, digest)


def record_hash(data: bytes) -> bytes:
    return sha256(memoryview(data)[_CONTENT_START:]).digest()


def read_record(data: bytes, after: Head, service_key: bytes | None) -> tuple[Record, Head]:
    """The record that must follow `after`. With no key, its signature goes unchecked."""
    number = after.number + 1
    if not data.startswith(_HEADER):
        newer = data.startswith(_MAGIC) and data[len(_MAGIC) : len(_HEADER)] > bytes([FORMAT])
        cause = "is in a newer format; upgrade batonlog" if newer else "is not a ledger record"
        raise LedgerDamaged(f"record {number} {cause}")
    digest, signature = record_hash(data), data[len(_HEADER) : _CONTENT_START]
    if service_key is not None and not is_signed_by(
        service_key, _SIGNED_PREFIX + digest, signature
    ):
        raise LedgerDamaged(f"record {number} does not carry the service's signature")
    try:
        record = _decode(memoryview(data)[_CONTENT_START:])
    except (ValueError, RecursionError) as error:
        raise LedgerDamaged(f"record {number} can't be read: {error}") from None
    if (record.number, record.previous, record.first_seq) != (number, after.hash, after.seq + 1):
        raise LedgerDamaged(
            f"record {number} is missing or out of place: "
            f"the one there, numbered {record.number}, does not continue the chain"
        )
    return record, _head(record, digest)


def _head(record: Record, digest: bytes) -> Head:
    last_seq = record.first_seq + len(record.entries) - 1
    return Head(record.number, digest, last_seq, record.time, record.cursor)
