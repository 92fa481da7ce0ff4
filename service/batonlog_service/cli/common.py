"""What commands share: their options, their connection, and their exit status."""

import sys
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import IO, Any

import click

from batonlog import Agent, BatonlogError, Pending
from batonlog.threads import run_loop
from batonlog_events.state import ADMIN
from batonlog_service.cli.output import printable

EXIT_REFUSED, EXIT_PENDING = 1, 3

Command = Callable[..., Any]
AsyncCommand = Callable[..., Coroutine[Any, Any, int | None]]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
url_option = click.option("--url", envvar="BATONLOG_URL", help="The broker, from another machine.")
creds_option = click.option(
    "--creds", envvar="BATONLOG_CREDS", metavar="FILE", help="The agent's key."
)
data_option = click.option(
    "--data",
    metavar="FOLDER",
    callback=lambda context, _, value: value or context.find_root().obj,
    help="The workspace's folder. [default: $BATONLOG_DATA, or .batonlog]",
)


class Failure(click.ClickException):
    """Ends a command with status 1, in the words of any other failure, from anywhere in it."""

    def show(self, file: IO[Any] | None = None) -> None:
        click.echo(f"batonlog: {self.message}", file, err=True)


def exit_with(run: Callable[[], int | None]) -> None:
    try:
        status = run()
    except (BatonlogError, OSError) as error:
        if isinstance(error, BrokenPipeError):
            raise
        click.echo(f"batonlog: {printable(str(error), keep_lines=True)}", err=True)
        status = EXIT_PENDING if isinstance(error, Pending) else EXIT_REFUSED
    sys.exit(status or 0)


def as_agent(timeout: float | None = 30.0) -> Callable[[AsyncCommand], Command]:
    """Adds the options that say who acts and where, and passes the connected `Agent` first."""

    def decorate(function: AsyncCommand) -> Command:
        @click.option(
            "--as", "acting_as", metavar="NAME", help="Act as this agent. [default: admin]"
        )
        @data_option
        @url_option
        @creds_option
        @click.option(
            "--timeout",
            type=click.FloatRange(0, min_open=True),
            default=timeout,
            metavar="SECONDS",
            help=f"How long to wait. [default: {f'{timeout:g}' if timeout else 'no limit'}]",
        )
        @wraps(function)
        def command(
            acting_as: str | None,
            data: str | None,
            url: str | None,
            creds: str | None,
            timeout: float | None,
            **options: Any,
        ) -> None:
            me = Agent(
                acting_as or (None if creds else ADMIN),
                url=url,
                creds=creds,
                data=data,
                timeout=timeout or float("inf"),
            )

            async def run() -> int | None:
                try:
                    return await function(me, **options)
                finally:
                    await me.close()

            exit_with(lambda: run_loop(run()))

        return command

    return decorate
