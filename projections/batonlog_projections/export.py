"""The ledger as JSON Lines. This module loads no DuckDB.

A header; for each record a line with its signed bytes, then a readable line for each of its
events; and last a checkpoint. A reader makes every line again from the signed bytes, and compares.
So format 1 must for ever be written exactly as it is here: to say more takes a new format number.
"""

import re
from base64 import b64encode
from codecs import BOM_UTF8
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from hashlib import file_digest, sha256
from pathlib import Path
from typing import IO, Literal

import msgspec
from msgspec import Raw, Struct

from batonlog_events.facts import DocumentAdded, Founded
from batonlog_events.ledger import Entry, LedgerDamaged, Record, pack, unpack
from batonlog_events.limits import BROKER_PAYLOAD_BYTES_MAX, NAME_PATTERN
from batonlog_projections.checkpoint import Checkpoint
from batonlog_projections.verification import Verifier

FORMAT = 1
ABSENT_SUFFIX = ".absent"
_LINE_BYTES_MAX = 6 * BROKER_PAYLOAD_BYTES_MAX
_EPOCH = datetime.fromtimestamp(0, UTC)
# With more, a refused event might be nested too deeply for a parser, and is given as text.
_BRACKETS_MAX = 200
# So is one that may hold a longer integer than Python's own parser reads.
_TOO_MANY_DIGITS = re.compile(rb"(?<![0-9])[0-9]{4301}")
# JSON allows these in a string, but tools take them for line ends or terminal commands.
_UNRULY = re.compile(rb"\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]")
_BREAKS_TO_SPACES = bytes.maketrans(b"\r\n", b"  ")
_ATTACHMENT_NAME = re.compile(rf"{NAME_PATTERN}/[0-9a-f]{{64}}-\d+")
_encode = msgspec.json.Encoder().encode


class _Header(Struct):
    batonlog_export: int
    workspace: str = ""
    key: str = ""


class _Signed(Struct):
    content: bytes
    signature: bytes


class _Ending(Struct):
    checkpoint: Checkpoint


class _Readable(Struct, omit_defaults=True, gc=False):
    seq: int
    time: str
    author: str
    type: str | None
    id: str | None
    handoff: str | None
    outcome: str
    duplicate: bool
    code: str
    message: str = ""
    event: Raw | None = None
    text: str | None = None


def _is_json(entry: Entry) -> bool:
    body, verdict = entry.body, entry.verdict
    if verdict.code == "ok" and not verdict.duplicate:
        return True
    if _TOO_MANY_DIGITS.search(body):
        return False
    try:
        return body.count(b"[") + body.count(b"{") <= _BRACKETS_MAX and bool(
            msgspec.json.decode(body.decode(), type=Raw)
        )
    except ValueError:
        return False


def header_line(founded: Founded) -> bytes:
    return _encode(_Header(FORMAT, founded.workspace, founded.service_key))


def ending_line(checkpoint: Checkpoint) -> bytes:
    return _encode(_Ending(checkpoint))


def record_lines(record: Record, content: bytes, signature: bytes) -> Iterator[bytes]:
    yield b'{"record":%d,"hash":"%s","previous":"%s","signature":"%s","content":"%s"}' % (
        record.number,
        sha256(content).hexdigest().encode(),
        record.previous.hex().encode(),
        b64encode(signature),
        b64encode(content),
    )
    moment = _EPOCH + timedelta(milliseconds=record.time)
    time = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    for seq, author, entry in record.authored():
        v = entry.verdict
        readable = _Readable(
            seq, time, author, entry.type, v.id, entry.handoff, v.outcome, v.duplicate, v.code,
            v.message,
        )  # fmt: skip
        if entry.body and _is_json(entry):
            readable.event = Raw(entry.body.translate(_BREAKS_TO_SPACES))
        elif entry.body:
            readable.text = entry.body.decode(errors="replace")
        line = _encode(readable)
        yield line if line.isascii() else _UNRULY.sub(_escaped, line)


def _escaped(match: re.Match[bytes]) -> bytes:
    return b"\\u%04x" % ord(match[0].decode())


