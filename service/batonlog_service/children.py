"""Child processes that never outlive their parent, even when it is killed outright."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

_PR_SET_PDEATHSIG = 1
_STOP_SECONDS = 5.0
# Where there is no parent-death signal, a shell waits for our end of its input to close.
_WATCH_INPUT = 'exec 9<&0; (read _ <&9; kill -9 $$) >/dev/null 2>&1 & exec "$@"'


def spawn(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Call it from a thread that lasts: Linux's signal comes when the spawning thread ends."""
    # Its own session, so that Ctrl-C reaches the parent alone, which stops things in order.
    options |= {"stdin": subprocess.PIPE, "start_new_session": True}
    if sys.platform != "linux":
        return subprocess.Popen(["/bin/sh", "-c", _WATCH_INPUT, "sh", *command], **options)
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def die_with_parent() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)

    return subprocess.Popen(command, preexec_fn=die_with_parent, **options)


class Child:
    """`ready` is set when the child prints its first line."""

    def __init__(
        self, command: Sequence[str], descriptors: Sequence[int], ready: asyncio.Event | None
    ) -> None:
        self._command, self._descriptors, self._ready = command, descriptors, ready
        self._process: subprocess.Popen[bytes] | None = None
        self._ended = asyncio.Event()

    def start(self) -> int:
        loop = asyncio.get_running_loop()
        process = self._process = spawn(
            self._command, stdout=subprocess.PIPE, pass_fds=self._descriptors
        )
        ended = self._ended = asyncio.Event()

        def watch() -> None:
            assert process.stdout is not None
            with suppress(RuntimeError):  # The loop has closed.
                with process:
                    for _ in process.stdout:
                        if self._ready is not None:
                            loop.call_soon_threadsafe(self._ready.set)
                    process.wait()
                loop.call_soon_threadsafe(ended.set)

        threading.Thread(target=watch, daemon=True).start()
        return process.pid

    async def wait(self) -> int:
        await self._ended.wait()
        assert self._process is not None
        return self._process.returncode

    async def stop(self) -> None:
        if self._process is None:
            return
        self._process.terminate()
        try:
            await asyncio.wait_for(self.wait(), _STOP_SECONDS)
        except TimeoutError:
            self._process.kill()
            await self.wait()
