"""Throughput, memory, restart, rebuild and disk as the ledger grows; then CPU while idle. Linux."""

import argparse
import asyncio
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

from batonlog import Brief
from batonlog.threads import run_loop
from batonlog_events.protocol import StatusQuery, StatusView
from batonlog_service.bench import IN_FLIGHT, bench_worker, completed_count, one_handoff
from batonlog_service.scratch import scratch_service

OPEN_HANDOFFS = 1000


def resident_mb(pid):
    return round(
        int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
    )


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def cpu_percent(pids, seconds):
    before = {name: cpu_seconds(pid) for name, pid in pids.items()}
    await asyncio.sleep(seconds)
    used = {name: (cpu_seconds(pid) - before[name]) / seconds for name, pid in pids.items()}
    return {
        name: round(100 * part, 2) for name, part in (used | {"all": sum(used.values())}).items()
    }


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


async def seconds_to_first_verdict(service, admin):
    start = time.perf_counter()
    service.kill("aggregator")
    await admin.apply({"type": "source", "uri": "bench://restart", "version": 1}, timeout=600)
    return time.perf_counter() - start


async def ledger_size(admin):
    return (await admin.query(StatusQuery(), StatusView)).seq


async def hand_off_until(events, sender, admin):
    """Returns the handoffs a second. Each is two events, and a little of a shared accept."""
    await completed_count(admin)
    count, start = (events - await ledger_size(admin)) // 2, time.perf_counter()
    left = iter(range(count))

    async def lane():
        for _ in left:
            await one_handoff(sender)

    await asyncio.gather(*(lane() for _ in range(IN_FLIGHT)))
    await completed_count(admin)
    return round(count / (time.perf_counter() - start))


def peers_replay(peers):
    script = Path(__file__).with_name("peers") / "eventsourcing_bench.py"
    output = subprocess.check_output([peers / "venv/bin/python", script, "--peers", peers])
    return json.loads(output)["replayed_events_per_s"]


async def grow_to(events, service, sender, admin, options):
    await hand_off_until(events - options.window, sender, admin)
    report = {"handoffs_per_s": await hand_off_until(events, sender, admin)}
    seq, handoffs = await ledger_size(admin), await completed_count(admin)
    workspace = service.workspace
    report |= {"events": seq, "handoffs": handoffs}
    for name in ("aggregator", "projector", "nats"):
        report[f"{name}_mb"] = resident_mb(service.running.pids[name])
    report["restart_s"] = round(await seconds_to_first_verdict(service, admin), 2)
    for folder in (workspace.broker_folder, workspace.state_folder, workspace.projections_folder):
        report[f"{folder.name}_bytes_per_handoff"] = bytes_in(folder) // handoffs

    shutil.rmtree(workspace.state_folder)
    report["state_rebuild_events_per_s"] = round(
        seq / await seconds_to_first_verdict(service, admin)
    )
    start = time.perf_counter()
    await asyncio.to_thread(service.cli, "rebuild")
    report["projections_rebuild_events_per_s"] = round(seq / (time.perf_counter() - start))
    assert await completed_count(admin) == handoffs
    if options.peers:
        report["eventsourcing_events_per_s"] = await asyncio.to_thread(peers_replay, options.peers)
    return report


async def main(service, options):
    service.add("sender", "worker", "absent")
    async with service.agent("sender") as sender, service.agent() as admin:
        brief = Brief("Stay open", "Wait")
        await asyncio.gather(*(sender.offer("absent", brief) for _ in range(OPEN_HANDOFFS)))
        with bench_worker(service):
            sizes = []
            for events in options.events:
                sizes.append(await grow_to(events, service, sender, admin, options))
                print(json.dumps(sizes[-1]), flush=True)
            idle = [await cpu_percent(service.running.pids, options.seconds) for _ in range(4)]
    return {"sizes": sizes, "idle_cpu_percent": idle}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[300_000, 3_000_000])
    parser.add_argument("--window", type=int, default=250_000, help="the last events, timed")
    parser.add_argument("--seconds", type=float, default=20, help="of each of four idle spells")
    parser.add_argument("--peers", type=Path, help="setup.sh's folder, to time a peer's replay too")
    options = parser.parse_args()
    with scratch_service() as service:
        print(json.dumps(run_loop(main(service, options))))
