"""The processes that `serve` keeps running."""

import asyncio
import signal
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress

from batonlog.spawning import spawn

_STOP_SECONDS = 5.0


def stopping_signals() -> list[signal.Signals]:
    """A closed terminal is one of them, except under `nohup`."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]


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

    def kill(self) -> None:
        assert self._process is not None
        self._process.kill()

    async def stop(self) -> None:
        if self._process is None:
            return
        self._process.terminate()
        try:
            async with asyncio.timeout(_STOP_SECONDS):
                await self.wait()
        except TimeoutError:
            self.kill()
            await self.wait()
