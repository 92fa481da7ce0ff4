"""Asking the projections."""

import click

from batonlog import Agent, Pending
from batonlog.errors import refusal
from batonlog_events.protocol import AuditQuery, Rows
from batonlog_service.cli.common import as_agent
from batonlog_service.cli.output import print_json, print_table


@click.command()
@click.argument("query")
@click.option("--format", "form", type=click.Choice(["table", "json"]), default="table")
@click.option("--json", "form", flag_value="json", help="The same as --format json.")
@as_agent()
async def sql(me: Agent, query: str, form: str) -> None:
    """Run a read-only query. It sees every verdict given before the call."""
    try:
        answer = await me.query(AuditQuery({"op": "sql", "sql": query}), Rows, repeat_seconds=0)
    except Pending:
        raise refusal("behind", "the projections are behind, or the service is down") from None
    if form == "json":
        print_json([dict(zip(answer.columns, row, strict=True)) for row in answer.rows])
    else:
        print_table(answer.columns, answer.rows)
