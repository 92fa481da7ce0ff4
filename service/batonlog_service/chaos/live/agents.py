"""The agents' processes: `python -m ...agents ROOT NAME URLS SEED CASES`.

A `player` plays that many scripted cases at once. A `worker` is an ordinary SDK worker.
On SIGTERM either finishes what it has begun, and exits.
"""

import asyncio
import gc
import os
import signal
import sys
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

from batonlog import Agent
from batonlog.credentials import Credentials
from batonlog.session import Session
from batonlog.task import Task
from batonlog.threads import run_loop
from batonlog_events.protocol import Push
from batonlog_events.state import ADMIN
from batonlog_service.chaos.cast import ROLES, Actor
from batonlog_service.chaos.live.traces import FolderTarget, Journal
from batonlog_service.chaos.workload import Case, Stage
from batonlog_service.workspace import Workspace, new_signer

LEASE_SECONDS = 1.0
# Each revocation lengthens the list that the broker is sent, so they come by time, not by share.
_SECONDS_BETWEEN_REVOCATIONS = 4.0


async def play(root: Path, name: str, urls: str, seed: str, cases: int) -> None:
    workspace, random = Workspace(root / "workspace"), Random(f"{seed} {name}")
    journal, loop = Journal(root / "journals", name), asyncio.get_running_loop()
    stopping, numbers = asyncio.Event(), count()
    loop.add_signal_handler(signal.SIGTERM, stopping.set)

    def actor(credentials: Credentials) -> Actor:
        return Actor(credentials, urls.split(","), journal.record)

    actors = {
        agent: await actor(Credentials.read(workspace.creds_path(agent))).open()
        for agent in (ADMIN, *ROLES)
        if agent != "worker"
    }
    target, revoke_at = FolderTarget(root / "target"), loop.time()
    stage = Stage(
        actors, lambda new: actor(workspace.issue(new, new_signer())), target, LEASE_SECONDS
    )

    async def one_after_another() -> None:
        nonlocal revoke_at
        while not stopping.is_set():
            if revokes := loop.time() >= revoke_at:
                revoke_at = loop.time() + _SECONDS_BETWEEN_REVOCATIONS
            await Case(stage, f"{name}-{next(numbers)}", random.getrandbits(64)).play(revokes)

    await asyncio.gather(*(one_after_another() for _ in range(cases)))


def work(root: Path, name: str, urls: str, concurrency: int) -> None:
    journal, target = Journal(root / "journals", name), FolderTarget(root / "target")
    agent, on_push = Agent("worker", url=urls, data=root / "workspace"), Session._on_push

    def record(self: Session, push: Push) -> None:
        if push.verdicts or push.changes:
            journal.record(self.name, push)
        on_push(self, push)

    Session._on_push = record  # type: ignore[method-assign]

    @agent.handler(concurrency=concurrency, lease=LEASE_SECONDS, grace=1)
    async def handle(task: Task[Any]) -> int:
        async def send() -> bool:
            # The SDK alone must prevent a second hit, so no run is ever called off.
            return target.hit(task.case, "notify", int.from_bytes(os.urandom(6)))

        await task.effect("send", "open/a", {"n": 1}, key="notify", run=send)
        return task.epoch

    agent.run()


def main(root: str, name: str, urls: str, seed: str, cases: str) -> None:
    gc.set_threshold(100_000, 20, 20)
    if name.startswith("worker"):
        work(Path(root), name, urls, int(cases))
    else:
        run_loop(play(Path(root), name, urls, seed, int(cases)))


if __name__ == "__main__":
    main(*sys.argv[1:])
