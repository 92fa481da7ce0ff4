"""Any program as an agent."""

import asyncio
import logging
import os
import shutil
import signal
from collections.abc import Callable

import click

from batonlog import Agent
from batonlog.worker import Worker
from batonlog_service.cli.common import Command, Seconds, as_agent
from batonlog_service.cli.output import printable
from batonlog_service.program import Output, Program


def lease_option(default: float) -> Callable[[Command], Command]:
    return click.option(
        "--lease",
        type=Seconds(0, 86400, min_open=True),
        default=default,
        help=f"How soon work is offered again if this process dies. [default: {default:g}]",
    )


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option("--concurrency", type=click.IntRange(1, 10_000), default=1, show_default=True)
@lease_option(30)
@click.option(
    "--grace",
    type=Seconds(0, 86400),
    default=8,
    help="How long running programs get to finish after SIGTERM. [default: 8]",
)
@click.option(
    "--output",
    type=click.Choice(["auto", "json", "text"]),
    default="auto",
    help="How to read standard output. [default: auto, JSON if it is and text otherwise]",
)
@click.option(
    "--retry-on",
    type=click.IntRange(1, 255),
    multiple=True,
    metavar="STATUS",
    help="On this exit status, have the handoff offered again. May repeat.",
)
@as_agent()
async def work(
    me: Agent,
    command: tuple[str, ...],
    concurrency: int,
    lease: float,
    grace: float,
    output: Output,
    retry_on: tuple[int, ...],
) -> None:
    """Make any program an agent, by running it for each handoff.

    batonlog work --as NAME -- COMMAND [ARGUMENT]...

    It gets the brief as JSON on standard input. Its standard output is the result, and a non-zero
    exit status fails the handoff. No shell is involved.
    """
    if shutil.which(command[0]) is None:
        raise click.UsageError(
            f"{command[0]!r} is not a program that can be run; for a shell line, use `sh -c LINE`"
        )
    # So that the program's own `batonlog` commands reach the same workspace.
    given = click.get_current_context().params
    environment = {**os.environ, "BATONLOG_DATA": str(me.address.folder)}
    environment |= {f"BATONLOG_{n.upper()}": given[n] for n in ("url", "creds") if given[n]}

    def pass_on(text: str) -> None:
        click.echo(printable(text, keep_lines=True), err=True, nl=False)

    program = Program(command, environment, pass_on, output, retry_on)
    await serve_until_signalled(
        Worker(me, program, concurrency=concurrency, lease=lease, grace=grace)
    )


async def serve_until_signalled(worker: Worker) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, worker.stop)
    await worker.serve()
