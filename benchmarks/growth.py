"""Throughput, memory, restart, rebuild and disk as the ledger grows; then CPU while idle. Linux."""

import argparse
import asyncio
import json
import os
import shutil
import time
from pathlib import Path

from batonlog import Brief
from batonlog.threads import run_loop
from batonlog_events.protocol import StatusQuery, StatusView
from batonlog_service.bench import IN_FLIGHT, bench_worker, closed_loop, completed_count
from batonlog_service.scratch import scratch_service

OPEN_HANDOFFS = 1000


def resident_mb(pid):
    return round(
        int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
    )


def cpu_seconds(pids):
    tasks = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in tasks) / 1e9


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


async def seconds_to_first_verdict(service, admin):
    start = time.perf_counter()
    service.kill("aggregator")
    await admin.apply({"type": "source", "uri": "bench://restart", "version": 1}, timeout=600)
    return time.perf_counter() - start


async def grow_to(events, service, sender, admin, seconds):
    lanes = [sender] * IN_FLIGHT
    while (await admin.query(StatusQuery(), StatusView)).seq < events:
        await closed_loop(lanes, 1)
    await completed_count(admin)
    start = time.perf_counter()
    load = await closed_loop(lanes, seconds)
    handoffs = await completed_count(admin)
    report = {"handoffs_per_s": round(len(load.durations) / (time.perf_counter() - start))}
    seq, workspace = (await admin.query(StatusQuery(), StatusView)).seq, service.workspace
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
    return report


async def main(service, options):
    service.add("sender", "worker", "absent")
    async with service.agent("sender") as sender, service.agent() as admin:
        brief = Brief("Stay open", "Wait")
        await asyncio.gather(*(sender.offer("absent", brief) for _ in range(OPEN_HANDOFFS)))
        with bench_worker(service):
            sizes = []
            for events in options.events:
                sizes.append(await grow_to(events, service, sender, admin, options.seconds))
                print(json.dumps(sizes[-1]), flush=True)
            await asyncio.sleep(options.seconds)
            pids = service.running.pids.values()
            before = cpu_seconds(pids)
            await asyncio.sleep(options.seconds)
            idle = (cpu_seconds(pids) - before) / options.seconds
    return {"sizes": sizes, "idle_cpu_percent": round(idle * 100, 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[300_000, 3_000_000])
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    with scratch_service() as service:
        print(json.dumps(run_loop(main(service, options))))
