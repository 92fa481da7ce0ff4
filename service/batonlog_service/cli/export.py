"""Taking the record out: an export, and a signed head to keep elsewhere."""

from pathlib import Path

import click

from batonlog import Agent, BatonlogError
from batonlog_events.ledger import LedgerDamaged
from batonlog_projections.checkpoint import Checkpoint
from batonlog_service.auditor import Auditor
from batonlog_service.cli.common import as_agent
from batonlog_service.cli.files import NEW_FILE, replacing
from batonlog_service.cli.output import print_json, printable
from batonlog_service.cli.progress import progress_bar
from batonlog_service.exporting import Attachments, document_title, write_export
from batonlog_service.projector.requests import SignHead

_ABSENT_NAMED_MAX = 20


def warn_of_absent(attachments: Attachments) -> None:
    for document in attachments.absent[:_ABSENT_NAMED_MAX]:
        title = document_title(document)
        click.echo(f"warning: {title} is absent: the service did not have its content", err=True)
    if (more := len(attachments.absent) - _ABSENT_NAMED_MAX) > 0:
        click.echo(f"warning: {more:,} more documents are absent", err=True)


@click.command()
@click.argument("file", type=NEW_FILE)
@as_agent()
async def export(me: Agent, file: Path) -> None:
    """Write the ledger as JSON Lines, and its documents to FILE.attachments."""
    auditor = Auditor(me)
    end = await auditor.ask(SignHead(), Checkpoint)
    try:
        with (
            replacing(file) as written,
            written.open("wb") as lines,
            progress_bar("Exporting", end.seq) as report,
        ):
            attachments = await write_export(auditor, end, lines, file, report)
    except LedgerDamaged as fault:
        raise BatonlogError(f"the ledger is damaged, so nothing was exported: {fault}") from None
    warn_of_absent(attachments)
    click.echo(
        f"exported {end.seq:,} events and {attachments.sound:,} attachments "
        f"to {printable(str(file))}\nkey   {end.key}\nhead  {end.head}"
    )


@click.command()
@as_agent()
async def checkpoint(me: Agent) -> None:
    """Print the ledger's head, signed by the service. Keep it where the operator can't reach."""
    print_json(await Auditor(me).ask(SignHead(), Checkpoint))
