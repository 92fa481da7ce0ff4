"""`batonlog serve` as a child process, driven from outside as a user would drive it."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from batonlog.agent import Agent
from batonlog.blocking_agent import BlockingAgent
from batonlog.errors import BatonlogError, Unreachable
from batonlog.spawning import spawn
from batonlog_events.state import ADMIN

Value = TypeVar("Value")
BATONLOG = (sys.executable, "-P", "-m", "batonlog_service")
# The variables that point an agent at another machine's workspace.
ELSEWHERE = ("BATONLOG_URL", "BATONLOG_CREDS", "BATONLOG_CA")


def wait_until(condition: Callable[[], Value | None], seconds: float = 60.0) -> Value:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition did not come true within {seconds:g} s")
        time.sleep(0.02)
    return value


class LocalService:
    """It listens on free ports of loopback, and dies with the process that started it."""

    def __init__(self, folder: Path, stderr: Any = None) -> None:
        self.folder, self._stderr = folder, stderr
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def env(self) -> dict[str, str]:
        """For child processes that should find this workspace, and no other."""
        inherited = {name: value for name, value in os.environ.items() if name not in ELSEWHERE}
        return inherited | {"BATONLOG_DATA": str(self.folder)}

    def start(self) -> None:
        command = [*BATONLOG, "serve", "--port", "0", "--http-port", "0"]
        self.process = spawn(command, env=self.env, stdout=subprocess.PIPE, stderr=self._stderr)
        assert self.process.stdout is not None
        if not self.process.stdout.readline().startswith(b"ready"):
            self.stop()
            raise Unreachable("the service did not start; it says why on its standard error")

    def stop(self, number: int = signal.SIGTERM) -> int | None:
        """Returns the exit status of `serve`."""
        if (process := self.process) is None:
            return None
        self.process = None
        with process:
            process.send_signal(number)
            try:
                return process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()
                return process.wait()

    def add(self, *names: str, roles: Sequence[str] = (), accepts_from: Sequence[str] = ()) -> None:
        options = [f"--role={role}" for role in roles]
        options += [f"--accepts-from={sender}" for sender in accepts_from]
        if (done := self.cli("agent", "add", *options, "--", *names)).returncode:
            raise BatonlogError(done.stderr.strip())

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
