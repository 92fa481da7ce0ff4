"""One handoff, many times: a 1 KB brief to a worker in another process, and 200 B back."""

import asyncio
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from batonlog import Agent, Brief, Task
from batonlog.spawning import spawn
from batonlog_service.scratch import Service

IN_FLIGHT = 256
_TEXT = "".join(sha256(b"%d" % number).hexdigest() for number in range(15))
_RESULT_LENGTH = 170


@dataclass(frozen=True)
class Load:
    seconds: float
    # Of each handoff, in ascending order.
    durations: list[float]

    def percentile_ms(self, fraction: float) -> float:
        return round(self.durations[int(len(self.durations) * fraction)] * 1000, 2)


async def one_handoff(sender: Agent, to: str = "worker", text: str = _TEXT) -> None:
    brief = Brief(goal="Shorten", next_step="Cut", payload={"tag": "load", "text": text})
    handoff = await sender.offer(to, brief, id=uuid.uuid4().hex)
    if len((await handoff.result())["text"]) != _RESULT_LENGTH:
        raise RuntimeError("a handoff came back with the wrong result")


async def closed_loop(
    senders: list[Agent], seconds: float, to: str = "worker", texts: Iterator[str] | None = None
) -> Load:
    """One lane for each of `senders`, each with one handoff in flight."""
    durations, start = [], time.perf_counter()

    async def lane(sender: Agent) -> None:
        while (began := time.perf_counter()) < start + seconds:
            await one_handoff(sender, to, next(texts) if texts else _TEXT)
            durations.append(time.perf_counter() - began)

    await asyncio.gather(*map(lane, senders))
    return Load(time.perf_counter() - start, sorted(durations))


@contextmanager
def bench_worker(service: Service, name: str = "worker") -> Iterator[None]:
    with spawn(
        [sys.executable, "-P", "-m", "batonlog_service.bench", name], env=service.env
    ) as worker:
        try:
            yield
        finally:
            worker.terminate()


async def completed_count(admin: Agent) -> int:
    [row] = await admin.sql("SELECT count(*) AS n FROM handoffs WHERE state = 'completed'")
    return int(row["n"])


async def measure(service: Service, seconds: float) -> dict[str, Any]:
    service.add("sender", "worker")
    with bench_worker(service):
        async with service.agent("sender") as sender, service.agent() as admin:
            await completed_count(admin)
            warm_up = await closed_loop([sender] * 16, min(1, seconds))
            await completed_count(admin)
            alone = await closed_loop([sender], seconds)
            await completed_count(admin)
            start = time.perf_counter()
            loaded = await closed_loop([sender] * IN_FLIGHT, seconds)
            # The clock stops only when the projector has every handoff too.
            projected = await completed_count(admin)
            elapsed = time.perf_counter() - start
    if projected != (done := sum(len(load.durations) for load in (warm_up, alone, loaded))):
        raise RuntimeError(f"{done} handoffs completed, but the projections have {projected}")
    return {
        "handoffs_per_s": round(len(loaded.durations) / elapsed, 1),
        "p50_ms": alone.percentile_ms(0.5),
        "p99_ms": alone.percentile_ms(0.99),
        "loaded_p50_ms": loaded.percentile_ms(0.5),
        "loaded_p99_ms": loaded.percentile_ms(0.99),
        "projector_lag_s": round(elapsed - loaded.seconds, 3),
        "handoffs": done,
    }


async def _shorten(task: Task[Any]) -> dict[str, str]:
    return {"tag": task.payload["tag"], "text": task.payload["text"][:_RESULT_LENGTH]}


if __name__ == "__main__":
    agent = Agent(sys.argv[1])
    agent.handler(_shorten, concurrency=IN_FLIGHT)
    agent.run()
