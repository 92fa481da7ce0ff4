"""The real faults. Each heals before it returns, and says whether it really struck."""

import asyncio
import resource
import signal
import sys
from contextlib import suppress
from random import Random

from batonlog.link import NoAnswer
from batonlog_service.broker.jetstream import BrokerError, JetStream
from batonlog_service.chaos.live.rig import AGGREGATORS, Rig
from batonlog_service.chaos.live.skewed import set_offset

# Only Linux lets one process set the limits of another.
CAN_FILL_DISK = sys.platform == "linux"


class Faults:
    """`seconds` is how long a pause or a partition lasts."""

    def __init__(self, rig: Rig, jetstream: JetStream, random: Random, seconds: float) -> None:
        self._rig, self._jetstream, self._random, self._seconds = rig, jetstream, random, seconds

    async def kill(self, name: str) -> bool:
        self._rig.launch(name)
        return True

    async def pause(self, name: str) -> bool:
        (process := self._rig.processes[name]).send_signal(signal.SIGSTOP)
        try:
            await asyncio.sleep(self._seconds)
        finally:
            process.send_signal(signal.SIGCONT)
        return process.poll() is None

    async def drop_connections(self, name: str) -> bool:
        return sum(proxy.drop() for proxy in self._rig.proxies_of(name)) > 0

    async def partition(self, name: str) -> bool:
        proxies = self._rig.proxies_of(name)
        connected = any(proxy.ends for proxy in proxies)
        for proxy in proxies:
            proxy.hold()
        try:
            await asyncio.sleep(self._seconds)
        finally:
            for proxy in proxies:
                proxy.release()
        return connected

    async def lose_acknowledgements(self, name: str) -> bool:
        """What it sends arrives; what comes back is lost, until its connections break."""
        proxies, lost = self._rig.proxies_of(name), asyncio.Event()
        for proxy in proxies:
            proxy.answer_lost = lost
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(0.5):
                    await lost.wait()
            await asyncio.sleep(0.03)
        finally:
            for proxy in proxies:
                proxy.answer_lost = None
                proxy.drop()
        return lost.is_set()

    async def delete_consumers(self, name: str) -> bool:
        subjects, deleted = self._rig.workspace.subjects, False
        stream = subjects.intake_stream if name == "intake" else subjects.ledger_stream
        with suppress(NoAnswer, BrokerError):
            listed = await self._jetstream.try_call(f"CONSUMER.NAMES.{stream}")
            for consumer in listed["consumers"] or ():
                await self._jetstream.try_call(f"CONSUMER.DELETE.{stream}.{consumer}")
                deleted = True
        return deleted

    async def delete_stream(self, name: str) -> bool:
        with suppress(NoAnswer, BrokerError):
            stream = self._rig.workspace.subjects.intake_stream
            return bool(await self._jetstream.try_call(f"STREAM.DELETE.{stream}"))
        return False

    async def delete_store(self, name: str) -> bool:
        workspace = self._rig.workspace
        self._rig.kill(name)
        folder = workspace.state_folder if name in AGGREGATORS else workspace.projections_folder
        files = [path for path in folder.glob(f"{name}.*") if path.is_file()]
        for path in files:
            path.unlink()
        self._rig.launch(name)
        return bool(files)

    async def fill_disk(self, name: str) -> bool:
        """Every write to a file fails, until it is started again."""
        assert sys.platform == "linux"
        try:
            resource.prlimit(self._rig.processes[name].pid, resource.RLIMIT_FSIZE, (0, 0))
            await asyncio.sleep(self._random.uniform(0.3, 1.2))
        except ProcessLookupError:
            return False
        finally:
            self._rig.launch(name)
        return True

    async def jump_clock(self, name: str) -> bool:
        seconds = self._random.choice((-1, 1)) * 10 ** self._random.uniform(0, 3.5)
        set_offset(self._rig.clock_path(name), seconds)
        return True
