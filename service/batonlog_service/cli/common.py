"""What commands share: their options, their connection, and their exit status."""

import math
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any

import click

from batonlog import Agent
from batonlog.threads import run_loop
from batonlog_events.state import ADMIN

EXIT_REFUSED, EXIT_PENDING, EXIT_INTERRUPTED = 1, 3, 130

Command = Callable[..., Any]
AsyncCommand = Callable[..., Coroutine[Any, Any, int | None]]


class Seconds(click.FloatRange):
    """Click's ranges let `nan` through."""

    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(seconds := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number", param, ctx)
        return seconds


POSITIVE_SECONDS = Seconds(0, min_open=True)


def _not_empty(context: click.Context, _: object, value: str | None) -> str | None:
    """Else a script's unset variable would make it act as admin."""
    if value == "":
        raise click.BadParameter("it is empty")
    return value


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
url_option = click.option(
    "--url", envvar="BATONLOG_URL", metavar="URLS", help="The broker, from another machine."
)
creds_option = click.option(
    "--creds", envvar="BATONLOG_CREDS", metavar="FILE", callback=_not_empty, help="The agent's key."
)
data_option = click.option(
    "--data",
    metavar="FOLDER",
    callback=lambda context, _, value: value or context.find_root().obj,
    help="The workspace's folder. [default: $BATONLOG_DATA, or .batonlog]",
)


def as_agent(timeout: float | None = 30.0) -> Callable[[AsyncCommand], Command]:
    """Adds the options that say who acts and where, and passes the connected `Agent` first."""

    def decorate(function: AsyncCommand) -> Command:
        @click.option(
            "--as",
            "acting_as",
            metavar="NAME",
            callback=_not_empty,
            help="Act as this agent. [default: admin]",
        )
        @data_option
        @url_option
        @creds_option
        @click.option(
            "--timeout",
            type=POSITIVE_SECONDS,
            default=timeout,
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
        ) -> int | None:
            me = Agent(
                acting_as or (None if creds else ADMIN),
                url=url,
                creds=creds,
                data=data,
                timeout=timeout or float("inf"),
                exact=True,
            )

            async def run() -> int | None:
                try:
                    return await function(me, **options)
                finally:
                    await me.close()

            return run_loop(run())

        return command

    return decorate
