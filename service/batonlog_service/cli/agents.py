"""Registering and revoking agents."""

import click

from batonlog import Agent, Refused
from batonlog.encoding import new_id
from batonlog_events import events
from batonlog_events.protocol import AgentsQuery, AgentView
from batonlog_service import registry
from batonlog_service.cli.common import EXIT_REFUSED, as_agent, json_option
from batonlog_service.cli.output import print_json, print_table, printable
from batonlog_service.workspace import Workspace

_role_option = click.option("--role", "roles", multiple=True, metavar="ROLE", help="May repeat.")
_senders_option = click.option(
    "--accepts-from",
    multiple=True,
    metavar="SENDER",
    help="Take offers only from this agent or role:NAME. May repeat.",
)


@click.group()
def agent() -> None:
    """Add, list, change and revoke agents."""


@agent.command()
@click.argument("names", nargs=-1, required=True)
@_role_option
@_senders_option
@json_option
@as_agent()
async def add(
    me: Agent,
    names: tuple[str, ...],
    roles: tuple[str, ...],
    accepts_from: tuple[str, ...],
    as_json: bool,
) -> int:
    """Register agents, and write each one's key to a .creds file."""
    workspace, status = Workspace(me.address.folder), 0
    for name in names:
        try:
            path = await registry.add_agent(me, workspace, name, roles, accepts_from)
        except Refused as refused:
            click.echo(f"batonlog: {printable(str(refused))}", err=True)
            status = EXIT_REFUSED
            continue
        if as_json:
            print_json({"name": name, "creds": str(path)})
        else:
            click.echo(f"added {name}: {path}")
    return status


@agent.command()
@click.argument("agent_name", metavar="NAME")
@as_agent()
async def revoke(me: Agent, agent_name: str) -> None:
    """Remove an agent for good. What it holds goes to the next responsible party."""
    await me.apply(events.Revoke(id=new_id(), name=agent_name))
    click.echo(f"revoked {agent_name}")


@agent.command()
@click.argument("agent_name", metavar="NAME")
@as_agent()
async def rotate(me: Agent, agent_name: str) -> None:
    """Replace an agent's key. Running agents pick the new .creds file up by themselves."""
    path = await registry.rotate_key(me, Workspace(me.address.folder), agent_name)
    click.echo(f"rotated {agent_name}: {path}")


@agent.command("set")
@click.argument("agent_name", metavar="NAME")
@_role_option
@click.option("--no-roles", is_flag=True, help="Take all its roles away.")
@_senders_option
@click.option("--accepts-anyone", is_flag=True, help="Take offers from every sender.")
@as_agent()
async def configure(
    me: Agent,
    agent_name: str,
    roles: tuple[str, ...],
    no_roles: bool,
    accepts_from: tuple[str, ...],
    accepts_anyone: bool,
) -> None:
    """Replace an agent's roles, or whom it takes offers from."""
    if not (roles or no_roles or accepts_from or accepts_anyone):
        raise click.UsageError("give --role, --no-roles, --accepts-from or --accepts-anyone")
    if (roles and no_roles) or (accepts_from and accepts_anyone):
        raise click.UsageError("--no-roles excludes --role, and --accepts-anyone --accepts-from")
    event = events.Configure(
        id=new_id(),
        name=agent_name,
        roles=list(roles) if roles or no_roles else None,
        accepts_from=list(accepts_from) if accepts_from or accepts_anyone else None,
    )
    await me.apply(event)
    click.echo(f"changed {agent_name}")


@agent.command("list")
@json_option
@as_agent()
async def list_agents(me: Agent, as_json: bool) -> None:
    """List the agents, revoked ones too."""
    agents = await me.query(AgentsQuery(), list[AgentView])
    if as_json:
        print_json(agents)
        return
    print_table(
        ["name", "roles", "accepts from", "status"],
        (
            [
                a.name,
                " ".join(a.roles),
                " ".join(a.accepts_from),
                "revoked" if a.revoked else "active",
            ]
            for a in agents
        ),
    )
