"""One of the service's processes, by itself."""

import logging
import os
import re
import signal
import socket
from collections.abc import Callable, Coroutine
from typing import Any

import click

from batonlog import BatonlogError
from batonlog.threads import run_loop
from batonlog_events.limits import NAME_PATTERN
from batonlog_events.state import ROUTER
from batonlog_service import logs
from batonlog_service.cli.common import data_option
from batonlog_service.cli.service import HTTP_PORT, log_options
from batonlog_service.endpoints import LOOPBACK, Endpoint
from batonlog_service.probes import answer_probes
from batonlog_service.workspace import EXIT_FATAL, Fatal, Workspace

log = logging.getLogger("batonlog")

_PROJECTOR_NICENESS = 10


def _name(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(NAME_PATTERN, name):
        raise click.BadParameter("a name has up to 64 letters, digits, `_` and `-`")
    return name


def _place(context: click.Context, parameter: click.Parameter, text: str | None) -> Endpoint | None:
    try:
        return None if text is None else Endpoint.parse(text, HTTP_PORT)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.argument("role", type=click.Choice(["aggregator", "projector", "web", "router"]))
@click.option("--name", callback=_name, help="Tells several of one role apart. [default: the role]")
@click.option(
    "--listen",
    metavar="HOST[:PORT]",
    callback=_place,
    help=f"For HTTP; port 0 picks a free one. [default for web: {LOOPBACK}:{HTTP_PORT}] "
    "Other roles answer only /healthz and /readyz there.",
)
@click.option("--url", metavar="URLS", help="The broker. [default: `urls` in settings.toml]")
@click.option("--socket", "descriptor", type=int, hidden=True)
@log_options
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
) -> int:
    """Run one of the service's processes by itself, such as a standby aggregator.

    Exit status 78 means that starting it again won't help until an operator has acted.
    """
    workspace, name = Workspace(data, url), name or role
    is_ready = False

    async def run() -> None:
        listening = None if descriptor is None else socket.socket(fileno=descriptor)
        if listening is None and (listen or role == "web"):
            listening = (listen or Endpoint(LOOPBACK, HTTP_PORT)).listen()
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
    return _run_role(run)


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
        # It uses the moments in which agents and aggregator wait. Threads inherit this at birth.
        os.nice(_PROJECTOR_NICENESS)
        from batonlog_service.projector.process import run_projector

        return run_projector(workspace, name, on_ready)
    if role == "router":
        return _run_router(workspace, on_ready)
    from batonlog_service.web.process import run_web

    assert listening is not None
    return run_web(workspace, listening, on_ready)


async def _run_router(workspace: Workspace, on_ready: Callable[[], None]) -> None:
    from batonlog_service.router import enrol, router_agent, router_worker

    if not await enrol(workspace):
        raise Fatal(f"the agent {ROUTER} has been revoked")
    on_ready()
    async with router_agent(workspace) as me:
        await router_worker(me).serve()


def _run_role(run: Callable[[], Coroutine[Any, Any, None]]) -> int:
    # Every role is safe to kill at any moment, so stopping needs no ceremony.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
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
