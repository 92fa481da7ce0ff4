"""Checking an export or the live ledger, and anchoring it to what was kept elsewhere."""

import os
import re
from pathlib import Path
from typing import Any

import click
import msgspec

from batonlog import Agent, BatonlogError
from batonlog_events.keys import public_bytes, public_text
from batonlog_events.ledger import LedgerDamaged
from batonlog_projections.checkpoint import Checkpoint
from batonlog_projections.verification import Verifier
from batonlog_service.auditor import Auditor
from batonlog_service.cli.common import EXIT_REFUSED, as_agent, json_option
from batonlog_service.cli.export import warn_of_absent
from batonlog_service.cli.files import OLD_FILE
from batonlog_service.cli.output import print_json
from batonlog_service.cli.progress import progress_bar
from batonlog_service.exporting import Attachments, check_export, live_records
from batonlog_service.projector.requests import SignHead

_ANCHOR_BYTES_MAX = 4096


def _anchor(given: str) -> str | Checkpoint:
    """A value or a checkpoint, or a file that holds one."""
    try:
        if os.path.isfile(given):
            with open(given, encoding="utf-8-sig") as file:
                given = file.read(_ANCHOR_BYTES_MAX)
        if not (given := given.strip()).startswith("{"):
            return given
        found = msgspec.json.decode(given, type=Checkpoint)
    except (OSError, ValueError) as error:
        raise click.BadParameter(f"can't read it as a checkpoint in UTF-8: {error}") from None
    if not found.is_genuine():
        raise click.BadParameter("the checkpoint's signature is wrong")
    return found


def _key(context: click.Context, _: object, given: str | None) -> str | None:
    if given is None:
        return None
    anchor = _anchor(given)
    try:
        return public_text(public_bytes(anchor if isinstance(anchor, str) else anchor.key))
    except ValueError:
        raise click.BadParameter("give the service's public key (U…), or a checkpoint") from None


def _head(context: click.Context, _: object, given: str | None) -> bytes | None:
    if given is None:
        return None
    anchor = _anchor(given)
    text = anchor if isinstance(anchor, str) else anchor.head
    if not re.fullmatch("[0-9a-fA-F]{64}", text):
        raise click.BadParameter("give a hash of 64 hex digits, or a checkpoint")
    return bytes.fromhex(text)


def _anchoring(verifier: Verifier, key: str | None, head: bytes | None) -> str:
    if head is not None:
        anchored, last = verifier.anchors[head], verifier.head.number
        rest = f"; the {last - anchored:,} after it rest on the service's signature alone"
        return f"anchored by the head up to record {anchored:,}{rest * (anchored < last)}"
    if key is not None:
        return "anchored by the key; only --head can show that it is not an older or other history"
    return (
        "unanchored: it agrees with itself, but anyone could have made it; "
        "give --key and --head from a checkpoint that you kept"
    )


@click.command()
@click.argument("file", type=OLD_FILE, required=False)
@click.option("--key", callback=_key, metavar="KEY|FILE", help="The service's public key.")
@click.option(
    "--head",
    callback=_head,
    metavar="HASH|FILE",
    help="A checkpoint, or its hash. The ledger must hold that record.",
)
@click.option("--no-attachments", is_flag=True, help="Check FILE without its attachments.")
@json_option
@as_agent()
async def verify(
    me: Agent,
    file: Path | None,
    key: str | None,
    head: bytes | None,
    no_attachments: bool,
    as_json: bool,
) -> int:
    """Check the chain, every signature, and every key as of then.

    With FILE it checks an export, and needs no service. Without, it checks the live ledger.
    """
    verifier, attachments = Verifier(key, frozenset([head] if head else [])), Attachments()
    try:
        if file is None:
            end = await (auditor := Auditor(me)).ask(SignHead(), Checkpoint)
            with progress_bar("Verifying", end.seq) as report:
                async for _ in live_records(auditor, end, verifier, report):
                    pass
        else:
            with progress_bar("Verifying", file.stat().st_size or None) as report:
                attachments = check_export(file, verifier, report, not no_attachments)
        if head and not verifier.anchors:
            raise LedgerDamaged(
                f"none of its {verifier.head.number:,} records has the given head: "
                "it is truncated, older than that head, or another history"
            )
    except LedgerDamaged as fault:
        if not as_json:
            raise BatonlogError(f"verification failed: {fault}") from None
        print_json({"ok": False, "fault": str(fault)})
        return EXIT_REFUSED
    warn_of_absent(attachments)
    found: dict[str, Any] = {
        "records": verifier.head.number,
        "events": verifier.head.seq,
        "signatures": verifier.signatures,
    }
    if file is not None and not no_attachments:
        found["attachments"] = attachments.sound
    ends = {"key": verifier.founded.service_key, "head": verifier.head.hash.hex()}
    if as_json:
        anchors = {
            "key_anchored": bool(key or head),
            "anchored_to": verifier.anchors.get(head or b""),
        }
        print_json({"ok": True, **found, "absent": len(attachments.absent), **ends, **anchors})
    else:
        click.echo("ok: " + ", ".join(f"{count:,} {name}" for name, count in found.items()))
        click.echo(f"key   {ends['key']}\nhead  {ends['head']}\n{_anchoring(verifier, key, head)}")
    return 0
