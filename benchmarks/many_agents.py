"""200 agents, each with a connection of its own and one handoff in flight."""

import argparse
import asyncio
import json
import time

from batonlog.threads import run_loop
from batonlog_service.bench import bench_worker, closed_loop, completed_count
from batonlog_service.scratch import scratch_service


async def main(service, options):
    names = [f"sender{number}" for number in range(options.agents)]
    service.add("worker", *names)
    senders = [service.agent(name) for name in names]
    with bench_worker(service):
        async with service.agent() as admin:
            await closed_loop(senders, 1)
            await completed_count(admin)
            start = time.perf_counter()
            load = await closed_loop(senders, options.seconds)
            await completed_count(admin)
            rate = len(load.durations) / (time.perf_counter() - start)
    await asyncio.gather(*(sender.close() for sender in senders))
    return {"handoffs_per_s": round(rate), "loaded_p50_ms": load.percentile_ms(0.5)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    with scratch_service() as service:
        print(json.dumps(run_loop(main(service, options))))
