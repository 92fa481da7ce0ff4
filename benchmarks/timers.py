"""Timers among many open handoffs, all of them expiring at once, and many workers on one role.

Each part has a scratch service of its own. The last line is JSON.
"""

import argparse
import asyncio
import json
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

import uvloop

from batonlog import Agent, Brief, Task
from batonlog.link import Link
from batonlog.worker import Worker
from batonlog_events.ledger import content_size
from batonlog_events.limits import BROKER_PAYLOAD_BYTES_MAX
from batonlog_events.protocol import Push, StatusQuery, StatusView
from batonlog_service.bench import bench_worker, one_handoff
from batonlog_service.broker.jetstream import JetStream
from batonlog_service.broker.ledger_feed import LedgerFeed
from batonlog_service.scratch import Service, scratch_service

BRIEF = Brief(goal="Wait", next_step="Do nothing")
PATIENCE_SECONDS = 300
CHUNK = 1000
Report = dict[str, Any]


def spread(name: str, milliseconds: list[float]) -> Report:
    ordered = sorted(milliseconds)
    at = {"p50": len(ordered) // 2, "p99": int(len(ordered) * 0.99), "max": -1}
    return {f"{name}_{label}_ms": round(ordered[index], 1) for label, index in at.items()}


async def fill(sender: Agent, count: int, accept_within: Callable[[], float]) -> None:
    for first in range(0, count, CHUNK):
        seconds, size = accept_within(), min(CHUNK, count - first)
        await asyncio.gather(
            *(sender.offer("absent", BRIEF, accept_within=seconds) for _ in range(size))
        )


class Returns:
    """When the sender heard that each handoff had come back, on the ledger's clock."""

    def __init__(self, expected: int) -> None:
        self.heard_at: dict[str, float] = {}
        self.all_heard, self._expected = asyncio.Event(), expected

    def __call__(self, push: Push) -> None:
        now = time.time() * 1000
        self.heard_at |= {c.handoff: now for c in push.changes if c.state == "returned"}
        if len(self.heard_at) >= self._expected:
            self.all_heard.set()


async def punctuality(service: Service, options: argparse.Namespace) -> Report:
    service.add("sender", "absent")
    async with service.agent("sender") as sender, service.agent(timeout=120) as admin:
        started = time.perf_counter()
        await fill(sender, options.open, lambda: 86400)
        options.fill_seconds = time.perf_counter() - started
        (await sender.connect())[0].on_push.append(returns := Returns(options.timers))
        seconds, dice = options.timers / 200, random.Random(1)
        await asyncio.gather(
            *(
                sender.offer("absent", BRIEF, accept_within=1 + dice.uniform(0, seconds))
                for _ in range(options.timers)
            )
        )
        await returns.all_heard.wait()
        rows = await admin.sql(
            "SELECT handoff, accept_by, epoch_ms(time) AS fired "
            "FROM log.fact_moved WHERE state = 'returned'"
        )
        [still] = await admin.sql("SELECT count(*) AS n FROM handoffs WHERE state = 'offered'")
    return {
        "open": still["n"],
        "timers": len(rows),
        **spread("fired_late", [row["fired"] - row["accept_by"] for row in rows]),
        **spread("heard_late", [returns.heard_at[r["handoff"]] - r["accept_by"] for r in rows]),
    }


async def largest_record(service: Service, records: int) -> int:
    workspace, sizes = service.workspace, []
    await (link := Link(workspace.login())).open(5)
    async with LedgerFeed(JetStream(link), workspace.subjects.ledger_stream, after=0) as feed:
        while len(sizes) < records:
            sizes += map(content_size, await feed.take())
    await link.close()
    return max(sizes)


async def stampede(service: Service, options: argparse.Namespace) -> Report:
    """Meanwhile a bystander carries whole handoffs, one at a time, to a worker of its own."""
    service.add("sender", "absent", "bystander", "worker")
    async with (
        service.agent("sender") as sender,
        service.agent("bystander", timeout=120) as bystander,
        service.agent(timeout=120) as admin,
    ):
        (await sender.connect())[0].on_push.append(returns := Returns(options.open))
        due = time.time() + 1.5 * options.fill_seconds + 4
        await fill(sender, options.open, lambda: max(0.001, due - time.time()))
        waits = []
        with bench_worker(service):
            await one_handoff(bystander)
            if time.time() > due:
                raise RuntimeError("the offers were not all made before they were due")
            await asyncio.sleep(due - time.time())
            while not (waits and returns.all_heard.is_set()):
                asked = time.perf_counter()
                await one_handoff(bystander)
                waits.append((time.perf_counter() - asked) * 1000)
        [row] = await admin.sql(
            "SELECT count(*) AS n, min(accept_by) AS first, max(accept_by) AS last "
            "FROM log.fact_moved WHERE state = 'returned'"
        )
        records = (await admin.query(StatusQuery(), StatusView)).records
    return {
        "expired": row["n"],
        "due_within_ms": row["last"] - row["first"],
        "all_returned_after_ms": round(max(returns.heard_at.values()) - row["first"]),
        "bystander_handoffs": len(waits),
        **spread("bystander", waits),
        "largest_record_bytes": await largest_record(service, records),
        "record_bytes_limit": BROKER_PAYLOAD_BYTES_MAX,
    }


async def crowd(service: Service, options: argparse.Namespace) -> Report:
    names = [f"worker-{number}" for number in range(options.workers)]
    service.add("sender")
    service.add(*names, roles=["crew"])
    shares: Counter[str] = Counter()

    async def handle(task: Task[Any]) -> None:
        shares[task.agent.name] += 1
        await asyncio.sleep(0.005)

    async with AsyncExitStack() as stack:
        sender, admin, *crew = [
            await stack.enter_async_context(service.agent(name))
            for name in ("sender", "admin", *names)
        ]
        workers = [Worker(agent, handle, concurrency=4) for agent in crew]
        serving = asyncio.gather(*(worker.serve() for worker in workers))
        remaining = iter(range(options.handoffs))

        async def lane() -> None:
            for _ in remaining:
                await (await sender.offer("role:crew", BRIEF)).result()

        await asyncio.gather(*(lane() for _ in range(2 * options.workers)))
        for worker in workers:
            worker.stop()
        await serving
        [row] = await admin.sql(
            "SELECT count(*) AS n, count(*) FILTER (outcome <> 'applied') AS refused "
            "FROM events WHERE type = 'accept'"
        )
    return {
        "workers": len(names),
        "handoffs": shares.total(),
        "accepts": row["n"],
        "refused_accepts": row["refused"],
        "smallest_share": min(shares[name] for name in names),
        "largest_share": max(shares.values()),
    }


def run(
    part: Callable[[Service, argparse.Namespace], Awaitable[Report]], options: argparse.Namespace
) -> Report:
    async def bounded() -> Report:
        return await asyncio.wait_for(part(service, options), PATIENCE_SECONDS)

    with scratch_service() as service:
        report = uvloop.run(bounded())
    print(part.__name__, report, flush=True)
    return report


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--open", type=int, default=100_000, help="handoffs open, then expiring")
    parser.add_argument("--timers", type=int, default=2000, help="timers measured, 200 a second")
    parser.add_argument("--workers", type=int, default=50)
    parser.add_argument("--handoffs", type=int, default=10_000, help="for those workers")
    given = parser.parse_args()
    print(json.dumps({part.__name__: run(part, given) for part in (punctuality, stampede, crowd)}))
