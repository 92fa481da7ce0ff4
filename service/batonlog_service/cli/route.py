"""Cases declared as steps."""

from pathlib import Path
from typing import Any

import click

from batonlog import Agent, BatonlogError, Refused, Route
from batonlog.encoding import converted
from batonlog.routes import Plan
from batonlog.task import child_id
from batonlog_events.protocol import HandoffView, ShowQuery
from batonlog_events.state import ADMIN, ROUTER
from batonlog_service.cli.common import as_agent, json_option
from batonlog_service.cli.files import OLD_FILE
from batonlog_service.cli.offer import JsonValue, id_option, send_offer, wait_option
from batonlog_service.cli.output import print_json, print_table, printable
from batonlog_service.cli.work import lease_option, serve_until_signalled
from batonlog_service.router import LEASE_SECONDS, enrol, router_agent, router_worker
from batonlog_service.workspace import Workspace

_file_argument = click.argument("file", type=OLD_FILE)


@click.group()
def route() -> None:
    """Check, start and follow cases that are declared as steps."""


@route.command()
@_file_argument
@json_option
def check(file: Path, as_json: bool) -> None:
    """Read a route's TOML file, and list its steps. Needs no service."""
    declared = Route.load(file)
    if as_json:
        print_json(declared)
    else:
        rows = ([s.name, s.to, " ".join(declared.awaited_by(s)), s.goal] for s in declared.steps)
        print_table(["step", "to", "after", "goal"], rows)


@route.command()
@_file_argument
@click.option("--input", type=JsonValue(), help="For every step: a JSON value, or @FILE.")
@id_option
@wait_option
@json_option
@as_agent(timeout=None)
async def start(
    me: Agent, file: Path, input: Any, handoff: str | None, wait: bool, as_json: bool
) -> int:
    """Start a route, and print its handoff's ID. It goes on after this command has ended."""
    brief, terms = Route.load(file).offer(input)
    named = {} if handoff is None else {"handoff": handoff}
    return await send_offer(me, {"to": ROUTER, "brief": brief, **named, **terms}, wait, as_json)


@route.command()
@click.argument("handoff")
@json_option
@as_agent()
async def show(me: Agent, handoff: str, as_json: bool) -> None:
    """Show where each step of a started route stands."""
    root = await me.show(handoff)
    payload = root.brief.payload
    if not (isinstance(payload, dict) and "route" in payload):
        raise BatonlogError(f"the handoff {handoff!r} is not a route; use `batonlog show`")
    steps = []
    for step in converted(payload, Plan).route.steps:
        row = {"step": step.name, "handoff": (child := child_id(handoff, step.name))}
        try:
            view = await me.query(ShowQuery(child), HandoffView)
            row |= {"state": view.state, "recipient": view.recipient}
            row |= {"responsible": view.responsible, "reason": view.reason, "result": view.result}
        except Refused as refused:
            if refused.code != "unknown_handoff":
                raise
            row |= {"state": "not started", "recipient": step.to}
        steps.append(row)
    if as_json:
        print_json({"id": root.id, "state": root.state, "reason": root.reason, "steps": steps})
        return
    click.echo(printable(f"{root.id}: {root.state}" + (f": {root.reason}" if root.reason else "")))
    columns = ["step", "state", "recipient", "responsible", "reason"]
    print_table(columns, ([row.get(column) for column in columns] for row in steps))


@route.command()
@lease_option(LEASE_SECONDS)
@as_agent()
async def serve(me: Agent, lease: float) -> None:
    """Carry routes, as `batonlog serve` does by itself. Any number may run."""
    if me.name == ADMIN:
        workspace = Workspace(me.address.folder, click.get_current_context().params["url"])
        if not await enrol(workspace):
            raise BatonlogError(f"the agent {ROUTER} has been revoked")
        me = router_agent(workspace)
    elif me.name != ROUTER:
        raise click.UsageError(f"routes are carried by the agent {ROUTER}, not by {me.name}")
    async with me:
        click.echo("ready router")
        await serve_until_signalled(router_worker(me, lease))
