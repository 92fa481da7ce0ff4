"""`serve`: runs the broker and the service's processes, and restarts whichever dies."""

import asyncio
import fcntl
import logging
import os
import socket
import sys
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import msgspec

from batonlog_service.broker.embedded import configure_broker, require_server
from batonlog_service.broker.recovery import restart_after_full_disk
from batonlog_service.children import Child, stopping_signals
from batonlog_service.endpoints import LOOPBACK, Endpoint
from batonlog_service.router import BuiltInRouter
from batonlog_service.workspace import EXIT_FATAL, Fatal, Workspace, write_private

log = logging.getLogger("batonlog")

_LOCK_SECONDS = 2.0
_RESTART_SECONDS, _RESTART_SECONDS_MAX = 0.05, 5.0
# A child that fails this often by itself, never getting ready, is not going to work.
_FAILED_STARTS_MAX = 3
# A cluster may have no leader yet; the router then enrols later.
_ENROL_SECONDS = 10.0


class Running(msgspec.Struct):
    """`running.json`, which exists while `serve` does."""

    urls: list[str]
    http: str
    pids: dict[str, int]

    @classmethod
    def read(cls, workspace: Workspace) -> "Running | None":
        try:
            return msgspec.json.decode(workspace.running_path.read_bytes(), type=cls)
        except FileNotFoundError:
            return None


@contextmanager
def locked(workspace: Workspace) -> Iterator[IO[bytes]]:
    """Two brokers on one store would both start, and one's records would vanish."""
    workspace.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(workspace.folder / "lock", "ab") as lock:
        # The children of a `serve` that was just killed take a moment to follow it.
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise Fatal(f"another `batonlog serve` is using {workspace.folder}") from None
                time.sleep(0.02)
        yield lock


def _bound(port: int, option: str) -> socket.socket:
    try:
        return Endpoint(LOOPBACK, port).listen()
    except Fatal as error:
        raise Fatal(f"{error}; choose another with {option}, or 0 for any free one") from None


class Supervisor:
    def __init__(self, workspace: Workspace, lock: IO[bytes], port: int, http_port: int) -> None:
        self._workspace, self._lock, self._port = workspace, lock, port
        # Before the event loop runs, where Ctrl-C could not end a download.
        self._server = None if workspace.settings.urls else require_server()
        self._http = _bound(http_port, "--http-port")
        self.running = Running(
            workspace.settings.urls,
            f"http://{LOOPBACK}:{self._http.getsockname()[1]}",
            {"serve": os.getpid()},
        )
        self._children: dict[str, Child] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._router: BuiltInRouter | None = None
        self._ended = asyncio.Event()
        self._failure: BaseException | None = None

    async def run(self, on_ready: Callable[[Running], None]) -> None:
        """Until a signal ends it. Raises `Fatal` if a child can't go on."""
        loop = asyncio.get_running_loop()
        for number in stopping_signals():
            loop.add_signal_handler(number, self._ended.set)
        self._attend(self._start(on_ready))
        try:
            await self._ended.wait()
            if self._failure is not None:
                raise self._failure
        finally:
            loop.remove_reader(self._http)
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
            if self._router is not None:
                await self._router.stop()
            broker = self._children.pop("nats", None)
            await asyncio.gather(*(child.stop() for child in self._children.values()))
            if broker is not None:
                await broker.stop()
                self._workspace.url_path.unlink(missing_ok=True)
            self._workspace.running_path.unlink(missing_ok=True)
            self._http.close()

    async def _start(self, on_ready: Callable[[Running], None]) -> None:
        workspace = self._workspace
        if self._server is not None:
            self._start_broker(self._server)
        write_private(workspace.url_path, " ".join(self.running.urls).encode())
        ready = asyncio.Event()
        self._keep("aggregator", self._role("aggregator"), ready=ready)
        await ready.wait()
        self._keep("projector", self._role("projector"))
        asyncio.get_running_loop().add_reader(self._http, self._start_web)
        if self._server is not None:
            self._attend(restart_after_full_disk(workspace, self._children["nats"].kill))
        self._router = BuiltInRouter(workspace)
        with suppress(TimeoutError):
            async with asyncio.timeout(_ENROL_SECONDS):
                await self._router.enrolled.wait()
        on_ready(self.running)

    def _start_broker(self, server: Path) -> None:
        with _bound(self._port, "--port") as probe:
            address = f"{LOOPBACK}:{probe.getsockname()[1]}"
        self.running.urls = [f"nats://{address}"]
        if (os.cpu_count() or 1) <= 2:
            # Beside our Python processes, Go's second thread would mostly spin.
            os.environ.setdefault("GOMAXPROCS", "1")
        self._keep("nats", configure_broker(server, self._workspace, address))

    def _start_web(self) -> None:
        """On the first visit: most workspaces run for long without one."""
        asyncio.get_running_loop().remove_reader(self._http)
        descriptor = self._http.fileno()
        self._keep("web", [*self._role("web"), "--socket", str(descriptor)], (descriptor,))

    def _role(self, role: str) -> list[str]:
        data = str(self._workspace.folder)
        return [sys.executable, "-P", "-m", "batonlog_service", "role", role, "--data", data]

    def _keep(
        self,
        name: str,
        command: list[str],
        descriptors: tuple[int, ...] = (),
        ready: asyncio.Event | None = None,
    ) -> None:
        # Children hold the lock too, so it is free only when the last of them is gone.
        child = self._children[name] = Child(command, (self._lock.fileno(), *descriptors), ready)
        self._attend(self._restart_for_ever(name, child))

    async def _restart_for_ever(self, name: str, child: Child) -> None:
        pause, failed_starts = _RESTART_SECONDS, 0
        while True:
            started = time.monotonic()
            self.running.pids[name] = child.start()
            with suppress(OSError):  # A full disk is no reason to stop supervising.
                write_private(self._workspace.running_path, msgspec.json.encode(self.running))
            status = await child.wait()
            failed_starts = failed_starts + 1 if status > 0 else 0
            if status == EXIT_FATAL or (
                failed_starts >= _FAILED_STARTS_MAX and "projector" not in self._children
            ):
                where = self._workspace.broker_folder / "nats.log" if name == "nats" else "above"
                raise Fatal(f"the {name} process can't go on; see {where}")
            crashed_at_once = status > 0 and time.monotonic() - started < _RESTART_SECONDS_MAX
            pause = min(pause * 2, _RESTART_SECONDS_MAX) if crashed_at_once else _RESTART_SECONDS
            log.warning("the %s process ended with status %d; starting it again", name, status)
            await asyncio.sleep(pause)

    def _attend(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(task := asyncio.create_task(work))
        task.add_done_callback(self._stop_on_failure)

    def _stop_on_failure(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._failure = self._failure or error
            self._ended.set()
