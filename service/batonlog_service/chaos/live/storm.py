"""Deals out the faults, from shuffled decks so that every kind gets its turn.

Grave faults stop the whole service for a while, so they come one after another, with time to work
in between: a service that never runs proves nothing. Slight ones fall in quick succession, on top
of those; on the leading aggregator and the broker they last only a moment.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, count, product
from random import Random

from batonlog.link import NoAnswer
from batonlog_service.aggregator.leader import LEADER_SUBJECT
from batonlog_service.broker.jetstream import BrokerError, JetStream
from batonlog_service.chaos.live.faults import CAN_FILL_DISK, Faults
from batonlog_service.chaos.live.rig import AGENTS, AGGREGATORS, PROJECTOR, Rig

# A fault, and what it strikes. "aggregator" is the one that leads.
Card = tuple[str, str]

_ENDING_FAULTS = ("kill", *["fill_disk"] * CAN_FILL_DISK)
_PASSING_FAULTS = ("pause", "partition", "drop_connections", "lose_acknowledgements")
_GRAVE: list[Card] = [
    *product((*_ENDING_FAULTS, "kill", "kill", "pause", "partition"), ["aggregator"]),
    *product((*_ENDING_FAULTS, "kill", "kill", "pause"), ["nats"]),
    *product(_ENDING_FAULTS, ["projector"]),
    ("jump_clock", "aggregator"),
    ("delete_consumers", "intake"),
    ("delete_stream", "intake"),
]
_IN_A_CLUSTER: list[Card] = [("partition", "nats")]
# Rebuilding takes as long as the ledger is, so these come in ever fewer rounds.
_COSTLY: list[Card] = [("delete_store", "aggregator"), ("delete_store", "projector")]
_SLIGHT: list[Card] = [
    *product(_PASSING_FAULTS, ["aggregator", "aggregator", "agent", "agent", "agent"]),
    *product(_PASSING_FAULTS, ["standby", "projector"]),
    *product(["pause", "pause", "pause", "partition", "partition", "drop_connections"], ["nats"]),
    ("kill", "agent"),
    ("delete_consumers", "ledger"),
]
# Even the shortest run has these.
_FIRST: list[Card] = [("kill", "aggregator"), ("kill", "agent"), ("kill", "nats")]
# The seconds that a fault lasts: too short to be noticed, or enough for a lease to lapse and a
# standby to take over.
_INSTANT, _MOMENT, _LONG = (0.02, 0.15), (0.02, 0.4), (1.5, 3.0)
_WORK_SECONDS_MIN, _RECOVERY_SECONDS_MAX = 0.3, 60.0


class Storm:
    """`records` tells how long the ledger is; `rate` is slight faults a second."""

    def __init__(
        self, rig: Rig, jetstream: JetStream, seed: int, rate: float, records: Callable[[], int]
    ) -> None:
        self._rig, self._jetstream, self._rate, self._records = rig, jetstream, rate, records
        self._seed, self._random = seed, Random(seed)
        self.counts: Counter[str] = Counter()

    async def rage(self) -> None:
        """Until it is cancelled, which heals everything."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._deal_grave())
            for card in self._deck("slight", lambda _: _SLIGHT):
                await asyncio.sleep(self._random.uniform(0, 2 / self._rate))
                lasts = _LONG if self._random.random() < 0.1 else _MOMENT
                is_vital = card[1] in ("aggregator", "nats")
                group.create_task(self._strike(*card, _INSTANT if is_vital else lasts))

    def _deck(self, name: str, cards: Callable[[int], list[Card]]) -> Iterator[Card]:
        random = Random(f"{self._seed} {name}")
        for round in count(1):
            yield from random.sample(deck := cards(round), len(deck))

    def _grave_cards(self, round: int) -> list[Card]:
        costly = _COSTLY * (round.bit_count() == 1)
        return _GRAVE + costly + _IN_A_CLUSTER * (len(self._rig.nodes) > 1)

    async def _deal_grave(self) -> None:
        loop = asyncio.get_running_loop()
        for card in chain(_FIRST, self._deck("grave", self._grave_cards)):
            started = loop.time()
            while not await self._strike(*card, _LONG):
                await asyncio.sleep(0.05)
            before = self._records()
            while self._records() < before + 10 and loop.time() < started + _RECOVERY_SECONDS_MAX:
                await asyncio.sleep(0.05)
            await asyncio.sleep(max(_WORK_SECONDS_MIN, loop.time() - started))

    async def _strike(self, fault: str, part: str, lasts: tuple[float, float]) -> bool:
        """False if there is no such target just now, or another fault has hold of it."""
        struck, name = self._rig.struck, await self._choose(part)
        if name is None or name in struck:
            return False
        struck.add(name)
        try:
            faults = Faults(self._rig, self._jetstream, self._random, self._random.uniform(*lasts))
            if await getattr(faults, fault)(name):
                self.counts[f"{fault} {part}"] += 1
        finally:
            struck.discard(name)
        return True

    async def _choose(self, part: str) -> str | None:
        if part == "agent":
            return self._random.choice([a for a in AGENTS if a not in self._rig.struck] or AGENTS)
        if part == "nats":
            leader = await self._leading_node() if len(self._rig.nodes) > 1 else None
            return self._random.choice([*self._rig.nodes, *filter(None, [leader])])
        if part in ("aggregator", "standby"):
            leader = await self._leading_aggregator()
            if part == "aggregator" or leader is None:
                return leader
            return next(name for name in AGGREGATORS if name != leader)
        return PROJECTOR if part == "projector" else part

    async def _leading_aggregator(self) -> str | None:
        subject = self._rig.workspace.subjects.internal(LEADER_SUBJECT)
        with suppress(NoAnswer):
            return (await self._jetstream.link.request(subject, b"", 0.5)).split()[1].decode()
        return None

    async def _leading_node(self) -> str | None:
        with suppress(NoAnswer, BrokerError):
            stream = self._rig.workspace.subjects.ledger_stream
            info = await self._jetstream.try_call(f"STREAM.INFO.{stream}")
            if (leader := info.get("cluster", {}).get("leader")) in self._rig.nodes:
                return str(leader)
        return None
