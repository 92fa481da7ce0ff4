"""Asking the projections."""

import sys
from pathlib import Path

import click

from batonlog import Agent, BatonlogError
from batonlog_service.auditor import Auditor
from batonlog_service.cli.common import as_agent
from batonlog_service.cli.files import NEW_FILE, replacing
from batonlog_service.cli.output import printable
from batonlog_service.cli.progress import progress_bar
from batonlog_service.cli.results import format_option, output_option, param_option, print_result
from batonlog_service.projector import requests as r


def _query(context: click.Context, _: object, given: str) -> str:
    """Before the event loop runs, where Ctrl-C could not end a wait for input."""
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig") if given == "-" else given
    except UnicodeDecodeError as error:
        raise BatonlogError(f"the query is not UTF-8: {error}") from None


@click.command()
@click.argument("query", callback=_query)
@param_option
@format_option
@output_option
@as_agent()
async def sql(
    me: Agent, query: str, params: dict[str, str], form: str | None, output: Path | None
) -> None:
    """Run a read-only query. It sees every verdict given before the call.

    A QUERY of - is read from stdin. `SHOW TABLES` and `DESCRIBE events` say what there is.
    """
    await print_result(Auditor(me), query, params, form, output)


@click.command()
@click.argument("file", type=NEW_FILE)
@as_agent()
async def snapshot(me: Agent, file: Path) -> None:
    """Write all tables, as of one moment, to a plain DuckDB file for notebooks and BI tools."""
    from batonlog_projections.snapshot import Snapshot

    auditor = Auditor(me)
    tables = await auditor.tables()
    places = {table.name: place for place, table in enumerate(tables)}
    with (
        replacing(file) as written,
        Snapshot(written, tables) as copy,
        progress_bar("Copying tables", len(tables)) as report,
    ):
        async for page in auditor.pages(r.Snapshot()):
            if page.table:
                copy.add(page.table, page.arrow)
                report(places[page.table])
    click.echo(f"wrote {len(tables)} tables to {printable(str(file))}")
