"""Fetching the ledger and its attachments as an auditor, and checking an export."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from batonlog import BatonlogError, Refused, documents
from batonlog.errors import DamagedDocument
from batonlog_events.facts import DocumentAdded
from batonlog_events.ledger import LedgerDamaged, Record
from batonlog_events.protocol import DocumentQuery
from batonlog_events.verdict import shown
from batonlog_projections import export
from batonlog_projections.checkpoint import Checkpoint
from batonlog_projections.verification import Verifier
from batonlog_service.auditor import Auditor
from batonlog_service.projector import requests as r

Report = Callable[[int], None]


class Attachments:
    """How many documents were found sound, and which had no content in the service."""

    def __init__(self) -> None:
        self.sound = 0
        self.absent: list[DocumentAdded] = []

    def count(self, document: DocumentAdded, is_sound: bool) -> None:
        if is_sound:
            self.sound += 1
        else:
            self.absent.append(document)


def document_title(document: DocumentAdded) -> str:
    return f"version {document.version} of {shown(document.name)} in case {shown(document.case)}"


async def live_records(
    auditor: Auditor, end: Checkpoint, verifier: Verifier, report: Report
) -> AsyncIterator[tuple[Record, bytes]]:
    while verifier.head.number < end.records:
        for data in await auditor.ask(
            r.Records(verifier.head.number + 1, end.records), list[bytes]
        ):
            yield verifier.add(data), data
        report(verifier.head.seq)
    verifier.check_end(end)


async def write_export(
    auditor: Auditor, end: Checkpoint, file: IO[bytes], target: Path, report: Report
) -> Attachments:
    """Writes the lines to `file`, and the attachments beside `target`. All of it is checked."""
    verifier, attachments = Verifier(), Attachments()
    async for record, data in live_records(auditor, end, verifier, report):
        if record.number == 1:
            file.write(export.header_line(verifier.founded) + b"\n")
        export.write_record(file, record, data)
        for document in export.documents_in(record):
            path = export.attachment_path(target, document)
            attachments.count(document, await _fetch(auditor, document, path))
    file.write(export.ending_line(end) + b"\n")
    return attachments


async def _fetch(auditor: Auditor, document: DocumentAdded, path: Path) -> bool:
    """What an earlier export to the same place has fetched is kept."""
    if export.attachment_state(path, document) != "sound":
        path.parent.parent.mkdir(mode=0o700, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        which = DocumentQuery(document.name, case=document.case, version=document.version)
        try:
            with suppress(DamagedDocument):
                await documents.save(auditor.me, which, path)
        except Refused as refused:
            # Anyone can name content that was never uploaded. That must not prevent a backup.
            if refused.verdict.code != "unknown_document":
                raise
        if export.attachment_state(path, document) != "sound":
            path.unlink(missing_ok=True)
            path.with_suffix(export.ABSENT_SUFFIX).touch()
            return False
    path.with_suffix(export.ABSENT_SUFFIX).unlink(missing_ok=True)
    return True


def check_export(
    path: Path, verifier: Verifier, report: Report, with_attachments: bool = True
) -> Attachments:
    """Raises `LedgerDamaged` at the first fault. It reports in bytes."""
    attachments = Attachments()
    try:
        with path.open("rb") as file:
            for record, _ in export.read_export(file, verifier):
                report(file.tell() if file.seekable() else 0)
                for document in export.documents_in(record) if with_attachments else ():
                    beside = export.attachment_path(path, document)
                    if (state := export.attachment_state(beside, document)) == "bad":
                        raise LedgerDamaged(
                            f"record {record.number}, event {document.seq}: "
                            f"{document_title(document)} is missing or altered at {beside}"
                        )
                    attachments.count(document, state == "sound")
    except OSError as error:
        raise BatonlogError(f"can't read {error.filename or path}: {error.strerror}") from None
    return attachments
