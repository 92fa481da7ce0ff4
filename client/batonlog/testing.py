"""A pytest plugin: `batonlog_workspace` is a real service in a scratch folder."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import uvloop

from batonlog.agent import Agent
from batonlog.blocking_agent import BlockingAgent
from batonlog.credentials import PathLike, creds_path
from batonlog.encoding import new_id
from batonlog.extras import needing
from batonlog.local_service import ELSEWHERE, LocalService, wait_until
from batonlog.worker import Worker
from batonlog_events import events
from batonlog_events.state import ADMIN, ROLE_PREFIX

with needing("pytest"):
    import pytest

__all__ = ["ScratchWorkspace", "batonlog_workspace", "wait_until"]


class ScratchWorkspace(LocalService):
    """Also usable without pytest: `with ScratchWorkspace(folder) as workspace:`."""

    def __init__(self, folder: PathLike) -> None:
        super().__init__(Path(folder).absolute())
        self._started = ExitStack()
        self._clients: dict[str, BlockingAgent] = {}

    def __exit__(self, *exception: object) -> None:
        try:
            self._started.close()
        finally:
            self.stop()

    def client(self, name: str = ADMIN) -> BlockingAgent:
        """A connection as this agent, which is added if it is new."""
        if name not in self._clients:
            self._require(name)
            self._clients[name] = self._started.enter_context(self.blocking_agent(name))
        return self._clients[name]

    def run(self, agent: Agent) -> Callable[[], None]:
        """Runs an agent's handler here, wherever the agent points. Returns what stops it."""
        worker = agent.worker()
        self._require(agent.name)
        worker.agent = self.agent(agent.name, timeout=agent.timeout)
        worker.agent.reach = agent.reach
        self._started.callback(stop := _in_the_background(worker))
        return stop

    def grant(
        self,
        to: str,
        action: str,
        object: str,
        may: Literal["do", "delegate"] = "do",
        approval: str | None = None,
    ) -> str:
        """Returns the grant's ID."""
        if not to.startswith(ROLE_PREFIX):
            self._require(to)
        name = new_id()
        self.client().apply(
            events.Grant(
                id=name, grant=name, to=to, action=action, object=object, may=may, approval=approval
            )
        )
        return name

    def sql(self, query: str) -> list[dict[str, Any]]:
        return self.client().sql(query)

    def crash(self) -> None:
        """Kills the service outright and starts it again."""
        self.stop(signal.SIGKILL)
        self.start()

    def _require(self, name: str) -> None:
        if not creds_path(self.folder, name).exists():
            self.add(name)


def _in_the_background(worker: Worker) -> Callable[[], None]:
    loop = uvloop.new_event_loop()
    errors: list[Exception] = []

    def work() -> None:
        try:
            loop.run_until_complete(worker.serve())
        except Exception as error:
            errors.append(error)
        finally:
            loop.run_until_complete(worker.agent.close())
            loop.run_until_complete(asyncio.sleep(0))

    def stop() -> None:
        if loop.is_closed():
            return
        # Twice, so that a handler that is still running gives its work back at once.
        loop.call_soon_threadsafe(worker.stop)
        loop.call_soon_threadsafe(worker.stop)
        thread.join()
        loop.close()
        if errors:
            raise errors[0]

    thread = threading.Thread(target=work, name="batonlog worker", daemon=True)
    thread.start()
    return stop


@pytest.fixture
def batonlog_workspace(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[ScratchWorkspace]:
    """A fresh workspace. An `Agent` made during the test, or a child process, finds only it."""
    folder = tmp_path_factory.mktemp("batonlog")
    monkeypatch.setenv("BATONLOG_DATA", str(folder))
    for name in ELSEWHERE:
        monkeypatch.delenv(name, raising=False)
    with ScratchWorkspace(folder) as workspace:
        yield workspace
