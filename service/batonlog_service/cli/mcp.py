"""One agent as an MCP server."""

import signal

import click

from batonlog import Agent
from batonlog.extras import needing
from batonlog.threads import run_loop
from batonlog_service.cli.common import creds_option, data_option, url_option

_DEFAULT_PORT = 8931


@click.command()
@click.option("--as", "name", metavar="NAME", help="The agent that the model acts as.")
@data_option
@url_option
@creds_option
@click.option("--read-only", is_flag=True, help="Offer only the tools that change nothing.")
@click.option("--http", is_flag=True, help="Serve streamable HTTP on loopback, with tokens.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help=f"Implies --http; 0 picks a free one. [default: {_DEFAULT_PORT}]",
)
def mcp(
    name: str | None,
    data: str | None,
    url: str | None,
    creds: str | None,
    read_only: bool,
    http: bool,
    port: int | None,
) -> None:
    """Let a model act as an agent, through MCP: over stdio, or with --http."""
    # Other commands default to admin. A model must never get that by an oversight.
    if not (name or creds):
        raise click.UsageError("say with --as NAME which agent the model is")
    if http and port is None:
        port = _DEFAULT_PORT
    agent = Agent(name, url=url, creds=creds, data=data, via="mcp", exact=True)
    # The library reads stdin in a thread that can't be cancelled, and there is nothing to save.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    run_loop(_serve(agent, read_only, port))


async def _serve(agent: Agent, read_only: bool, port: int | None) -> None:
    with needing("batonlog[mcp]"):
        from batonlog_service.doors.mcp import transports
        from batonlog_service.doors.mcp.server import mcp_server
    from batonlog_service.doors.serving import HttpServer
    from batonlog_service.doors.tokens import Tokens
    from batonlog_service.endpoints import LOOPBACK, Endpoint
    from batonlog_service.workspace import Workspace

    # The key must be there. The service may come later: tools say so until it does.
    agent.address.credentials()
    server = mcp_server(agent, read_only)
    try:
        if port is None:
            await transports.serve_stdio(server)
            return
        listening = Endpoint(LOOPBACK, port).listen()
        app = transports.http_app(server, Tokens(Workspace(agent.address.folder)), agent.name)
        click.echo(f"ready http://{LOOPBACK}:{listening.getsockname()[1]}{transports.PATH}")
        await HttpServer(app).serve([listening])
    finally:
        await agent.close()
