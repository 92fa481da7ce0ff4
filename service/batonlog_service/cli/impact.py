"""What rests on an outdated version of a source."""

from pathlib import Path

import click

from batonlog import Agent
from batonlog.pinning import source_uri
from batonlog_service.cli.common import as_agent, json_option
from batonlog_service.cli.output import print_json, print_table

_QUERY = """
SELECT handoff, state, responsible, version, current_version, decisive
FROM impact WHERE uri IN ($typed, $file) ORDER BY open DESC, handoff
"""


@click.command()
@click.argument("uri")
@json_option
@as_agent()
async def impact(me: Agent, uri: str, as_json: bool) -> None:
    """List the handoffs, open and finished, that rest on an outdated version of URI or a file."""
    file = source_uri(Path(uri)) if Path(uri).exists() else uri
    rows = await me.sql(_QUERY, {"typed": uri, "file": file})
    if as_json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), (list(row.values()) for row in rows))
    else:
        click.echo("nothing rests on an outdated version of it")