def write_record(file: IO[bytes], record: Record, data: bytes) -> None:
    file.write(b"\n".join(record_lines(record, *unpack(data))) + b"\n")


class _Lines:
    """Whatever an editor or a transfer does to line ends, or to the file's start, is undone."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.number = file, 0

    def next(self) -> bytes | None:
        while line := self._file.readline(_LINE_BYTES_MAX):
            self.number += 1
            line = line if self.number > 1 else line.removeprefix(BOM_UTF8)
            if line and not line.isspace():
                return line.rstrip(b"\r\n")
        return None


def read_export(file: IO[bytes], verifier: Verifier) -> Iterator[tuple[Record, bytes]]:
    """Each checked record, also as it is stored. Raises `LedgerDamaged` at the first fault."""
    lines = _Lines(file)
    try:
        yield from _read(lines, verifier)
    except LedgerDamaged as fault:
        raise LedgerDamaged(f"line {lines.number or 1}: {fault}") from None


def _read(lines: _Lines, verifier: Verifier) -> Iterator[tuple[Record, bytes]]:
    header = lines.next() or b""
    try:
        if (found := msgspec.json.decode(header, type=_Header).batonlog_export) != FORMAT:
            raise LedgerDamaged(f"this export is in format {found}; upgrade batonlog to read it")
    except (ValueError, RecursionError):
        raise LedgerDamaged("this is not the header of a batonlog export, in UTF-8") from None
    while (line := lines.next()) and not line.startswith(b'{"checkpoint"'):
        number = verifier.head.number + 1
        try:
            signed = msgspec.json.decode(line, type=_Signed)
        except (ValueError, RecursionError) as error:
            raise LedgerDamaged(
                f"record {number} should begin here, but does not: {error}"
            ) from None
        if len(signed.signature) != 64:
            raise LedgerDamaged(f"record {number} does not carry the service's signature")
        record = verifier.add(data := pack(signed.content, signed.signature))
        if number == 1 and header != header_line(verifier.founded):
            raise LedgerDamaged("the header before it does not match record 1")
        first, *events = record_lines(record, signed.content, signed.signature)
        if line != first:
            raise LedgerDamaged(f"record {number} has been edited")
        for seq, expected in enumerate(events, record.first_seq):
            if (line := lines.next()) != expected:
                fault = "is missing" if line is None else "was edited, dropped or moved"
                raise LedgerDamaged(f"record {number}, event {seq} {fault}")
        yield record, data
    if line is None:
        raise LedgerDamaged(f"the export is cut short after record {verifier.head.number}")
    try:
        checkpoint = msgspec.json.decode(line, type=_Ending).checkpoint
    except (ValueError, RecursionError) as error:
        raise LedgerDamaged(f"the checkpoint at the end can't be read: {error}") from None
    verifier.check_end(checkpoint)
    if line != ending_line(checkpoint):
        raise LedgerDamaged("the checkpoint at the end has been edited")
    if lines.next() is not None:
        raise LedgerDamaged("there is more after the checkpoint at the end")


def documents_in(record: Record) -> list[DocumentAdded]:
    return [f for entry in record.entries for f in entry.facts if type(f) is DocumentAdded]


def attachment_path(export: Path, document: DocumentAdded) -> Path:
    """By uploader, as in the store: naming another's digest must not bring one its content."""
    name = f"{document.by}/{document.digest}-{document.size}"
    if not _ATTACHMENT_NAME.fullmatch(name):
        raise LedgerDamaged(f"event {document.seq} adds a document with a malformed digest")
    return export.with_name(f"{export.name}.attachments") / name


def attachment_state(path: Path, document: DocumentAdded) -> Literal["sound", "absent", "bad"]:
    """It is absent if the export says that the service did not have its content."""
    if not path.is_file():
        return "absent" if path.with_suffix(ABSENT_SUFFIX).exists() else "bad"
    if path.stat().st_size != document.size:
        return "bad"
    with path.open("rb") as file:
        return "sound" if file_digest(file, "sha256").hexdigest() == document.digest else "bad"
