"""Running the whole service."""

import asyncio
import os
import signal
import sys
import threading
from contextlib import suppress

import click

from batonlog_service import logs
from batonlog_service.broker.recovery import restart_after_full_disk
from batonlog_service.cli.common import Command, data_option, exit_with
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


_EXIT_SECONDS = 3.0


@click.command()
@click.option("--port", type=_PORT, default=4222, help="For agents; 0 picks a free one.")
@click.option("--http-port", type=_PORT, default=HTTP_PORT, help="For HTTP; 0 picks a free one.")
@log_options
@data_option
def serve(port: int, http_port: int, log_format: str, log_level: str, data: str | None) -> None:
    """Run the broker, the aggregator and the projector, on loopback."""
    workspace = Workspace(data)
    watching: list[asyncio.Task[None]] = []

    def announce(running: Running) -> None:
        def restart_broker() -> None:
            with suppress(ProcessLookupError):
                os.kill(running.pids["nats"], signal.SIGKILL)

        if "nats" in running.pids:
            watching.append(asyncio.create_task(restart_after_full_disk(workspace, restart_broker)))
        click.echo(f"ready {','.join(running.urls)} {running.http} {workspace.folder}")

    def run() -> None:
        try:
            with locked(workspace) as lock:

                async def supervise() -> None:
                    try:
                        await Supervisor(workspace, lock, port, http_port).run(announce)
                    finally:
                        # The children have ended. Nothing that still tries to reach them may
                        # keep this process, and so the folder's lock, alive.
                        last_resort = threading.Timer(
                            _EXIT_SECONDS, os._exit, [sys.exc_info()[1] is not None]
                        )
                        last_resort.daemon = True
                        last_resort.start()

                workspace.create()
                asyncio.run(supervise())
        except OSError as error:
            raise Fatal(f"can't use {workspace.folder}: {error}") from None

    logs.log_as("serve", log_format, log_level)
    exit_with(run)
