"""Logging in to the web console."""

import webbrowser

import click

from batonlog import Agent
from batonlog.errors import Unreachable, refusal
from batonlog.threads import run_loop
from batonlog_events.protocol import (
    AgentsQuery,
    AgentView,
    ApprovalsQuery,
    ApprovalView,
    GrantsQuery,
    GrantView,
)
from batonlog_events.rules.access import AUDITOR_ROLE
from batonlog_events.state import ADMIN
from batonlog_service.cli.common import data_option
from batonlog_service.supervisor import Running
from batonlog_service.web.console.logins import TICKET_SECONDS, Logins
from batonlog_service.workspace import Workspace


async def _require_a_page(workspace: Workspace, name: str) -> None:
    """Only to say so early: the service checks each request that the console makes."""
    async with Agent(name, data=workspace.folder) as me:
        if await me.query(ApprovalsQuery(limit=1), list[ApprovalView]) or name == ADMIN:
            return
    async with Agent(ADMIN, data=workspace.folder) as admin:
        agents = await admin.query(AgentsQuery(), list[AgentView])
        grants = await admin.query(GrantsQuery(), list[GrantView])
    roles = {role for agent in agents if agent.name == name for role in agent.roles}
    if roles.isdisjoint({AUDITOR_ROLE, *(grant.approval for grant in grants)}):
        raise refusal(
            "not_auditor",
            f"{name} has neither the role {AUDITOR_ROLE} nor one that a grant names for approval",
        )


@click.command()
@click.option("--as", "name", default=ADMIN, metavar="NAME", help="Who logs in. [default: admin]")
@click.option(
    "--base",
    envvar="BATONLOG_CONSOLE_URL",
    metavar="URL",
    help="Where the browser reaches the service. [default: where `serve` listens]",
)
@click.option("--open", "launch", is_flag=True, help="Also open the link in the browser.")
@data_option
def console(name: str, base: str | None, launch: bool, data: str | None) -> None:
    """Print a link that logs in to the web console, once."""
    workspace = Workspace(data)
    run_loop(_require_a_page(workspace, name))
    running = Running.read(workspace)
    if not (address := base or (running and running.http)):
        raise Unreachable("`serve` is not running here; give the console's address by --base")
    click.echo(link := Logins(workspace).link(address, name))
    minutes = TICKET_SECONDS // 60
    click.echo(f"It logs in as {name}, once, within {minutes} minutes.", err=True)
    if launch:
        webbrowser.open(link)
