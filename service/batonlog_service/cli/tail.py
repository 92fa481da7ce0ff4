"""Following events as they are decided."""

import asyncio
import sys
from contextlib import aclosing
from typing import Any

import click

from batonlog import Agent, Refused
from batonlog.encoding import from_json
from batonlog_service.auditor import Auditor
from batonlog_service.cli.common import as_agent, json_option
from batonlog_service.cli.output import cell, json_line
from batonlog_service.projector import requests as r

# Each question makes the projector commit, which is cheaper in bulk.
_REST_SECONDS = 0.2
_CONDITIONS = {
    "handoff": "(handoff = $handoff OR seq IN "
    "(SELECT seq FROM steps WHERE handoff = $handoff AND seq > $after))",
    "author": "author = $author",
    "type": "type = $type",
    "refused": "(outcome <> 'applied') = $refused",
}


def _line(event: dict[str, Any]) -> bytes:
    outcome = "duplicate" if event["duplicate"] else event["outcome"]
    words = [event["author"], event["type"], event["handoff"], outcome]
    if event["code"] != "ok":
        words.append(f"{event['code']}: {event['message']}")
    time = event["time"][:19].replace("T", " ")
    return f"{event['seq']:>6}  {time}  {'  '.join(map(cell, filter(None, words)))}\n".encode()


@click.command()
@click.option("-n", "--lines", type=click.IntRange(0), default=10, help="[default: 10]")
@click.option("--after", type=click.IntRange(0), metavar="SEQ", help="Start after this event.")
@click.option("--follow/--no-follow", "-f", default=True, help="[default: follow]")
@click.option("--handoff", help="Only events that name or move this handoff.")
@click.option("--author", help="Only this agent's events.")
@click.option("--type", help="Only events of this type.")
@click.option("--refused", is_flag=True, help="Only refusals and conflicts.")
@json_option
@as_agent()
async def tail(
    me: Agent, lines: int, after: int | None, follow: bool, as_json: bool, **filters: Any
) -> None:
    """Print the latest events, and then each new one, until Ctrl-C."""
    auditor = Auditor(me)
    chosen = {name: value for name, value in filters.items() if value}
    where = " AND ".join(["seq > $after", "seq <= $last", *map(_CONDITIONS.__getitem__, chosen)])
    [[last]] = (await auditor.sql("SELECT max(seq) FROM events")).rows
    if after is None:
        before = f"SELECT seq FROM events WHERE {where} ORDER BY seq DESC LIMIT 1 OFFSET {lines:d}"
        found = (await auditor.sql(before, chosen | {"after": 0, "last": last})).rows
        after = found[0][0] if found else 0
    query = f"SELECT * {'' if as_json else 'EXCLUDE (body)'} FROM events WHERE {where} ORDER BY seq"
    while True:
        try:
            if last > after:
                request = r.Sql(query, chosen | {"after": after, "last": last}, "json")
                async with aclosing(auditor.pages(request)) as pages:
                    async for page in pages:
                        for row in from_json(page.rows, list[list[Any]], exact=True):
                            event = dict(zip(page.columns, row, strict=True))
                            sys.stdout.buffer.write((json_line if as_json else _line)(event))
                            after = event["seq"]
                        sys.stdout.buffer.flush()
                after = last
            if not follow:
                return
            await asyncio.sleep(_REST_SECONDS)
            last = await auditor.wait(after)
        except Refused as error:
            # It outlasts a restart of the service, and goes on where it was.
            if not follow or error.verdict.code not in ("behind", "query_failed"):
                raise
            click.echo(f"batonlog: {cell(str(error))}; trying again", err=True)
            await asyncio.sleep(1)
