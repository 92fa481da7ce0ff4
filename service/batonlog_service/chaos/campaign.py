"""Many seeds of the simulation or the fuzzer, added up."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from itertools import repeat

from batonlog_service.chaos.checker.report import Outcome, Report
from batonlog_service.chaos.fuzzing import fuzz
from batonlog_service.chaos.simulation.run import Setting, setting, simulate

# One seed is too short to meet every situation. This many must, between them.
SEEDS_FOR_COVERAGE = 100


@dataclass(frozen=True)
class Mode:
    fuzz: bool = False
    every_step: bool = False
    crash_at: int | None = None


@dataclass
class Totals:
    report: Report = field(default_factory=Report)
    faults: Counter[str] = field(default_factory=Counter)
    runs: int = 0
    failed: int = 0
    fingerprint: int = 0

    def add(self, other: "Totals") -> None:
        self.report.add(other.report)
        self.faults += other.faults
        self.runs += other.runs
        self.failed += other.failed
        self.fingerprint = (self.fingerprint + other.fingerprint) % 2**64


def run_seeds(seeds: range, mode: Mode, jobs: int = 1) -> Totals:
    if jobs == 1:
        totals = _run_share(seeds, mode)
    else:
        totals = Totals()
        with ProcessPoolExecutor(jobs) as pool:
            for share in pool.map(_run_share, [seeds[n::jobs] for n in range(jobs)], repeat(mode)):
                totals.add(share)
    if len(seeds) >= SEEDS_FOR_COVERAGE and not mode.fuzz:
        # The simulation has no projector.
        totals.report.require_coverage(without=("audit",))
    return totals


def _run_share(seeds: range, mode: Mode) -> Totals:
    totals = Totals()
    with setting() as shared:
        for seed in seeds:
            for options, outcome in _runs(shared, seed, mode):
                report, command = outcome.report, f"batonlog simulate --seed {seed}{options}"
                report.examples = [f"{command}: {example}" for example in report.examples[:2]]
                failed = int(bool(report.violations))
                totals.add(Totals(report, outcome.faults, 1, failed, outcome.fingerprint))
    return totals


def _runs(shared: Setting, seed: int, mode: Mode) -> Iterator[tuple[str, Outcome]]:
    """Each with the options that repeat it."""
    if mode.fuzz:
        yield " --fuzz", fuzz(seed)
        return
    steps = [mode.crash_at] if mode.crash_at else []
    if not steps:
        yield "", (plain := simulate(shared, seed))
        steps = list(range(1, plain.steps + 1)) if mode.every_step else []
    for step in steps:
        yield f" --crash-at {step}", simulate(shared, seed, step)
