"""P9: the stored bytes, checked with nothing but the service's public key."""

from collections.abc import Iterable, Iterator
from hashlib import sha256

import msgspec

from batonlog_events.keys import is_signed_by
from batonlog_events.ledger import UNSEALED, Record, unpack
from batonlog_service.chaos.checker.report import Report

_decode = msgspec.msgpack.Decoder(Record).decode


def verified(
    stored: Iterable[bytes], workspace: str, service_key: bytes, report: Report
) -> Iterator[Record]:
    """Stops where the chain breaks, since nothing after that place means anything."""
    previous, next_seq, time = bytes(32), 1, 0
    for number, data in enumerate(stored, 1):
        try:
            content, signature = unpack(data)
            record = _decode(content)
        except ValueError as error:
            report.fail("record", f"record {number} can't be read: {error}")
            return
        digest = sha256(content).digest()
        in_place = (record.number, record.previous, record.first_seq) == (
            number,
            previous,
            next_seq,
        )
        signed = is_signed_by(service_key, b"batonlog 1 record\n" + digest, signature)
        report.require("record", in_place and signed, "record", number, "breaks the chain")
        if not in_place:
            return
        report.require("record", record.time >= time, "time goes back in record", number)
        proved = all(seal.is_genuine(workspace) for seal in record.seals) and all(
            record.seals[entry.seal].covers(entry.position, entry.body)
            for entry in record.entries
            if entry.seal != UNSEALED
        )
        report.require("record", proved, "an event in record", number, "is not its author's")
        previous, next_seq, time = digest, next_seq + len(record.entries), record.time
        yield record
