"""One seed: work under faults, then calm, in which all must end; then the checker."""

import asyncio
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random

import msgspec

from batonlog.credentials import Credentials
from batonlog_events.protocol import Push, StatusQuery, StatusView
from batonlog_events.state import ADMIN
from batonlog_service.chaos.cast import FOR_EVER, ROLES, Actor, Event, set_up
from batonlog_service.chaos.checker.judging import History, judge
from batonlog_service.chaos.checker.report import Outcome, Report
from batonlog_service.chaos.simulation.faults import FAULTS
from batonlog_service.chaos.simulation.loop import Spinning
from batonlog_service.chaos.simulation.world import World, replaced
from batonlog_service.chaos.workload import Case, Stage, take_from_pool
from batonlog_service.workspace import Workspace, new_signer

_URL = "nats://simulated"
_CASES = 4
_LEASE_SECONDS = 0.5
_FAULTY_SECONDS = 4.0
# Far more than every chain of deadlines in the workload, with a grace for each.
_CALM_SECONDS = 120.0
_STEPS_TYPICAL = 450
_EVENTS_MIN = len(ROLES) + _CASES


@dataclass
class Setting:
    """The keys, which all seeds share."""

    workspace: Workspace
    credentials: dict[str, Credentials]


@contextmanager
def setting() -> Iterator[Setting]:
    log = logging.getLogger("batonlog")
    with (
        tempfile.TemporaryDirectory(prefix="batonlog-") as folder,
        replaced((log, "disabled", True)),
    ):
        workspace = Workspace(folder, _URL)
        with replaced((os, "urandom", Random("keys").randbytes), (time, "time", lambda: 1e9)):
            workspace.create()
            credentials = {name: workspace.issue(name, new_signer()) for name in ROLES}
        credentials[ADMIN] = Credentials.read(workspace.creds_path(ADMIN))
        yield Setting(workspace, credentials)


class CountingTarget:
    def __init__(self) -> None:
        self.hits: list[tuple[str, str]] = []
        self._has_hit: dict[tuple[str, str, int], bool] = {}

    def hit(self, case: str, key: str, run: int) -> bool:
        if allowed := self._has_hit.setdefault((case, key, run), True):
            self.hits.append((case, key))
        return allowed

    def call_off(self, case: str, key: str, run: int) -> bool:
        return not self._has_hit.setdefault((case, key, run), False)


def _harmless(name: str) -> Event:
    return {"type": "cancel", "id": name, "handoff": "none", "reason": "to fill the intake"}


class _Run:
    def __init__(self, setting: Setting, seed: int) -> None:
        self.world, self._setting = World(setting.workspace, seed), setting
        self.pushes: list[tuple[str, Push]] = []
        self.stored: list[tuple[str, str]] = []
        self.target = CountingTarget()
        self.waiting_for = "the first verdict"

    def _actor(self, credentials: Credentials) -> Actor:
        return Actor(credentials, [_URL], lambda *heard: self.pushes.append(heard))

    def _recruit(self, name: str) -> Actor:
        return self._actor(self._setting.workspace.issue(name, new_signer()))

    def plan_faults(self) -> None:
        """Each seed has its own mix: some faults show only while the others are absent."""
        world, random = self.world, self.world.random
        world.network.mishaps = random.choice((0, 0, 0.01, 0.04, 0.12))
        world.crash_at = {random.randint(1, _STEPS_TYPICAL) for _ in range(random.randrange(4))}
        for fault in random.choices(FAULTS, k=random.randrange(4)):
            # Early, while most of the work is under way.
            world.later(_FAULTY_SECONDS * random.random() ** 4, self._strike, fault)
        world.later(_FAULTY_SECONDS, setattr, world.network, "mishaps", 0)

    def _strike(self, fault: Callable[[World], None]) -> None:
        self.world.faults[fault.__name__] += 1
        fault(self.world)

    async def _flood(self, actor: Actor) -> None:
        """A burst whose sender waits for no verdict but the last, and so never sends again."""
        random = self.world.random
        await asyncio.sleep(random.random() ** 4)
        for message in range(random.choice((0, 0, 3, 8))):
            names = [f"flood-{message}-{number}" for number in range(random.randint(1, 3))]
            await asyncio.gather(*(actor.store(_harmless(name)) for name in names))
            self.stored += [(actor.name, name) for name in names]
        await actor.send(_harmless("flood"))

    async def work(self) -> None:
        credentials, random = self._setting.credentials, self.world.random
        actors = {name: await self._actor(each).open() for name, each in credentials.items()}
        await set_up(actors[ADMIN], {name: c.signer.public for name, c in credentials.items()})
        stage = Stage(actors, self._recruit, self.target, _LEASE_SECONDS)
        self.waiting_for = "a verdict or an answer"
        cases = [Case(stage, f"case-{n}", random.getrandbits(64)) for n in range(_CASES)]
        await asyncio.gather(
            *(case.play(random.random() < 0.1) for case in cases),
            take_from_pool(actors["worker"], _LEASE_SECONDS),
            self._flood(random.choice(list(actors.values()))),
        )
        self.waiting_for = "the open handoffs to end"
        status = msgspec.json.encode(StatusQuery())
        while True:
            answer = await actors[ADMIN].query(status, FOR_EVER)
            if not msgspec.json.decode(answer, type=StatusView).open_handoffs:
                return
            await asyncio.sleep(2 * _LEASE_SECONDS)


def simulate(setting: Setting, seed: int, crash_at: int | None = None) -> Outcome:
    """With `crash_at`, an aggregator also dies just before that step."""
    run, report = _Run(setting, seed), Report()
    world, loop = run.world, run.world.loop
    with world.installed():
        run.plan_faults()
        world.crash_at |= {crash_at or 0}
        for name in world.disks:
            world.start_aggregator(name)
        working = loop.start(world.spawn("the agents"), run.work())
        try:
            loop.run(lambda: working.done() or bool(loop.failures), _FAULTY_SECONDS + _CALM_SECONDS)
        except Spinning as spinning:
            loop.failures.append(f"{spinning} runs without ever waiting")
        if working.done() and working.exception():
            loop.failures.append(f"the agents met with {working.exception()!r}")
        settled, failures = working.done(), list(loop.failures)
        world.end()
    report.require("no_crash", not failures, *failures[:1])
    report.require("progress", settled or failures, "still waiting for", run.waiting_for)
    workspace, ledger = setting.workspace, world.ledger()
    key, settled = workspace.signer.public_bytes, settled and not failures
    history = History(workspace.id, key, ledger, run.pushes, run.target.hits, settled=settled)
    # Whoever deletes the intake takes with it what nobody sends again.
    if settled and not world.faults["deleted_intake"]:
        history.stored = run.stored
        history.arrivals = {} if world.faults["clock_jump"] else world.arrivals()
    judge(history, report)
    if settled:
        report.require_traffic(_EVENTS_MIN)
    return Outcome(report, ledger, world.faults, world.steps)
