"""Real processes under real faults, in a scratch workspace."""

import secrets
import shutil
import tempfile
from pathlib import Path

import click

from batonlog.threads import run_loop
from batonlog_service.cli.common import EXIT_REFUSED
from batonlog_service.cli.output import print_json, printable

_SECONDS_USUAL = 60.0


@click.command()
@click.option(
    "--seconds",
    type=click.FloatRange(0, 7 * 86400, min_open=True),
    help="How long the faults last. [default: 60, or until --faults and --events are reached]",
)
@click.option("--seed", type=int, help="Decides the cases and the order of faults. [default: any]")
@click.option("--cluster", is_flag=True, help="Use three NATS nodes, not one.")
@click.option("--faults", type=click.IntRange(0), default=0, help="Go on until this many.")
@click.option("--events", type=click.IntRange(0), default=0, help="Go on until this many.")
@click.option(
    "--rate",
    type=click.FloatRange(0.1, 20),
    default=5.0,
    show_default=True,
    help="Faults a second, beside those that stop the whole service.",
)
@click.option(
    "--cases",
    type=click.IntRange(1, 4096),
    default=256,
    show_default=True,
    help="Under way at once in each process of agents.",
)
def chaos(
    seconds: float | None,
    seed: int | None,
    cluster: bool,
    faults: int,
    events: int,
    rate: float,
    cases: int,
) -> int:
    """Kill, pause and partition a scratch service under load, and check every promise.

    The last line is JSON. A run that fails keeps its folder, with the logs and the ledger.
    """
    seed = secrets.randbelow(10**6) if seed is None else seed
    lasts = seconds or (0 if faults or events else _SECONDS_USUAL)
    from batonlog_service.chaos.live.run import Plan, Run

    root = Path(tempfile.mkdtemp(prefix="batonlog-chaos-"))
    plan, keep = Plan(seed, lasts, faults, events, cluster, rate, cases), False
    try:
        result = run_loop(Run(root, plan, lambda line: click.echo(line, err=True)).perform())
        keep = bool(result.report.violations)
    finally:
        if not keep:
            shutil.rmtree(root)
    for example in result.report.examples:
        click.echo(printable(example, keep_lines=True), err=True)
    if keep:
        click.echo(f"seed {seed} failed; its logs and ledger are in {root}", err=True)
    summary = result.report.summary(result.faults)
    print_json({"seed": seed, "cluster": cluster, "seconds": result.seconds, **summary})
    return EXIT_REFUSED if keep else 0
