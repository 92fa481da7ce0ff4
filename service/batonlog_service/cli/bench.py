"""The benchmark, on default settings in a scratch workspace."""

import click

from batonlog.threads import run_loop
from batonlog_service.bench import measure
from batonlog_service.cli.common import Seconds, json_option
from batonlog_service.cli.output import print_fields, print_json
from batonlog_service.scratch import scratch_service


@click.command()
@click.option(
    "--seconds", type=Seconds(0.1, 600), default=5, show_default=True, help="Of each phase."
)
@json_option
def bench(seconds: float, as_json: bool) -> None:
    """Measure handoffs a second with 256 in flight, and the time of one alone."""
    with scratch_service() as service:
        report = run_loop(measure(service, seconds))
    (print_json if as_json else print_fields)(report)
