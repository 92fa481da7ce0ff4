"""Making the projections anew."""

import asyncio

import click

from batonlog import Agent
from batonlog_events.protocol import AuditQuery
from batonlog_service.cli.common import as_agent


@click.command()
@as_agent()
async def rebuild(me: Agent) -> None:
    """Throw the projections away, and make them anew from the ledger."""
    position = await me.query(AuditQuery({"op": "rebuild"}), dict[str, int])
    total = position["seq"]
    while position["projected"] < total:
        await asyncio.sleep(0.05)
        position = await me.query(AuditQuery({"op": "position"}), dict[str, int])
    click.echo(f"rebuilt the projections from {total:,} events")
