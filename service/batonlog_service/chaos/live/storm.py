"""Deals out the faults, from shuffled decks so that every kind gets its turn.

Faults that can stop the whole service come one after another, with time to work in between: a
service that never runs proves nothing. All the others fall in quick succession, on top of those.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, count
from random import Random

from batonlog.link import NoAnswer
from batonlog_service.aggregator.leader import LEADER_SUBJECT
from batonlog_service.broker.jetstream import BrokerError, JetStream
from batonlog_service.chaos.live.faults import CAN_FILL_DISK, Faults
from batonlog_service.chaos.live.rig import AGENTS, AGGREGATORS, PROJECTOR, Rig

# A fault, and what it strikes.
Card = tuple[str, str]

_PROCESS_FAULTS = ("kill", "pause", *["fill_disk"] * CAN_FILL_DISK)
_NETWORK_FAULTS = ("drop_connections", "partition", "lose_acknowledgements")
_GRAVE: list[Card] = [
    *((fault, "aggregator") for fault in (*_PROCESS_FAULTS, *_NETWORK_FAULTS, "jump_clock")),
    *((fault, "nats") for fault in _PROCESS_FAULTS),
    *((fault, "projector") for fault in ("kill", *["fill_disk"] * CAN_FILL_DISK)),
    ("delete_consumers", "intake"),
    ("delete_stream", "intake"),
]
_IN_A_CLUSTER: list[Card] = [("partition", "nats"), ("drop_connections", "nats")]
# Rebuilding takes as long as the ledger is, so these come in ever fewer rounds.
_COSTLY: list[Card] = [("delete_store", "aggregator"), ("delete_store", "projector")]
_SLIGHT: list[Card] = [
    *((fault, "agent") for fault in ("pause", *_NETWORK_FAULTS) * 4),
    *((fault, part) for fault in ("pause", *_NETWORK_FAULTS) for part in ("standby", "projector")),
    ("kill", "agent"),
    ("delete_consumers", "ledger"),
]
_WORK_SECONDS_MIN, _RECOVERY_SECONDS_MAX = 0.3, 60.0


class Storm:
    """`records` tells how long the ledger is; `rate` is slight faults a second."""

    def __init__(
        self, rig: Rig, jetstream: JetStream, seed: int, rate: float, records: Callable[[], int]
    ) -> None:
        self._rig, self._jetstream, self._rate, self._records = rig, jetstream, rate, records
        self._seed, self._random = seed, Random(seed)
        self._faults = Faults(rig, jetstream, self._random)
        self.counts: Counter[str] = Counter()

    async def rage(self) -> None:
        """Until it is cancelled, which heals everything."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._deal_grave())
            for card in self._deck("slight", lambda _: _SLIGHT):
                await asyncio.sleep(self._random.uniform(0, 2 / self._rate))
                group.create_task(self._strike(*card))

    def _deck(self, name: str, cards: Callable[[int], list[Card]]) -> Iterator[Card]:
        random = Random(f"{self._seed} {name}")
        for round in count(1):
            yield from random.sample(deck := cards(round), len(deck))

    def _grave_cards(self, round: int) -> list[Card]:
        costly = _COSTLY * (round.bit_count() == 1)
        return _GRAVE + costly + _IN_A_CLUSTER * (len(self._rig.nodes) > 1)

    async def _deal_grave(self) -> None:
        loop = asyncio.get_running_loop()
        # Even the shortest run has these.
        first = [("kill", "aggregator"), ("kill", "nats")]
        for card in chain(first, self._deck("grave", self._grave_cards)):
            started = loop.time()
            await self._strike(*card)
            before = self._records()
            while self._records() < before + 10 and loop.time() < started + _RECOVERY_SECONDS_MAX:
                await asyncio.sleep(0.05)
            await asyncio.sleep(max(_WORK_SECONDS_MIN, loop.time() - started))

    async def _strike(self, fault: str, part: str) -> None:
        struck = self._rig.struck
        name = await self._choose(part)
        while name in struck:
            await asyncio.sleep(0.02)
        struck.add(name)
        try:
            if await getattr(self._faults, fault)(name):
                self.counts[f"{fault} {part}"] += 1
        finally:
            struck.discard(name)

    async def _choose(self, part: str) -> str:
        if part == "agent":
            return self._random.choice([a for a in AGENTS if a not in self._rig.struck] or AGENTS)
        if part == "nats":
            leader = await self._leading_node()
            return self._random.choice([*self._rig.nodes, *filter(None, [leader])])
        if part in ("aggregator", "standby"):
            leader = await self._leading_aggregator()
            fitting = [name for name in AGGREGATORS if (name == leader) == (part == "aggregator")]
            return self._random.choice(fitting or AGGREGATORS)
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
