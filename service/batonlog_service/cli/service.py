"""Running the service, and asking how it is."""

import asyncio
import gc
import logging
import os
import re
import signal
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import click
import msgspec

from batonlog import Agent, BatonlogError, Pending
from batonlog.threads import run_loop
from batonlog_events.limits import NAME_PATTERN
from batonlog_events.protocol import AuditQuery, StatusQuery, StatusView
from batonlog_events.state import ROUTER
from batonlog_service import logs
from batonlog_service.broker.recovery import restart_after_full_disk
from batonlog_service.cli.common import Command, as_agent, data_option, exit_with, json_option
from batonlog_service.cli.output import print_fields, print_json
from batonlog_service.endpoints import Endpoint
from batonlog_service.probes import answer_probes
from batonlog_service.supervisor import LOOPBACK, Running, Supervisor, locked
from batonlog_service.workspace import EXIT_FATAL, Fatal, Workspace

log = logging.getLogger("batonlog")

_PORT = click.IntRange(0, 65535)
_HTTP_PORT = 8642


def _log_options(command: Command) -> Command:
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
@click.option("--port", type=_PORT, default=4222, help="For agents; 0 picks a free one.")
@click.option("--http-port", type=_PORT, default=_HTTP_PORT, help="For HTTP; 0 picks a free one.")
@_log_options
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
                    await Supervisor(workspace, lock, port, http_port).run(announce)

                workspace.create()
                asyncio.run(supervise())
        except OSError as error:
            raise Fatal(f"can't use {workspace.folder}: {error}") from None

    logs.log_as("serve", log_format, log_level)
    exit_with(run)


def _name(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(NAME_PATTERN, name):
        raise click.BadParameter("a name has up to 64 letters, digits, `_` and `-`")
    return name


def _place(context: click.Context, parameter: click.Parameter, text: str | None) -> Endpoint | None:
    try:
        return None if text is None else Endpoint.parse(text, _HTTP_PORT)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.argument("role", type=click.Choice(["aggregator", "projector", "web", "router"]))
@click.option("--name", callback=_name, help="Tells several of one role apart. [default: the role]")
@click.option(
    "--listen",
    metavar="HOST[:PORT]",
    callback=_place,
    help=f"For HTTP; port 0 picks a free one. [default for web: {LOOPBACK}:{_HTTP_PORT}] "
    "Other roles answer only /healthz and /readyz there.",
)
@click.option("--url", metavar="URLS", help="The broker. [default: `urls` in settings.toml]")
@click.option("--socket", "descriptor", type=int, hidden=True)
@_log_options
@data_option
def role(
    role: str,
    name: str | None,
    listen: Endpoint | None,
    url: str | None,
    descriptor: int | None,
    log_format: str,
    log_level: str,
    data: str | None,
) -> None:
    """Run one of the service's processes by itself, such as a standby aggregator.

    Exit status 78 means that starting it again won't help until an operator has acted.
    """
    workspace, name = Workspace(data, url), name or role
    is_ready = False

    async def run() -> None:
        listening = None if descriptor is None else socket.socket(fileno=descriptor)
        if listening is None and (listen or role == "web"):
            listening = (listen or Endpoint(LOOPBACK, _HTTP_PORT)).listen()
        where = f" http://{Endpoint(*listening.getsockname()[:2])}" if listening else ""

        def on_ready() -> None:
            nonlocal is_ready
            if not is_ready:
                is_ready = True
                click.echo(f"ready {name}{where}")

        if listening is not None and role != "web":
            await answer_probes(listening, lambda: is_ready)
        await _started(role, workspace, name, listening, on_ready)

    logs.log_as(name, log_format, log_level)
    exit_with(lambda: _run_role(run))


def _started(
    role: str,
    workspace: Workspace,
    name: str,
    listening: socket.socket | None,
    on_ready: Callable[[], None],
) -> Coroutine[Any, Any, None]:
    # Each role imports only what it needs.
    if role == "aggregator":
        from batonlog_service.aggregator.process import run_aggregator

        return run_aggregator(workspace, name, on_ready)
    if role == "projector":
        from batonlog_service.projector.process import run_projector

        return run_projector(workspace, name, on_ready)
    if role == "router":
        return _run_router(workspace, on_ready)
    from batonlog_service.web.process import run_web

    assert listening is not None
    return run_web(workspace, listening, on_ready)


async def _run_router(workspace: Workspace, on_ready: Callable[[], None]) -> None:
    from batonlog_service.router import enrol, router_worker

    if not await enrol(workspace):
        raise Fatal(f"the agent {ROUTER} has been revoked, or has its key elsewhere")
    on_ready()
    async with Agent(ROUTER, url=workspace.url, data=workspace.folder, timeout=float("inf")) as me:
        await router_worker(me).serve()


def _run_role(run: Callable[[], Coroutine[Any, Any, None]]) -> int:
    # Every role is safe to kill at any moment, so stopping needs no ceremony.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Batches make many objects and no cycles; collecting that often would only cost time.
    gc.set_threshold(100_000, 20, 20)
    try:
        run_loop(run())
    except Fatal as error:
        log.error("%s", error)
        return EXIT_FATAL
    except BatonlogError as error:
        log.error("%s", error)
        return 1
    except Exception:
        log.exception("stopped by an unexpected error")
        return 1
    return 0


@click.command()
@json_option
@as_agent(timeout=5)
async def status(me: Agent, as_json: bool) -> None:
    """Show the ledger's head, the open work, and the service's processes."""
    report = msgspec.structs.asdict(await me.query(StatusQuery(), StatusView))
    try:
        position = await me.query(AuditQuery({"op": "position"}), dict[str, Any], repeat_seconds=0)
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
