"""Handoffs unlike the benchmark's: structured payloads, evidence, deep cases, typed JSON Lines."""

import argparse
import asyncio
import json
import statistics
import sys
import time
from random import Random

from batonlog import Brief, Claim, Source
from batonlog.spawning import spawn
from batonlog.threads import run_loop
from batonlog_service.bench import completed_count
from batonlog_service.scratch import scratch_service

DEPTH = 32
WORKER = """
from batonlog import Agent, Brief
worker = Agent("worker")
@worker.handler(concurrency=256)
async def work(task):
    if task.brief.goal != "Delegate" or not task.payload:
        return "done"
    child = Brief("Delegate", "Pass it down", payload=task.payload - 1)
    return await (await task.delegate("worker", child)).result()
worker.run()
"""


def records(count):
    random = Random(1)
    return [
        {"id": n, "price": round(random.uniform(1, 999), 2), "tags": ["a", "b"], "note": None}
        for n in range(count)
    ]


def with_evidence(count):
    sources = [Source(f"db://orders/{n}", "7", checked=True) for n in range(count)]
    claims = [
        Claim(f"c{n}", "observation", "The order is paid", [s.uri], False, f"paid/{n}", True)
        for n, s in enumerate(sources)
    ]
    return Brief("Check", "Read", sources=sources, claims=claims)


BRIEFS = {
    "20 records (1 KB)": Brief("Sum", "Add", payload=records(20)),
    "18,000 records (1 MB)": Brief("Sum", "Add", payload=records(18_000)),
    "1,536 floats": Brief("Rank", "Compare", payload=[n / 1537 for n in range(1536)]),
    "10 sources and claims": with_evidence(10),
    "1,000 sources and claims": with_evidence(1000),
    f"a case {DEPTH} deep": Brief("Delegate", "Pass it down", payload=DEPTH),
}


async def timed(sender, brief, lanes, seconds):
    durations, start = [], time.perf_counter()

    async def lane():
        while (began := time.perf_counter()) < start + seconds:
            assert await (await sender.offer("worker", brief)).result() == "done"
            durations.append(time.perf_counter() - began)

    await asyncio.gather(*(lane() for _ in range(lanes)))
    return durations, time.perf_counter() - start


def typed_lines(service, count):
    """Events a second through `publish`, spelled as `json.dumps` does, with its start."""
    brief = {"goal": "Sum", "next_step": "Add", "payload": records(20)}
    events = []
    for name in map(str, range(count)):
        events += [
            {"type": "offer", "handoff": name, "to": "sender", "brief": brief},
            {"type": "accept", "handoff": name},
            {"type": "complete", "handoff": name, "epoch": 1, "result": "done"},
        ]
    lines, start = "\n".join(map(json.dumps, events)), time.perf_counter()
    assert service.cli("publish", "--as", "sender", input=lines).returncode == 0
    return round(len(events) / (time.perf_counter() - start))


async def main(service, options):
    report = {}
    async with service.agent("sender") as sender, service.agent() as admin:
        for name, brief in BRIEFS.items():
            if options.only in name:
                alone, _ = await timed(sender, brief, 1, options.seconds)
                # Each level of a deep case takes one of the worker's places.
                lanes = 7 if brief.goal == "Delegate" else 64
                many, elapsed = await timed(sender, brief, lanes, options.seconds)
                report[name] = {
                    "p50_ms": round(statistics.median(alone) * 1000, 1),
                    "per_s": round(len(many) / elapsed),
                }
                await completed_count(admin)
    if options.only in "publish":
        report["publish"] = {"events_per_s": typed_lines(service, 20_000)}
    return report


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--only", default="", help="part of a shape's name")
    options = parser.parse_args()
    with scratch_service() as service:
        service.add("sender", "worker")
        with spawn([sys.executable, "-c", WORKER], env=service.env) as worker:
            try:
                print(json.dumps(run_loop(main(service, options))))
            finally:
                worker.terminate()
