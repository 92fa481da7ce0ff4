"""The cost of an effect with 10 grants and with 10,000, all held by the acting agent."""

import argparse
import asyncio
import json
import statistics
import time

from batonlog import Brief
from batonlog.threads import run_loop
from batonlog_service.scratch import scratch_service

SHAPES = ("customer/{}", "customer/{}/*", "*@firm{}.example", "region/*/shop/{}")


async def prepare(service, admin, count):
    name = f"agent{count}"
    service.add(name)
    objects = ["order/*", *(SHAPES[n % 4].format(n) for n in range(count - 1))]
    grants = (
        {"type": "grant", "grant": f"{name}-{n}", "to": name, "action": "pay", "object": target}
        for n, target in enumerate(objects)
    )
    await asyncio.gather(*map(admin.apply, grants))
    return service.agent(name)


async def microseconds_per_effect(agent, effects):
    scope = [{"action": "pay", "object": "order/*"}]
    handoff = await agent.offer(agent.name, Brief("Pay", "Now"), scope=scope)
    await agent.apply({"type": "accept", "handoff": handoff.id})
    common = {"type": "effect", "handoff": handoff.id, "epoch": 1, "action": "pay", "args": 1}
    events = [common | {"key": str(n), "object": f"order/{n}"} for n in range(effects)]
    start = time.perf_counter()
    await asyncio.gather(*map(agent.apply, events))
    return (time.perf_counter() - start) / effects * 1e6


async def main(service, options):
    async with service.agent() as admin:
        agents = {count: await prepare(service, admin, count) for count in (10, options.grants)}
    costs = {count: [] for count in agents}
    for _ in range(options.rounds):
        for count, agent in agents.items():
            costs[count].append(await microseconds_per_effect(agent, options.effects))
    for agent in agents.values():
        await agent.close()
    few, many = (statistics.median(values) for values in costs.values())
    return {
        "us_with_10": round(few, 1),
        "us_with_many": round(many, 1),
        "ratio": round(many / few, 2),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grants", type=int, default=10_000)
    parser.add_argument("--effects", type=int, default=4000)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    with scratch_service() as service:
        print(json.dumps(run_loop(main(service, options))))
