"""One run: start, storm, calm, and then the checker on a fresh reading of the ledger."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from subprocess import CompletedProcess

from batonlog import Agent, Pending, Refused
from batonlog.credentials import Credentials
from batonlog.link import Link
from batonlog_events.ledger import SERVICE, UNSEALED, Head, LedgerDamaged, read_record
from batonlog_events.protocol import StatusQuery, StatusView
from batonlog_events.state import ADMIN
from batonlog_service.broker.jetstream import JetStream
from batonlog_service.broker.ledger_feed import LedgerFeed
from batonlog_service.chaos.cast import FOR_EVER, ROLES, Actor, set_up
from batonlog_service.chaos.checker.judging import History, judge
from batonlog_service.chaos.checker.report import Report
from batonlog_service.chaos.live.rig import AGENTS, Rig
from batonlog_service.chaos.live.storm import Storm
from batonlog_service.chaos.live.traces import FolderTarget, Journal, read_journals
from batonlog_service.workspace import Fatal, new_signer, write_private

# For starting, for all work to end after the last fault, and for any standstill in between.
_PATIENCE_SECONDS = 150.0
_EVENTS_MIN_PER_SECOND = 20
_EXPORT = "export.jsonl"
_AUDIT = f"""
    SELECT state AS name, count(*) AS n FROM handoffs GROUP BY state
    UNION ALL SELECT outcome, count(*) FROM events WHERE author != '{SERVICE}' GROUP BY outcome
