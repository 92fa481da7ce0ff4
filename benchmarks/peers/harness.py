"""Drives a peer through the same phases as every other, and prints one line of JSON."""

import argparse
import asyncio
import json
import signal
import statistics
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from time import perf_counter
from uuid import uuid4

import uvloop

from workload import Document, answer, brief

# Takes an ID and a brief. Returns once a worker in another process has answered and the
# answer is on disk.
Handoff = Callable[[str, Document], Awaitable[Document]]
# A running system: its handoff, and the facts about it that are worth reporting.
Started = tuple[Handoff, dict[str, object]]
# Starts a system in a scratch folder.
Peer = Callable[[argparse.Namespace, Path], AbstractAsyncContextManager[Started]]

IN_FLIGHT = 256
PATIENCE = 30


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--peers", required=True, type=lambda text: Path(text).resolve(), help="setup.sh's folder"
    )
    parser.add_argument("--seconds", type=float, default=5, help="duration of each phase")
    return parser


def main(peer: Peer, args: argparse.Namespace) -> None:
    # Unwind on SIGTERM as on Ctrl-C, so that no server is left behind.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with tempfile.TemporaryDirectory(prefix="peer-") as scratch:
        print(json.dumps(uvloop.run(_report(peer, args, Path(scratch)))))


async def _report(peer: Peer, args: argparse.Namespace, scratch: Path) -> dict[str, object]:
    async with peer(args, scratch) as (handoff, facts):
        await _phase(handoff, 16, 1)  # Fills pools and plan caches; not counted.
        alone, _ = await _phase(handoff, 1, args.seconds)
        await _phase(handoff, 64, 1)  # Back up to speed after the quiet phase; not counted.
        crowded, elapsed = await _phase(handoff, IN_FLIGHT, args.seconds)
        return {
            "handoffs_per_s": round(len(crowded) / elapsed, 1),
            "p50_ms": round(statistics.median(alone) * 1000, 2),
            "reused_id": await _reuse_an_id(handoff),
            **facts,
        }


async def _phase(handoff: Handoff, senders: int, seconds: float) -> tuple[list[float], float]:
    """Each sender hands off again as soon as it has a result. Returns latencies and total time."""
    latencies: list[float] = []
    sent, expected = brief(), answer(brief())
    opened = perf_counter()

    async def sender() -> None:
        while (began := perf_counter()) - opened < seconds:
            if (result := await handoff(uuid4().hex, sent)) != expected:
                raise RuntimeError(f"the peer returned a wrong result: {result}")
            latencies.append(perf_counter() - began)

    async with asyncio.timeout(seconds + PATIENCE), asyncio.TaskGroup() as group:
        for _ in range(senders):
            group.create_task(sender())
    return latencies, perf_counter() - opened


async def _reuse_an_id(handoff: Handoff) -> str:
    """What a sender is told when it sends another brief under an ID that has been used."""
    async with asyncio.timeout(PATIENCE):
        await handoff("reused", brief("first"))
        try:
            result = await handoff("reused", brief("second"))
        except Exception as error:
            return f"refused with {type(error).__name__}"
    return f"the result of the {result['label']} brief"
