"""A real service in a folder of its own, for demos, benchmarks and tests."""

import os
import signal
import tempfile
from collections.abc import Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import uvloop

from batonlog.local_service import LocalService
from batonlog_events.state import ADMIN
from batonlog_service.registry import add_agent
from batonlog_service.supervisor import Running
from batonlog_service.workspace import Fatal, Workspace

Value = TypeVar("Value")


def run_aside(work: Coroutine[Any, Any, Value]) -> Value:
    """Waits for it in another thread, since this one may be running an event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(uvloop.run, work).result()


class Service(LocalService):
    """With a view of the inside: its keys and its processes."""

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.folder)

    @property
    def running(self) -> Running:
        if (running := Running.read(self.workspace)) is None:
            raise Fatal(f"no service is running for {self.folder}")
        return running

    def kill(self, name: str, number: int = signal.SIGKILL) -> int:
        """Signals the `nats`, `aggregator`, `projector` or `web` process; returns its pid."""
        os.kill(pid := self.running.pids[name], number)
        return pid

    def add(self, *names: str, roles: Sequence[str] = (), accepts_from: Sequence[str] = ()) -> None:
        """Without a command's start-up time."""

        async def register() -> None:
            async with self.agent(ADMIN) as admin:
                for name in names:
                    await add_agent(admin, self.workspace, name, roles, accepts_from)

        run_aside(register())


@contextmanager
def scratch_service(stderr: Any = None) -> Iterator[Service]:
    with (
        tempfile.TemporaryDirectory(prefix="batonlog-") as folder,
        Service(Path(folder), stderr) as service,
    ):
        yield service
