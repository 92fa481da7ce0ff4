"""After a failed write nats-server stores nothing more, even once the disk has room again."""

import asyncio
import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from batonlog.link import Link
from batonlog_events.limits import MIB
from batonlog_service.broker.nodes import ask_nodes
from batonlog_service.workspace import Workspace

log = logging.getLogger("batonlog")

# It looks less often the longer all is well, and restarts less often the less that helps.
_LOOK_SECONDS, _LOOK_SECONDS_MAX = 1.0, 10.0
_RESTART_SECONDS_MAX = 60.0
_ROOM_BYTES = 4 * MIB


async def restart_after_full_disk(workspace: Workspace, restart: Callable[[], None]) -> None:
    """For the broker that `serve` runs. A restart finds all that it had acknowledged."""
    system = Link(workspace.login(system=True))
    await system.open(patience=float("inf"), denial_patience=float("inf"))
    rest = pause = _LOOK_SECONDS
    trouble, is_reported = None, False
    try:
        while True:
            await asyncio.sleep(rest)
            # A broker that is starting looks unwell too, but not twice on one connection.
            before, trouble = trouble, await _trouble(system)
            if trouble is None:
                rest, is_reported = min(rest * 2, _LOOK_SECONDS_MAX), False
                pause = max(_LOOK_SECONDS, pause / 2)
            elif trouble != before:
                rest = _LOOK_SECONDS
            elif await asyncio.to_thread(_has_room, workspace.broker_folder):
                log.warning("restarting the broker, as its disk takes writes now: %s", trouble[1])
                restart()
                rest = pause = min(pause * 2, _RESTART_SECONDS_MAX)
                is_reported = False
            elif not is_reported:
                is_reported = True
                log.error(
                    "the disk under %s is full or failing. Nothing is decided until it has room; "
                    "every verdict given so far is kept",
                    workspace.broker_folder,
                )
    finally:
        await system.close()


async def _trouble(system: Link) -> tuple[int, str] | None:
    for node in await ask_nodes(system, "HEALTHZ", alone=True):
        if error := node["data"].get("error"):
            return system.connections, error
    return None


def _has_room(folder: Path) -> bool:
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(os.urandom(_ROOM_BYTES))
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        return False
    return True
