"""A2A both ways."""

import logging
from pathlib import Path
from urllib.parse import urlsplit

import click

from batonlog import Agent
from batonlog.extras import needing
from batonlog.threads import run_loop
from batonlog_events.protocol import AgentsQuery, AgentView
from batonlog_events.state import ADMIN, ROLE_PREFIX
from batonlog_service.cli.common import as_agent, data_option
from batonlog_service.cli.files import OLD_FILE
from batonlog_service.cli.work import lease_option, serve_until_signalled
from batonlog_service.endpoints import Endpoint
from batonlog_service.workspace import Fatal, Workspace

_PORT = 7440


@click.group()
def a2a() -> None:
    """Serve an agent over A2A, or make a remote A2A agent a recipient."""


def _web_address(_: click.Context, __: click.Parameter, url: str | None) -> str | None:
    try:
        if url is None or ((split := urlsplit(url)).scheme in ("http", "https") and split.hostname):
            return url
    except ValueError:
        pass
    raise click.BadParameter(f"{url!r} is no http:// or https:// address")


async def _require_known(workspace: Workspace, recipient: str, anonymous: str | None) -> None:
    async with Agent(ADMIN, data=workspace.folder) as admin:
        agents = [a for a in await admin.query(AgentsQuery(), list[AgentView]) if not a.revoked]
    names = {agent.name for agent in agents}
    roles = {ROLE_PREFIX + role for agent in agents for role in agent.roles}
    if recipient not in names | roles:
        raise Fatal(f"there is no agent or role {recipient!r}; see `batonlog agent add`")
    if anonymous is not None and anonymous not in names:
        raise Fatal(f"there is no agent {anonymous!r}; see `batonlog agent add`")


@a2a.command()
@click.argument("recipient")
@click.option(
    "--listen",
    default=f"127.0.0.1:{_PORT}",
    show_default=True,
    metavar="HOST:PORT",
    help="Port 0 picks a free one.",
)
@click.option(
    "--public-url",
    metavar="URL",
    callback=_web_address,
    help="What the card tells callers, such as the address of a TLS proxy in front.",
)
@click.option(
    "--card",
    "card_path",
    type=OLD_FILE,
    help="JSON with fields for the agent card: description, skills and so on.",
)
@click.option(
    "--anonymous-as",
    "anonymous",
    metavar="NAME",
    help="Let callers without a token act as this agent. They all see each other's tasks.",
)
@data_option
def serve(
    recipient: str,
    listen: str,
    public_url: str | None,
    card_path: Path | None,
    anonymous: str | None,
    data: str | None,
) -> None:
    """Serve RECIPIENT, an agent or role:NAME, as an A2A agent.

    Each caller sends a token from `batonlog token add`, and is that token's agent in the ledger.
    """
    with needing("batonlog[a2a]"):
        from batonlog_service.a2a.app import a2a_app, serve_app
        from batonlog_service.a2a.card import read_card

    try:
        endpoint = Endpoint.parse(listen, _PORT)
        card = read_card(card_path) if card_path else None
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if not (endpoint.is_loopback or public_url):
        raise click.UsageError("beyond loopback, give the --public-url that callers reach")
    if anonymous == ADMIN:
        raise click.UsageError("add an agent for anonymous callers; they must not be admin")
    workspace = Workspace(data)

    async def run() -> None:
        await _require_known(workspace, recipient, anonymous)
        listening = endpoint.listen()
        bound = endpoint._replace(port=listening.getsockname()[1])
        url = public_url or f"http://{bound}/"
        names = bound.host, urlsplit(url).hostname or ""
        hosts = [f"[{name}]" if ":" in name else name for name in names]
        app = a2a_app(workspace, recipient, url, card=card, anonymous=anonymous, hosts=hosts)
        await serve_app(app, listening, lambda: click.echo(f"ready http://{bound}/"))

    # The library logs every bad request, with the caller's own text.
    logging.getLogger("a2a").setLevel(logging.CRITICAL)
    run_loop(run())


@a2a.command()
@click.argument("address", metavar="URL", callback=_web_address)
@click.option(
    "--token",
    envvar="BATONLOG_A2A_TOKEN",
    show_envvar=True,
    help="A bearer token for the remote agent. Prefer the variable: others can read arguments.",
)
@click.option("--concurrency", type=click.IntRange(1, 10_000), default=16, show_default=True)
@lease_option(30)
@as_agent()
async def bridge(
    me: Agent, address: str, token: str | None, concurrency: int, lease: float
) -> None:
    """Have the A2A agent at URL do the work that is offered to the agent --as NAME."""
    from batonlog.a2a import Bridge

    if me.name == ADMIN:
        raise click.UsageError("say with --as which agent stands for the remote one")
    token = token and token.strip()
    await serve_until_signalled(
        Bridge(me, address, token=token, concurrency=concurrency, lease=lease)
    )
