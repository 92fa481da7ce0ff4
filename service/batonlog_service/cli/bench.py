"""The benchmark, on default settings in a scratch workspace."""

import click

from batonlog.threads import run_loop
from batonlog_service.bench import measure
from batonlog_service.cli.common import exit_with, json_option
from batonlog_service.cli.output import print_fields, print_json
from batonlog_service.scratch import scratch_service


@click.command()
@click.option("--seconds", type=click.FloatRange(0.1, 600), default=5, help="Of each phase.")
@json_option
def bench(seconds: float, as_json: bool) -> None:
    """Measure handoffs a second with 256 in flight, and the time of one alone."""

    def run() -> None:
        with scratch_service() as service:
            report = run_loop(measure(service, seconds))
        print_json(report) if as_json else print_fields(report)

    exit_with(run)
