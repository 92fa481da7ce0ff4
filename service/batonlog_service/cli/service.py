"""Running the service, and asking how it is."""

import asyncio
import gc
import logging
import signal
import socket
from collections.abc import Callable, Coroutine
from typing import Any

import click
import msgspec

from batonlog import Agent, Pending
from batonlog.threads import run_loop
from batonlog_events.protocol import AuditQuery, StatusQuery, StatusView
from batonlog_service.cli.common import as_agent, data_option, exit_with, json_option
from batonlog_service.cli.output import print_fields, print_json
from batonlog_service.supervisor import Running, Supervisor, locked
from batonlog_service.workspace import EXIT_FATAL, Fatal, Workspace

log = logging.getLogger("batonlog")

_PORT = click.IntRange(0, 65535)


def _log_as(role: str) -> None:
    logging.basicConfig(format=f"%(asctime)s {role} %(levelname)s %(message)s")


@click.command()
@click.option("--port", type=_PORT, default=4222, help="For agents; 0 picks a free one.")
@click.option("--http-port", type=_PORT, default=8642, help="For HTTP; 0 picks a free one.")
@data_option
def serve(port: int, http_port: int, data: str | None) -> None:
    """Run the broker, the aggregator and the projector, on loopback."""
    workspace = Workspace(data)

    def announce(running: Running) -> None:
        click.echo(f"ready {','.join(running.urls)} {running.http} {workspace.folder}")

    def run() -> None:
        try:
            with locked(workspace) as lock:

                async def supervise() -> None:
                    await Supervisor(workspace, lock, port, http_port).run(announce)

                workspace.create()
                asyncio.run(supervise())
        except OSError as error:
            raise Fatal(f"can't use {workspace.folder}: {error}") from None

    _log_as("serve")
    exit_with(run)


@click.command()
@click.argument("role", type=click.Choice(["aggregator", "projector", "web"]))
@click.option("--name", help="Tells several of one role apart. [default: the role]")
@click.option("--url", metavar="URLS", help="The broker. [default: `urls` in settings.toml]")
@click.option("--socket", "descriptor", type=int, hidden=True)
@data_option
def role(
    role: str, name: str | None, url: str | None, descriptor: int | None, data: str | None
) -> None:
    """Run one of the service's processes by itself, such as a standby aggregator."""
    workspace, name = Workspace(data, url), name or role
    announced = False

    def on_ready() -> None:
        nonlocal announced
        if not announced:
            announced = True
            click.echo(f"ready {name}")

    def start() -> Coroutine[Any, Any, None]:
        # Each role imports only what it needs.
        if role == "aggregator":
            from batonlog_service.aggregator.process import run_aggregator

            return run_aggregator(workspace, name, on_ready)
        if role == "projector":
            from batonlog_service.projector.process import run_projector

            return run_projector(workspace, name, on_ready)
        from batonlog_service.web.process import run_web

        return run_web(workspace, socket.socket(fileno=descriptor), on_ready)

    _log_as(name)
    exit_with(lambda: _run_role(start))


def _run_role(start: Callable[[], Coroutine[Any, Any, None]]) -> int:
    # Every role is safe to kill at any moment, so stopping needs no ceremony.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Batches make many objects and no cycles; collecting that often would only cost time.
    gc.set_threshold(100_000, 20, 20)
    try:
        run_loop(start())
    except Fatal as error:
        log.error("%s", error)
        return EXIT_FATAL
    return 0


@click.command()
@json_option
@as_agent(timeout=5)
async def status(me: Agent, as_json: bool) -> None:
    """Show the ledger's head, the open work, and the service's processes."""
    report = msgspec.structs.asdict(await me.query(StatusQuery(), StatusView))
    try:
        position = await me.query(AuditQuery({"op": "position"}), dict[str, int], repeat_seconds=0)
        report["projected"] = position["projected"]
    except Pending:
        report["projected"] = None
    if running := Running.read(Workspace(me.address.folder)):
        report |= msgspec.structs.asdict(running)
    if as_json:
        print_json(report)
    else:
        report.pop("time")
        report["projected"] = (
            report["projected"] or "the projector has nothing, or is not answering"
        )
        print_fields({name.replace("_", " "): value for name, value in report.items()})
