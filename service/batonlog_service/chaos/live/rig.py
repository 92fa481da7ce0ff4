"""The processes of a run, each behind proxies of its own, and restarted whenever they end."""

import asyncio
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from batonlog.local_service import BATONLOG
from batonlog.spawning import spawn
from batonlog_service.broker.config import server_config
from batonlog_service.broker.embedded import require_server
from batonlog_service.chaos.checker.report import Report
from batonlog_service.chaos.live.proxy import LOOPBACK, Proxy
from batonlog_service.chaos.live.skewed import set_offset
from batonlog_service.cluster.local import LocalCluster, free_nodes
from batonlog_service.scratch import Service
from batonlog_service.workspace import EXIT_FATAL, Fatal, write_private

AGGREGATORS, PROJECTOR = ("aggregator-1", "aggregator-2"), "projector-1"
AGENTS = ("player-1", "player-2", "worker-1")
_FAILURES_MAX = 10
_MODULE = (sys.executable, "-P", "-m")


class Rig:
    def __init__(self, root: Path, cluster: bool, seed: int, cases: int, report: Report) -> None:
        self.root, self._seed, self._cases, self._report = root, seed, cases, report
        self.service = Service(root / "workspace")
        self.proxies: dict[tuple[str, str], Proxy] = {}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        # Those that a fault has hold of. They may fail, and the fault starts them again.
        self.struck: set[str] = set()
        self._launches: Counter[str] = Counter()
        self._stack = ExitStack()
        server = require_server()
        self._node_commands: dict[str, list[str]] = {}
        ports = self._lay_out_cluster() if cluster else self._lay_out_single(server)
        self.nodes, self.workspace = list(ports), self.service.workspace
        for source in (*AGGREGATORS, PROJECTOR, *AGENTS):
            self.proxies |= {(source, node): Proxy(port) for node, port in ports.items()}
        for name in AGGREGATORS:
            set_offset(self.clock_path(name), 0)

    def _lay_out_single(self, server: Path) -> dict[str, int]:
        workspace, port = self.service.workspace, free_nodes()[0].port
        workspace.create()
        listen, config = f"{LOOPBACK}:{port}", workspace.broker_folder / "nats.conf"
        write_private(
            config, server_config(workspace.authority, config.parent, listen=listen).encode()
        )
        write_private(workspace.url_path, f"nats://{listen}".encode())
        self._node_commands["nats-1"] = [str(server), "-c", str(config)]
        (self.root / "logs").mkdir()
        return {"nats-1": port}

    def _lay_out_cluster(self) -> dict[str, int]:
        def via(source: str, node: str, port: int) -> int:
            if not source.startswith("nats"):
                return port
            self.proxies[source, node] = Proxy(port)
            return self.proxies[source, node].port

        cluster = LocalCluster(self.root, aggregators=0, projectors=0, via=via)
        self._stack.callback(cluster.stop)
        self._node_commands = {name: cluster.command(name) for name in cluster.nodes}
        return {name: endpoint.port for name, endpoint in cluster.endpoints.items()}

    async def start(self) -> None:
        for proxy in self.proxies.values():
            self._stack.callback((await proxy.start()).close)
        for name in (*self.nodes, *AGGREGATORS, PROJECTOR):
            self.launch(name)

    def close(self) -> None:
        for name in list(self.processes):
            self.kill(name)
        for proxy in self.proxies.values():
            proxy.drop()
        self._stack.close()

    def clock_path(self, name: str) -> Path:
        return self.root / f"{name}.clock"

    def proxies_of(self, name: str) -> list[Proxy]:
        """Its connections, in both directions."""
        # A cluster's node keeps its clients, so that they meet one that is cut off from the rest.
        callers = self.nodes if len(self.nodes) > 1 else [source for source, _ in self.proxies]
        return [
            proxy
            for (source, node), proxy in self.proxies.items()
            if source == name or (node == name and source in callers)
        ]

    def launch(self, name: str) -> None:
        self.kill(name)
        self._launches[name] += 1
        with self._log(name).open("ab") as log:
            options = {"env": self.service.env, "stdout": subprocess.DEVNULL, "stderr": log}
            self.processes[name] = spawn(self._command(name), **options)

    def kill(self, name: str) -> None:
        if process := self.processes.pop(name, None):
            with process:
                process.kill()

    async def supervise(self) -> None:
        """Raises `Fatal` when a process says that it can't go on, or keeps failing."""
        while True:
            await asyncio.sleep(0.05)
            for name, process in list(self.processes.items()):
                if process.poll() is not None and name not in self.struck:
                    self._note_failure(name)
                    if process.returncode == EXIT_FATAL or self._report.violations > _FAILURES_MAX:
                        raise Fatal(f"{name} can't go on")
                    self.launch(name)

    async def wind_down(self, name: str) -> None:
        self.struck.add(name)
        (process := self.processes[name]).terminate()
        while process.poll() is None:
            await asyncio.sleep(0.05)
        # One that has only just been started has no handler for the signal yet.
        if process.returncode not in (0, -signal.SIGTERM):
            self._note_failure(name)

    def _note_failure(self, name: str) -> None:
        status, last_words = self.processes[name].returncode, self._log(name).read_text()[-600:]
        self._report.fail("no_crash", f"{name} ended with status {status}: {last_words}")

    def _log(self, name: str) -> Path:
        return self.root / "logs" / f"{name}.log"

    def _command(self, name: str) -> list[str]:
        if name in self.nodes:
            return self._node_commands[name]
        urls = ",".join(f"nats://{LOOPBACK}:{proxy.port}" for proxy in self.proxies_of(name))
        if name in AGENTS:
            life = f"{name}-{self._launches[name]}"
            arguments = self.root, life, urls, self._seed, self._cases
            return [*_MODULE, f"{__package__}.agents", *map(str, arguments)]
        role = ["role", name.partition("-")[0], "--name", name, "--url", urls]
        if name in AGGREGATORS:
            return [*_MODULE, f"{__package__}.skewed", str(self.clock_path(name)), *role]
        return [*BATONLOG, *role]
