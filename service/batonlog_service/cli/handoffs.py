"""What awaits an agent, and waiting for an end."""

import click

from batonlog import Agent
from batonlog_events.protocol import HandoffView, ShowQuery
from batonlog_service.cli.common import EXIT_REFUSED, as_agent, json_option
from batonlog_service.cli.output import print_json, print_table, printable


@click.command()
@click.option("--limit", type=click.IntRange(1, 100_000), default=1000, show_default=True)
@json_option
@as_agent()
async def inbox(me: Agent, limit: int, as_json: bool) -> None:
    """List what awaits an agent: approvals, doubts, questions, offers, and what it holds."""
    items = await me.inbox(limit)
    if as_json:
        print_json(items)
    elif items:
        print_table(
            ["kind", "handoff", "sender", "epoch", "about"],
            ([item.kind, item.handoff, item.sender, item.epoch, item.text] for item in items),
        )
    else:
        click.echo(f"nothing awaits {me.name}")
    if len(items) == limit:
        click.echo(f"these are the first {limit:,}; --limit shows more", err=True)


@click.command()
@click.argument("handoff")
@json_option
@as_agent(timeout=None)
async def wait(me: Agent, handoff: str, as_json: bool) -> int:
    """Wait for a handoff to end, and print its result. Any other end has exit status 1."""
    return await print_ending(me, handoff, as_json)


async def print_ending(me: Agent, handoff: str, as_json: bool) -> int:
    timeout = None if me.timeout == float("inf") else me.timeout
    ending = await (await me.handoff(handoff)).ending(timeout)
    view = await me.query(ShowQuery(handoff), HandoffView)
    if as_json:
        print_json(view)
    elif ending.state == "completed":
        print_json(view.result)
    else:
        click.echo(printable(f"{ending.state}: {ending.reason or 'no reason given'}"), err=True)
    return 0 if ending.state == "completed" else EXIT_REFUSED
