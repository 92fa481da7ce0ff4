"""A real service in a folder of its own, for demos, benchmarks and tests."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import uvloop

from batonlog import Agent, BlockingAgent
from batonlog_events.state import ADMIN
from batonlog_service.children import spawn
from batonlog_service.registry import add_agent
from batonlog_service.supervisor import Running
from batonlog_service.workspace import Fatal, Workspace

Value = TypeVar("Value")
BATONLOG = (sys.executable, "-P", "-m", "batonlog_service")


def wait_until(condition: Callable[[], Value | None], seconds: float = 60.0) -> Value:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition did not come true within {seconds:g} s")
        time.sleep(0.02)
    return value


class Service:
    """`batonlog serve` as a child process, on free ports."""

    def __init__(self, folder: Path, stderr: Any = None) -> None:
        self.folder, self._stderr = folder, stderr
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.folder)

    @property
    def running(self) -> Running:
        if (running := Running.read(self.workspace)) is None:
            raise Fatal(f"no service is running for {self.folder}")
        return running

    @property
    def env(self) -> dict[str, str]:
        """For child processes that should find this workspace, and no other."""
        others = ("BATONLOG_URL", "BATONLOG_CREDS")
        inherited = {name: value for name, value in os.environ.items() if name not in others}
        return inherited | {"BATONLOG_DATA": str(self.folder)}

    def start(self) -> None:
        command = [*BATONLOG, "serve", "--port", "0", "--http-port", "0"]
        self.process = spawn(command, env=self.env, stdout=subprocess.PIPE, stderr=self._stderr)
        assert self.process.stdout is not None
        if not self.process.stdout.readline().startswith(b"ready"):
            self.stop()
            raise Fatal("the service did not start")

    def stop(self, number: int = signal.SIGTERM) -> int | None:
        """Returns the exit status of `serve`."""
        if (process := self.process) is None:
            return None
        self.process = None
        with process:
            process.send_signal(number)
            return process.wait()

    def kill(self, name: str, number: int = signal.SIGKILL) -> int:
        """Signals the `nats`, `aggregator`, `projector` or `web` process; returns its pid."""
        os.kill(pid := self.running.pids[name], number)
        return pid

    def add(self, *names: str, roles: Sequence[str] = (), accepts_from: Sequence[str] = ()) -> None:
        async def register() -> None:
            async with self.agent(ADMIN) as admin:
                for name in names:
                    await add_agent(admin, self.workspace, name, roles, accepts_from)

        # In another thread, since this one may be running an event loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(uvloop.run, register()).result()

    def agent(self, name: str = ADMIN, **options: Any) -> Agent:
        return Agent(name, data=self.folder, **options)

    def blocking_agent(self, name: str = ADMIN, **options: Any) -> BlockingAgent:
        return BlockingAgent(name, data=self.folder, **options)

    def cli(self, *arguments: str, input: str | bytes = b"") -> subprocess.CompletedProcess[str]:
        data = input.encode() if isinstance(input, str) else input
        done = subprocess.run(
            [*BATONLOG, *arguments], input=data, env=self.env, capture_output=True
        )
        return subprocess.CompletedProcess(
            done.args, done.returncode, done.stdout.decode(), done.stderr.decode()
        )


@contextmanager
def scratch_service(stderr: Any = None) -> Iterator[Service]:
    with (
        tempfile.TemporaryDirectory(prefix="batonlog-") as folder,
        Service(Path(folder), stderr) as service,
    ):
        yield service
