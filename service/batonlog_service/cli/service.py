"""Running the whole service."""

import asyncio

import click

from batonlog_service import logs
from batonlog_service.cli.common import Command, data_option
from batonlog_service.supervisor import Running, Supervisor, locked
from batonlog_service.workspace import Fatal, Workspace

_PORT = click.IntRange(0, 65535)
HTTP_PORT = 8642


def log_options(command: Command) -> Command:
    for option, setting, choices, default in (
        ("--log-format", logs.FORMAT_SETTING, logs.FORMATS, "text"),
        ("--log-level", logs.LEVEL_SETTING, logs.LEVELS, "warning"),
    ):
        kind = click.Choice(choices, case_sensitive=False)
        command = click.option(
            option, type=kind, default=default, envvar=setting, show_default=True, show_envvar=True
        )(command)
    return command


@click.command()
@click.option(
    "--port", type=_PORT, default=4222, show_default=True, help="For agents; 0 picks a free one."
)
@click.option(
    "--http-port",
    type=_PORT,
    default=HTTP_PORT,
    show_default=True,
    help="For HTTP; 0 picks a free one.",
)
@log_options
@data_option
def serve(port: int, http_port: int, log_format: str, log_level: str, data: str | None) -> None:
    """Run the whole service, on loopback."""
    workspace = Workspace(data)

    def announce(running: Running) -> None:
        click.echo(f"ready {','.join(running.urls)} {running.http} {workspace.folder}")

    logs.log_as("serve", log_format, log_level)
    try:
        with locked(workspace) as lock:
            workspace.create()
            asyncio.run(Supervisor(workspace, lock, port, http_port).run(announce))
    except OSError as error:
        raise Fatal(f"can't use {workspace.folder}: {error}") from None
