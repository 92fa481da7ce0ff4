"""Tracing an effect, a result or a claim to its causes."""

import click

from batonlog import Agent
from batonlog_events.protocol import StatusQuery, StatusView
from batonlog_projections.drawing import mermaid, prov_json, tree_lines
from batonlog_service.auditor import Auditor
from batonlog_service.cli.common import as_agent
from batonlog_service.cli.output import print_json, printable


@click.command()
@click.argument("handoff", required=False)
@click.option("--effect", metavar="KEY", help="The latest run of this effect of the case.")
@click.option("--claim", metavar="ID", help="This claim of the case.")
@click.option("--seq", type=click.IntRange(1), help="The effect or result with this `seq`.")
@click.option("--format", "form", type=click.Choice(["tree", "json", "mermaid", "prov"]))
@click.option("--json", "form", flag_value="json", help="The same as --format json.")
@as_agent()
async def why(
    me: Agent,
    handoff: str | None,
    effect: str | None,
    claim: str | None,
    seq: int | None,
    form: str | None,
) -> None:
    """Trace a handoff's result, an effect or a claim back to all that it rests on."""
    if (handoff is None) == (seq is None) or [effect, claim, seq].count(None) < 2:
        raise click.UsageError("give HANDOFF, with at most one of --effect and --claim; or --seq")
    graph = await Auditor(me).why(handoff, effect=effect, claim=claim, seq=seq)
    if form == "json":
        print_json(graph)
    elif form == "prov":
        print_json(prov_json(graph, (await me.query(StatusQuery(), StatusView)).workspace))
    elif form == "mermaid":
        click.echo(mermaid(graph))
    else:
        click.echo("\n".join(map(printable, tree_lines(graph))))
