"""Starting and stopping the servers and workers of a peer."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
HERE = Path(__file__).resolve().parent


def spare_ports(count: int) -> list[int]:
    # All held at once, so that no two are the same.
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


@contextmanager
def running(*command: object, end: int = signal.SIGKILL, **popen: Any) -> Iterator[None]:
    """Keep `command` running for the block, then signal it and its descendants."""
    with subprocess.Popen(
        list(map(str, command)),
        env=os.environ | {"DO_NOT_TRACK": "1"},
        stdout=sys.stderr,  # Standard output is for the report.
        start_new_session=True,
        **popen,
    ) as process:
        try:
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, end)


async def once_up(request: Callable[[], Awaitable[T]]) -> T:
    """Repeat `request` while its server is starting. The last failure is raised."""
    for _ in range(300):
        with suppress(Exception):
            return await request()
        await asyncio.sleep(0.1)
    return await request()
