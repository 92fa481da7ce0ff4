"""Who may do what."""

from pathlib import Path
from typing import Any

import click

from batonlog import Agent
from batonlog.encoding import new_id
from batonlog_events import events
from batonlog_events.protocol import CanQuery, GrantsQuery, GrantView, Permission
from batonlog_service import policy as policies
from batonlog_service.cli.common import EXIT_REFUSED, POSITIVE_SECONDS, as_agent, json_option
from batonlog_service.cli.files import OLD_FILE
from batonlog_service.cli.output import print_json, print_table, printable, time_text


class _AddByDefault(click.Group):
    """`grant TO ACTION OBJECT` is short for `grant add TO ACTION OBJECT`."""

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        if arguments and arguments[0] not in (*self.commands, "-h", "--help"):
            arguments = ["add", *arguments]
        return super().parse_args(context, arguments)


@click.group(cls=_AddByDefault)
def grant() -> None:
    """Give a right with `grant TO ACTION OBJECT`, or list and revoke them."""


@grant.command()
@click.argument("to")
@click.argument("action")
@click.argument("object")
@click.option("--may", type=click.Choice(["do", "delegate"]), default="do", show_default=True)
@click.option("--approval", metavar="ROLE", help="Each effect needs approval by this role.")
@click.option("--expires-in", type=POSITIVE_SECONDS, help="[default: never]")
@click.option("--id", "grant", help="The grant's ID. With one, the command is safe to repeat.")
@json_option
@as_agent()
async def add(me: Agent, grant: str | None, as_json: bool, **terms: Any) -> None:
    """Let an agent, or role:NAME, do ACTION on OBJECT. In both, * matches anything."""
    event = events.Grant(id=new_id(), grant=grant or new_id(), **terms)
    await me.apply(event)
    if as_json:
        print_json({"grant": event.grant})
    else:
        click.echo(printable(f"granted {event.grant}: {policies.describe(event)}"))


@grant.command()
@click.argument("grant")
@as_agent()
async def revoke(me: Agent, grant: str) -> None:
    """Withdraw a grant. No effect rests on it from this verdict on."""
    await me.apply(events.RevokeGrant(id=new_id(), grant=grant))
    click.echo(printable(f"revoked {grant}"))


@grant.command("list")
@json_option
@as_agent()
async def list_grants(me: Agent, as_json: bool) -> None:
    """List the live grants: all for an auditor or admin, otherwise your own."""
    grants = await me.query(GrantsQuery(), list[GrantView])
    if as_json:
        print_json(grants)
        return
    rows = (
        [g.grant, g.to, g.may, g.action, g.object, g.approval, time_text(g.expires_at)]
        for g in grants
    )
    print_table(["grant", "to", "may", "action", "object", "approval", "expires"], rows)


@click.group()
def policy() -> None:
    """Keep grants in a TOML file."""


@policy.command()
@click.argument("file", type=OLD_FILE)
@click.option("--yes", "-y", is_flag=True, help="Do not ask before applying.")
@click.option("--dry-run", is_flag=True, help="Only show the difference.")
@as_agent()
async def apply(me: Agent, file: Path, yes: bool, dry_run: bool) -> int:
    """Show how FILE differs from the grants that a policy made, then make them match it."""
    plan = await policies.plan(me, policies.read_policy(file))
    for sign, colour, grants in (("+", "green", plan.to_add), ("-", "red", plan.to_revoke)):
        for item in grants:
            click.secho(printable(f"{sign} {policies.describe(item)}"), fg=colour)
    click.echo(
        f"{len(plan.to_add)} to add, {len(plan.to_revoke)} to revoke, {plan.unchanged} unchanged"
        + (f"; {plan.unmanaged} given outside a policy stay as they are" if plan.unmanaged else "")
    )
    if dry_run or not (plan.to_add or plan.to_revoke):
        return 0
    try:
        if not yes:
            click.confirm("Apply?", abort=True, err=True)
    except click.Abort:
        click.echo("\nnothing was applied; --yes applies without asking", err=True)
        return EXIT_REFUSED
    await policies.carry_out(me, plan)
    click.echo("applied")
    return 0


@click.command()
@click.argument("agent")
@click.argument("action")
@click.argument("object")
@click.option("--handoff", help="Also check its holder, scope, chain and evidence.")
@json_option
@as_agent()
async def can(
    me: Agent, agent: str, action: str, object: str, handoff: str | None, as_json: bool
) -> int:
    """Explain whether the gate would let AGENT do ACTION on OBJECT, without acting."""
    answer = await me.query(CanQuery(action, object, agent, handoff), Permission)
    if as_json:
        print_json(answer)
        return 0 if answer.allowed else EXIT_REFUSED
    approval = " and ".join(answer.approval_roles)
    click.echo(
        ("yes" + (approval and f", with approval by {approval}")) if answer.allowed else "no"
    )
    for check in answer.checks:
        detail = ", ".join(check.grants) if check.passed else f"{check.code}: {check.message}"
        mark = "ok  " if check.passed else "FAIL"
        click.echo(printable(f"  {mark} {check.check}{detail and ': '}{detail}"))
    if handoff is None:
        click.echo("  An effect also needs the handoff's scope and chain; --handoff checks those.")
    return 0 if answer.allowed else EXIT_REFUSED
