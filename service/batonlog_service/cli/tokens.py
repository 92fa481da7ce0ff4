"""Bearer tokens for the HTTP, MCP and A2A doors."""

import click
import msgspec

from batonlog import Agent
from batonlog_service.cli.common import Seconds, as_agent, data_option, json_option
from batonlog_service.cli.output import print_json, print_table, time_text
from batonlog_service.doors.tokens import Tokens
from batonlog_service.workspace import Workspace

_TEN_YEARS = 10 * 366 * 86400


@click.group()
def token() -> None:
    """Add, list and revoke bearer tokens for HTTP, MCP and A2A."""


@token.command()
@click.argument("agent_name", metavar="NAME")
@click.option("--label", help="What it is for; `token list` shows it.")
@click.option(
    "--expires-in",
    type=Seconds(0, _TEN_YEARS, min_open=True),
    metavar="SECONDS",
    help="[default: never]",
)
@json_option
@as_agent()
async def add(
    me: Agent, agent_name: str, label: str | None, expires_in: float | None, as_json: bool
) -> None:
    """Print a new token that acts as an agent. It is shown this once."""
    folder = me.address.folder
    # A token is only as good as the key behind it, so that key must be here, and work.
    async with me if me.name == agent_name else Agent(agent_name, data=folder) as agent:
        await agent.inbox(limit=1)
    secret, kept = Tokens(Workspace(folder)).add(agent_name, label, expires_in)
    if as_json:
        print_json({"token": secret, **msgspec.structs.asdict(kept)})
    else:
        click.echo(secret)


@token.command("list")
@json_option
@data_option
def list_tokens(as_json: bool, data: str | None) -> None:
    """List the tokens, revoked and expired ones too."""
    tokens = Tokens(Workspace(data)).all()
    if as_json:
        print_json([msgspec.structs.asdict(t) | {"status": t.status} for t in tokens])
        return
    print_table(
        ["id", "agent", "status", "created", "expires", "label"],
        (
            [t.id, t.agent, t.status, _when(t.created_at), _when(t.expires_at), t.label]
            for t in tokens
        ),
    )


@token.command()
@click.argument("which", metavar="ID_OR_TOKEN")
@data_option
def revoke(which: str, data: str | None) -> None:
    """End a token at once. The agent, its key and its other tokens stay."""
    revoked = Tokens(Workspace(data)).revoke(which)
    click.echo(f"revoked the token {revoked.id} of {revoked.agent}")


def _when(milliseconds: int | None) -> str:
    return time_text(milliseconds) if milliseconds else "never"
