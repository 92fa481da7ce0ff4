"""A tour in a scratch workspace."""

import shlex
import signal
import sys
import webbrowser
from contextlib import suppress

import click

from batonlog.threads import run_loop
from batonlog_events.state import ADMIN
from batonlog_service.children import stopping_signals
from batonlog_service.demo import tour
from batonlog_service.scratch import Service, scratch_service
from batonlog_service.web.console.logins import Logins
from batonlog_service.workspace import Fatal


def _keep_open(service: Service) -> None:
    link = Logins(service.workspace).link(service.running.http, ADMIN)
    # Each of these then ends the demo as Ctrl-C does, and its folder is removed.
    for number in stopping_signals():
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        click.secho("\nThe console", bold=True)
        click.echo(f"  {link}")
        click.echo(f"  another link: batonlog console --data {shlex.quote(str(service.folder))}")
        click.echo("  Ctrl-C stops the demo and deletes its workspace")
        if sys.stdout.isatty():
            webbrowser.open(link)
        assert service.process is not None
        if service.process.wait():
            raise Fatal("the demo's service has stopped")


@click.command()
@click.option("--open", "stays", is_flag=True, help="Then keep running, and open the console.")
def demo(stays: bool) -> None:
    """Watch handoffs survive a repeat, a conflict and a crash, and a payment pass its checks."""
    with scratch_service() as service:
        run_loop(tour(service))
        if stays:
            _keep_open(service)
