"""How long verdicts stop when the leading aggregator, or a leading NATS node, is killed.

One agent sends one event after another. A figure runs from the kill to the verdict of an event
that was first sent after it. The node killed is, in turn, the ledger's and the intake's leader.
"""

import argparse
import asyncio
import json
import signal
import statistics
import tempfile
import time
from itertools import count
from pathlib import Path

import uvloop

from batonlog import Agent
from batonlog.local_service import wait_until
from batonlog_service.cluster.local import LocalCluster, ask_broker

_numbers = count()


async def verdict(agent: Agent) -> None:
    await agent.apply({"type": "source", "uri": "failover:x", "version": next(_numbers)})


async def gap(cluster: LocalCluster, agent: Agent, name: str, number: int) -> float:
    for _ in range(50):
        await verdict(agent)
    start = time.perf_counter()
    cluster.kill(name, number)
    await verdict(agent)
    return time.perf_counter() - start


def is_whole(cluster: LocalCluster) -> bool:
    subjects = cluster.workspace.subjects
    infos = (
        ask_broker(cluster.workspace, lambda broker, name=name: broker.stream(name))
        for name in (subjects.ledger_stream, subjects.intake_stream)
    )
    return all(replica["current"] for info in infos for replica in info["cluster"]["replicas"])


async def measure(cluster: LocalCluster, kills: int) -> dict[str, list[float]]:
    gaps = {"aggregator_killed_s": [], "aggregator_frozen_s": [], "nats_leader_killed_s": []}
    subjects = cluster.workspace.subjects
    async with cluster.agent(timeout=120) as agent:
        for turn in range(kills):
            for fault, number in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
                name = await asyncio.to_thread(cluster.leading_aggregator)
                gaps[f"aggregator_{fault}_s"].append(await gap(cluster, agent, name, number))
                cluster.launch(name)
                await asyncio.to_thread(cluster.wait_ready, name)
            stream = subjects.intake_stream if turn % 2 else subjects.ledger_stream
            name = await asyncio.to_thread(cluster.leading_node, stream)
            gaps["nats_leader_killed_s"].append(await gap(cluster, agent, name, signal.SIGKILL))
            cluster.launch(name)
            await asyncio.to_thread(wait_until, lambda: is_whole(cluster))
            print({fault: round(values[-1], 2) for fault, values in gaps.items()}, flush=True)
    return gaps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10, help="of each kind")
    kills = parser.parse_args().kills
    with (
        tempfile.TemporaryDirectory(prefix="batonlog-") as folder,
        LocalCluster(Path(folder)) as cluster,
    ):
        gaps = uvloop.run(measure(cluster, kills))
    figures = {
        fault: {"median": round(statistics.median(values), 2), "max": round(max(values), 2)}
        for fault, values in gaps.items()
    }
    print(json.dumps({"kills": kills, **figures}))


if __name__ == "__main__":
    main()
