"""The seeded simulation, and the seeded fuzzer."""

import secrets
import time

import click

from batonlog_service.cli.common import EXIT_REFUSED
from batonlog_service.cli.output import print_json, printable


@click.command()
@click.option("--seeds", type=click.IntRange(1), help="How many. [default: 200; with --seed, 1]")
@click.option("--seed", type=int, help="The first; the others follow it. [default: any]")
@click.option("--every-step", is_flag=True, help="Run each seed again with a crash at each step.")
@click.option("--crash-at", type=click.IntRange(1), metavar="STEP", help="Also crash at this step.")
@click.option("--fuzz", is_flag=True, help="Fuzz the decoders and the rules instead.")
@click.option(
    "--jobs", type=click.IntRange(1, 256), default=1, help="Processes to share the seeds."
)
def simulate(
    seeds: int | None,
    seed: int | None,
    every_step: bool,
    crash_at: int | None,
    fuzz: bool,
    jobs: int,
) -> int:
    """Run the real aggregator and rules on a virtual clock, network and disk, under faults.

    A failure prints the command that repeats it. The last line is JSON.
    """
    if every_step + bool(crash_at) + fuzz > 1:
        raise click.UsageError("give only one of --every-step, --crash-at and --fuzz")
    count = seeds or (200 if seed is None else 1)
    first = secrets.randbelow(10**9) if seed is None else seed
    from batonlog_service.chaos.campaign import Mode, run_seeds

    started = time.monotonic()
    totals = run_seeds(range(first, first + count), Mode(fuzz, every_step, crash_at), jobs)
    for example in totals.report.examples:
        click.echo(printable(example), err=True)
    seconds = round(time.monotonic() - started, 1)
    about = {"seed": first, "seeds": count, "runs": totals.runs, "failed_runs": totals.failed}
    about_all = {"seconds": seconds, "fingerprint": f"{totals.fingerprint:016x}"}
    print_json(about | about_all | totals.report.summary(totals.faults))
    return EXIT_REFUSED if totals.report.violations else 0
