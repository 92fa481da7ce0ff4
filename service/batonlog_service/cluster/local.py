"""A cluster and its roles as processes on this machine, from the files of `cluster init`."""

import json
import random
import signal
import socket
import subprocess
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

from batonlog.link import Link
from batonlog.local_service import BATONLOG
from batonlog.spawning import spawn
from batonlog_service.aggregator.leader import LEADER_SUBJECT
from batonlog_service.broker.jetstream import JetStream
from batonlog_service.cluster import files
from batonlog_service.endpoints import LOOPBACK, Endpoint
from batonlog_service.scratch import Service, run_aside
from batonlog_service.workspace import Fatal, Workspace, write_private

Value = TypeVar("Value")
# Who connects (a node, a role or "agents"), to which node, on which port; returns the port to use.
Via = Callable[[str, str, int], int]

# With both offsets these stay below the ports that the system gives to outgoing connections,
# so a node that restarts finds its own still free.
_PORTS = range(12_000, 28_000)


def free_nodes() -> list[Endpoint]:
    while True:
        first = random.SystemRandom().choice(_PORTS)
        nodes = [Endpoint(LOOPBACK, first + index) for index in range(len(files.NODE_NAMES))]
        with suppress(Fatal):
            for node in nodes:
                for offset in (0, files.ROUTE_OFFSET, files.MONITOR_OFFSET):
                    node._replace(port=node.port + offset).listen().close()
            return nodes


def ask_broker(workspace: Workspace, ask: Callable[[JetStream], Awaitable[Value]]) -> Value:
    """Runs `ask` on a connection of the service's own account, whatever this thread is doing."""

    async def run() -> Value:
        link = Link(workspace.login())
        await link.open(patience=30, denial_patience=30)
        try:
            return await ask(JetStream(link))
        finally:
            await link.close()

    return run_aside(run())


class LocalCluster(Service):
    """Nothing restarts by itself. Each process logs to `root/logs/NAME.log`."""

    def __init__(
        self,
        root: Path,
        aggregators: int = 2,
        projectors: int = 1,
        tls: bool = False,
        via: Via | None = None,
    ) -> None:
        super().__init__(root / "workspace")
        self.root, self.nodes = root, list(files.NODE_NAMES)
        self.aggregators = [f"aggregator-{number + 1}" for number in range(aggregators)]
        self.projectors = [f"projector-{number + 1}" for number in range(projectors)]
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.endpoints = dict(zip(self.nodes, free_nodes(), strict=True))
        self._urls: dict[str, str] = {}
        self._stack = ExitStack()
        files.init_cluster(root, self.workspace, list(self.endpoints.values()), tls)
        (root / "logs").mkdir()
        if via is not None:
            self._divert(via)

    @property
    def pids(self) -> dict[str, int]:
        """Of those that are running, or paused."""
        return {name: child.pid for name, child in self.processes.items() if child.poll() is None}

    def log(self, name: str) -> Path:
        return self.root / "logs" / f"{name}.log"

    def command(self, name: str) -> list[str]:
        if name in self.nodes:
            return [*BATONLOG, "cluster", "node", str(self.root / name)]
        urls = ["--url", self._urls[name]] if name in self._urls else []
        return [*BATONLOG, "role", name.partition("-")[0], "--name", name, *urls]

    def start(self) -> None:
        roles = self.aggregators + self.projectors
        try:
            for name in self.nodes + roles:
                self.launch(name)
            for name in roles:
                self.wait_ready(name)
        except BaseException:
            self.stop()
            raise

    def stop(self, number: int = signal.SIGKILL) -> None:
        for name in list(self.processes):
            self.kill(name, signal.SIGCONT)
            self.kill(name, number)
            self._reap(name)
        self._stack.close()

    def launch(self, name: str, *arguments: str, **options: Any) -> int:
        """Starts it, after killing it if it is running. `options` are for `Popen`."""
        if name in self.processes:
            self.kill(name)
            self._reap(name)
        with self.log(name).open("ab") as log:
            options = {"env": self.env, "stdout": subprocess.PIPE, "stderr": log} | options
            self.processes[name] = spawn([*self.command(name), *arguments], **options)
        return self.processes[name].pid

    def wait_ready(self, name: str) -> str:
        """For a role, once after each `launch`. Returns its `ready` line."""
        output = self.processes[name].stdout
        assert output is not None
        if not (line := output.readline().decode()).startswith("ready"):
            raise Fatal(f"{name} did not start: {self.log(name).read_text()[-2000:]}")
        return line

    def kill(self, name: str, number: int = signal.SIGKILL) -> int:
        (process := self.processes[name]).send_signal(number)
        if number == signal.SIGKILL:
            process.wait()
        return process.pid

    def leading_aggregator(self) -> str:
        """Raises `NoAnswer` while there is none."""
        subject = self.workspace.subjects.internal(LEADER_SUBJECT)
        answer = ask_broker(self.workspace, lambda broker: broker.link.request(subject, b"", 2))
        return answer.decode().partition(" ")[2]

    def leading_node(self, stream: str | None = None) -> str | None:
        """Of the ledger, unless another stream is named. It waits for a quorum."""
        name = stream or self.workspace.subjects.ledger_stream
        info = ask_broker(self.workspace, lambda broker: broker.stream(name))
        return info["cluster"].get("leader") if info else None

    def _reap(self, name: str) -> None:
        with self.processes.pop(name):
            pass

    def _divert(self, via: Via) -> None:
        scheme = self.workspace.settings.urls[0].partition(":")[0]
        for source in ("agents", *self.aggregators, *self.projectors):
            ports = [via(source, name, node.port) for name, node in self.endpoints.items()]
            self._urls[source] = ",".join(f"{scheme}://{LOOPBACK}:{port}" for port in ports)
        write_private(self.workspace.url_path, self._urls.pop("agents").encode())
        # Nodes tell each other where they listen, and would go round the diversion.
        nowhere = self._stack.enter_context(socket.socket())
        nowhere.bind((LOOPBACK, 0))
        for source in self.nodes:
            config = json.loads((path := self.root / source / files.CONFIG_NAME).read_bytes())
            cluster = config["cluster"]
            others = [name for name in self.nodes if name != source]
            for index, name in enumerate(others):
                start, _, port = cluster["routes"][index].rpartition(":")
                cluster["routes"][index] = f"{start}:{via(source, name, int(port))}"
            cluster["advertise"] = f"{LOOPBACK}:{nowhere.getsockname()[1]}"
            write_private(path, json.dumps(config, indent=2).encode())