"""


@dataclass
class Plan:
    """The storm lasts until all three of `seconds`, `faults` and `events` are reached."""

    seed: int
    seconds: float
    faults: int = 0
    events: int = 0
    cluster: bool = False
    rate: float = 5.0
    cases: int = 256


@dataclass
class Result:
    report: Report = field(default_factory=Report)
    faults: Counter[str] = field(default_factory=Counter)
    # By phase.
    seconds: dict[str, float] = field(default_factory=dict)


class _Watch:
    """Follows the ledger as it grows. What it has once shown must still be there at the end."""

    def __init__(self) -> None:
        self.head, self.events, self.grown_at = Head(), 0, time.monotonic()
        self.digest = sha256()

    async def follow(self, jetstream: JetStream, stream: str) -> None:
        async with LedgerFeed(jetstream, stream, 0) as feed:
            while True:
                for data in await feed.take():
                    record, self.head = read_record(data, self.head, None)
                    self.digest.update(data)
                    if events := sum(entry.seal != UNSEALED for entry in record.entries):
                        self.events, self.grown_at = self.events + events, time.monotonic()


class Run:
    def __init__(self, root: Path, plan: Plan, tell: Callable[[str], None]) -> None:
        self._root, self._plan, self._tell, self._result = root, plan, tell, Result()
        self._report, self._watch = self._result.report, _Watch()
        self._audited: dict[str, int] | None = None
        self._phase, self._phase_began = "start", time.monotonic()

    async def perform(self) -> Result:
        plan, report = self._plan, self._report
        rig = self._rig = Rig(self._root, plan.cluster, plan.seed, plan.cases, report)
        async with AsyncExitStack() as stack:
            stack.callback(rig.close)
            await rig.start()
            link = Link(rig.workspace.login())
            stack.push_async_callback(link.close)
            self._jetstream = JetStream(link)
            settled = await self._live_through()
            self._enter("check")
            exporting = asyncio.create_task(self._export()) if settled else asyncio.sleep(0)
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS if settled else 10):
                    await self._copy_ledger()
            await exporting
        self._judge(settled)
        stormed = self._result.seconds.get("storm", 0)
        report.require_traffic(max(plan.events, int(stormed * _EVENTS_MIN_PER_SECOND)))
        # These two need an intake that is never deleted, and a clock that never jumps.
        report.require_coverage(without=("intake_kept", "in_time"))
        if not self._result.faults:
            report.fail("too little traffic", "no fault struck")
        self._enter("")
        return self._result

    def _judge(self, settled: bool) -> None:
        """The service is gone by now, so `verify` has nothing but the file."""
        workspace, root = self._rig.workspace, self._root
        seen = read_journals(root / "journals"), FolderTarget(root / "target").hits()
        key = workspace.signer.public_bytes
        history = History(workspace.id, key, self._ledger(), *seen, self._audited, settled)
        with ThreadPoolExecutor(1) as thread:
            verifying = thread.submit(self._verify) if settled else None
            judge(history, self._report)
        if verifying is not None:
            done = verifying.result()
            self._report.require("audit", done.returncode == 0, "verify says:", done.stderr[-600:])

    def _enter(self, phase: str) -> None:
        self._result.seconds[self._phase] = round(time.monotonic() - self._phase_began, 1)
        self._phase, self._phase_began = phase, time.monotonic()

    async def _live_through(self) -> bool:
        """Returns whether all work came to its end."""
        rig, settled = self._rig, False
        journal = Journal(self._root / "journals", "setting-up")
        try:
            async with asyncio.TaskGroup() as group:
                chores = [group.create_task(rig.supervise())]
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await self._set_up(journal)
                stream = rig.workspace.subjects.ledger_stream
                chores.append(group.create_task(self._watch.follow(self._jetstream, stream)))
                await self._storm()
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await self._calm()
                for chore in chores:
                    chore.cancel()
            settled = True
        except* TimeoutError:
            self._report.fail("progress", f"the run came to a standstill in its {self._phase}")
        except* LedgerDamaged as errors:
            self._report.fail("record", str(errors.exceptions[0]))
        except* Fatal as errors:
            self._report.fail("no_crash", str(errors.exceptions[0]))
        return settled

    async def _set_up(self, journal: Journal) -> None:
        workspace, keys = self._rig.workspace, {}
        for name in ROLES:
            keys[name] = (signer := new_signer()).public
            write_private(
                workspace.creds_path(name), workspace.issue(name, signer).as_text().encode()
            )
        await self._jetstream.link.open(patience=FOR_EVER, denial_patience=FOR_EVER)
        credentials = Credentials.read(workspace.creds_path(ADMIN))
        admin = await Actor(credentials, workspace.login().urls(), journal.record).open()
        try:
            await set_up(admin, keys)
        finally:
            await admin.close()
        for name in AGENTS:
            self._rig.launch(name)

    async def _storm(self) -> None:
        plan, watch = self._plan, self._watch
        await self._until(lambda: watch.events > 4 * plan.cases)
        self._enter("storm")
        storm = Storm(self._rig, self._jetstream, plan.seed, plan.rate, lambda: watch.head.number)
        faults = self._result.faults = storm.counts
        raging, told_at = asyncio.create_task(storm.rage()), 0.0

        def is_over() -> bool:
            nonlocal told_at
            if (seconds := time.monotonic() - self._phase_began) >= told_at + 10:
                told_at = seconds
                self._tell(f"{seconds:.0f} s: {faults.total():,} faults, {watch.events:,} events")
            enough = faults.total() >= plan.faults and watch.events >= plan.events
            return raging.done() or (enough and seconds >= plan.seconds)

        try:
            await self._until(is_over)
        finally:
            raging.cancel()
            await asyncio.wait([raging])
        if not raging.cancelled():
            raging.result()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if time.monotonic() - self._watch.grown_at > _PATIENCE_SECONDS:
                raise TimeoutError
            await asyncio.sleep(0.1)

    async def _calm(self) -> None:
        self._enter("calm")
        await asyncio.gather(*map(self._rig.wind_down, AGENTS))
        async with Agent(ADMIN, data=self._rig.workspace.folder, timeout=5) as admin:
            while self._audited is None:
                # The projector may still be rebuilding.
                try:
                    if not (await admin.query(StatusQuery(), StatusView)).open_handoffs:
                        self._audited = {row["name"]: row["n"] for row in await admin.sql(_AUDIT)}
                except (Pending, Refused) as error:
                    if isinstance(error, Refused) and error.code != "behind":
                        raise Fatal(f"the audit failed: {error}") from None
                await asyncio.sleep(0.2)

    async def _export(self) -> None:
        done = await asyncio.to_thread(self._rig.service.cli, "export", str(self._root / _EXPORT))
        self._report.require("audit", done.returncode == 0, "export failed:", done.stderr[-600:])

    def _verify(self) -> CompletedProcess[str]:
        anchors = "--key", self._rig.workspace.signer.public, "--head", self._watch.head.hash.hex()
        return self._rig.service.cli("verify", str(self._root / _EXPORT), *anchors)

    async def _copy_ledger(self) -> None:
        stream, digest, number = self._rig.workspace.subjects.ledger_stream, sha256(), 0
        last, shown = await self._jetstream.last_sequence(stream) or 0, self._watch.head.number
        with (self._root / "ledger").open("wb") as file:
            async with LedgerFeed(self._jetstream, stream, 0) as feed:
                while number < last:
                    for data in await feed.take():
                        file.write(len(data).to_bytes(4) + data)
                        if (number := number + 1) <= shown:
                            digest.update(data)
        kept = digest.digest() == self._watch.digest.digest()
        self._report.require("record", kept, "the ledger no longer has all that it once showed")

    def _ledger(self) -> Iterator[bytes]:
        with suppress(FileNotFoundError), (self._root / "ledger").open("rb") as file:
            while size := file.read(4):
                yield file.read(int.from_bytes(size))
