"""The machines of one seed: a broker, two aggregators and their disks, and a virtual clock."""

import asyncio
import math
import os
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import msgspec
from nacl.bindings import crypto_sign_open

from batonlog import link
from batonlog_events import batch, keys
from batonlog_service.aggregator import core, integrity, lanes, process
from batonlog_service.chaos.simulation.broker import Broker
from batonlog_service.chaos.simulation.disk import Disk, MemoryStore, MemoryWitness
from batonlog_service.chaos.simulation.loop import Process, VirtualLoop, current_process
from batonlog_service.chaos.simulation.network import Connection, Network
from batonlog_service.workspace import Workspace

_EPOCH_SECONDS = 1_800_000_000


@contextmanager
def replaced(*replacements: tuple[Any, str, Any]) -> Iterator[None]:
    originals = [(owner, name, getattr(owner, name)) for owner, name, _ in replacements]
    try:
        for replacement in replacements:
            setattr(*replacement)
        yield
    finally:
        for original in originals:
            setattr(*original)


class World:
    def __init__(self, workspace: Workspace, seed: int) -> None:
        self.workspace, self.random, self.loop = workspace, Random(seed), VirtualLoop()
        self.faults: Counter[str] = Counter()
        self.network = Network(self.loop, self.random, self.faults)
        self.network.on_step = self._step
        self.broker = Broker(self.network)
        self.disks = {"one": Disk(), "two": Disk()}
        self.aggregators: dict[str, Process] = {}
        self.processes = [self.network.process]
        # A step is an aggregator's sending, reading or writing of anything.
        self.steps = 0
        self.crash_at: set[int] = set()

    def installed(self) -> Any:
        """Until this context ends, the product's code runs in this world."""
        return replaced(
            (time, "monotonic", self.loop.time),
            (time, "time", self._wall_clock),
            (os, "urandom", self.random.randbytes),
            (link, "_RawClient", lambda: Connection(self.network)),
            # Both aggregators check the same signatures, at each of their restarts.
            (keys, "crypto_sign_open", cache(crypto_sign_open)),
            (process, "SqliteStore", self._store),
            (process, "Witness", self._witness),
            (integrity, "witnessed", self._witnessed),
            *self._shrunken_limits(),
        )

    def _shrunken_limits(self) -> list[tuple[Any, str, int]]:
        """So that even a short run has snapshots, records cut inside a message, and floods."""
        limits = [
            (core, "_UNSAVED_ENTRIES_MAX", (2, 8)),
            (core, "_UNSHELVED_BYTES_MAX", (0, 2000)),
            (core, "_LANE_EVENTS_PER_RECORD", (1, 4)),
            (batch, "RECORD_BYTES_TARGET", (1, 2000)),
            (lanes, "RECORD_BYTES_TARGET", (1, 2000)),
            (lanes, "_HANDED_OVER_BYTES_MAX", (0, 2000)),
        ]
        return [
            (owner, name, self.random.choice((*small, getattr(owner, name))))
            for owner, name, small in limits
        ]

    def spawn(self, name: str) -> Process:
        self.processes.append(spawned := Process(name))
        return spawned

    def start_aggregator(self, name: str) -> None:
        before, started = self.aggregators.get(name), self.spawn(name)
        started.clock_offset = before.clock_offset if before else 0
        self.aggregators[name] = started
        self.loop.start(started, self._aggregate(name))

    def crash(self, victim: Process) -> None:
        """A supervisor starts it again a little later."""
        if not victim.alive:
            return
        self.loop.resume(victim)
        victim.kill()
        kind = self.random.choice(("crash", "crash", "power_loss", "deleted_store"))
        self.faults[kind] += 1
        if kind == "power_loss":
            self.disks[victim.name].lose_power(self.random)
        elif kind == "deleted_store":
            self.disks[victim.name].snapshots.clear()
        self.later(self.random.random() ** 2, self.start_aggregator, victim.name)

    def later(self, seconds: float, function: Any, *arguments: Any) -> None:
        self.loop.call_later(seconds, function, *arguments, context=self.network.process.context)

    def end(self) -> None:
        for each in self.processes:
            self.loop.resume(each)
            each.kill()
        self.loop.run(lambda: True, 0)

    def ledger(self) -> list[bytes]:
        stream = self.broker.streams.get(self.workspace.subjects.ledger_stream)
        return [data for _, data in stream.messages.values()] if stream else []

    def arrivals(self) -> dict[bytes, int]:
        """By nonce, the millisecond by which the intake first had each event."""
        return {
            nonce: math.ceil((_EPOCH_SECONDS + when) * 1000)
            for data, when in reversed(self.broker.arrivals)
            for nonce, _ in msgspec.msgpack.decode(data)["events"]
        }

    async def _aggregate(self, name: str) -> None:
        try:
            await process.run_aggregator(self.workspace, name, lambda: None)
        except (Exception, asyncio.CancelledError) as error:
            if current_process().alive:
                place = traceback.extract_tb(error.__traceback__)[-1]
                where = f"{Path(place.filename).name}:{place.lineno}"
                self.loop.failures.append(f"the aggregator {name} ended with {error!r} at {where}")

    def _step(self, stepping: Process) -> bool:
        if stepping.alive and stepping.name in self.disks:
            self.steps += 1
            if self.steps in self.crash_at:
                self.crash(stepping)
        return stepping.alive

    def _wall_clock(self) -> float:
        try:
            return _EPOCH_SECONDS + self.loop.now + current_process().clock_offset
        except LookupError:
            return _EPOCH_SECONDS + self.loop.now

    def _store(self, path: Path) -> MemoryStore:
        owner = current_process()
        return MemoryStore(self.disks[owner.name], lambda: self._step(owner))

    def _witness(self, keys_folder: Path, name: str) -> MemoryWitness:
        owner = current_process()
        return MemoryWitness(self.disks[name], lambda: self._step(owner))

    def _witnessed(self, keys_folder: Path) -> list[tuple[int, bytes]]:
        head = self.disks[current_process().name].witnessed
        return [(head.number, head.hash)] if head else []
