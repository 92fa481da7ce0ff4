"""Making the projections anew."""

import click

from batonlog import Agent
from batonlog_projections.answers import Position
from batonlog_service.auditor import Auditor
from batonlog_service.cli.common import as_agent
from batonlog_service.cli.progress import progress_bar
from batonlog_service.projector import requests as r


@click.command()
@as_agent()
async def rebuild(me: Agent) -> None:
    """Throw the projections away, and make them anew from the ledger."""
    auditor = Auditor(me)
    position = await auditor.ask(r.Rebuild(), Position)
    with progress_bar("Projecting", total := position.seq) as report:
        while position.projected < total:
            report(position.projected)
            position = await auditor.ask(r.Locate(projector=position.projector), Position)
    click.echo(f"rebuilt the projections from {total:,} events")
