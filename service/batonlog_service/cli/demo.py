"""A tour in a scratch workspace."""

import click

from batonlog.threads import run_loop
from batonlog_service.cli.common import exit_with
from batonlog_service.demo import tour
from batonlog_service.scratch import scratch_service


@click.command()
def demo() -> None:
    """Watch a handoff survive a repeat, a conflict and a killed aggregator."""

    def run() -> None:
        with scratch_service() as service:
            run_loop(tour(service))

    exit_with(run)
