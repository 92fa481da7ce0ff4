"""Run batonlog and its peers in turn, for several rounds, and print medians and ratios.

A machine's speed drifts, so only figures from the same run can be compared.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

SCRIPTS = Path(__file__).resolve().parent / "peers"
PEERS = {
    # The queue twice: tuned for throughput, and tuned for a lone handoff.
    "postgres": ["postgres_bench.py"],
    "postgres-inline": ["postgres_bench.py", "--notify=inline", "--pool=2"],
    "restate": ["restate_bench.py"],
    "dbos": ["dbos_bench.py"],
    "eventsourcing": ["eventsourcing_bench.py"],
}
TITLES = {
    "handoffs_per_s": "Handoffs/s, 256 in flight (more is better)",
    "p50_ms": "p50 in ms, one at a time (less is better)",
    "replayed_events_per_s": "Events replayed/s (more is better)",
}

Reports = dict[str, list[dict[str, Any]]]


def measure(commands: dict[str, list[str]], rounds: int) -> Reports:
    reports: Reports = {name: [] for name in commands}
    order = list(commands)
    for number in range(1, rounds + 1):
        for name in order:
            print(f"round {number} of {rounds}: {name}", file=sys.stderr)
            done = subprocess.run(commands[name], capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{done.stderr}{name} failed with status {done.returncode}")
            reports[name].append(json.loads(done.stdout.splitlines()[-1]))
        order.append(order.pop(0))  # Nobody always goes first, on the coolest machine.
    return reports


def summarise(reports: Reports, figure: str) -> dict[str, dict[str, float]]:
    """For each system that reports `figure`: its median, range, and batonlog's ratio to it."""
    rows = {}
    for name, runs in reports.items():
        if values := [run[figure] for run in runs if figure in run]:
            rows[name] = {
                "median": statistics.median(values),
                "min": min(values),
                "max": max(values),
            }
    if ours := rows.get("batonlog"):
        for row in rows.values():
            row["ratio"] = ours["median"] / row["median"]
    return rows


def table(title: str, rows: dict[str, dict[str, float]]) -> Table:
    drawn = Table("System", title=title)
    for heading in "Median", "Lowest", "Highest", "batonlog / it":
        drawn.add_column(heading, justify="right")
    for name, row in rows.items():
        figures = [row[key] for key in ("median", "min", "max")]
        ratio = f"{row['ratio']:.2f}" if "ratio" in row else ""
        drawn.add_row(name, *(f"{n:,.0f}" if n >= 100 else f"{n:.2f}" for n in figures), ratio)
    return drawn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="folder that setup.sh filled")
    parser.add_argument("--only", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", default="5", help="duration of each phase")
    parser.add_argument(
        "--batonlog",
        default=str(Path(sys.executable).with_name("batonlog")),
        help="the program to measure (default: the one beside this Python)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with every run's report")
    args = parser.parse_args()
    python = args.peers.absolute() / "venv/bin/python"
    if not python.exists():
        parser.error(f"no peers in {args.peers}; run {SCRIPTS / 'setup.sh'} {args.peers}")

    commands = {
        "batonlog": [args.batonlog, "bench", "--json"],
        "batonlog, 200 agents": [sys.executable, str(SCRIPTS.with_name("many_agents.py"))],
    }
    for name in args.only:
        script, *tuning = PEERS[name]
        commands[name] = [str(python), str(SCRIPTS / script), f"--peers={args.peers}", *tuning]
    reports = measure(
        {name: [*command, "--seconds", args.seconds] for name, command in commands.items()},
        args.rounds,
    )

    summary = {figure: rows for figure in TITLES if (rows := summarise(reports, figure))}
    if args.json:
        print(json.dumps({**summary, "runs": reports}))
    else:
        Console().print(*(table(TITLES[figure], rows) for figure, rows in summary.items()))


if __name__ == "__main__":
    main()
