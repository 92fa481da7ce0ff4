"""Any program as a handler: the brief on its standard input, the result from its output."""

import asyncio
import codecs
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from batonlog import Fail, Retry, Task
from batonlog.encoding import from_json
from batonlog_events.limits import EVENT_BYTES_MAX

Output = Literal["auto", "json", "text"]

# JSON with indentation may be several times as long as the result that is sent.
OUTPUT_BYTES_MAX = 4 * EVENT_BYTES_MAX
_READ_BYTES = 65536
_COMPLAINT_LENGTH = 2000
# For what the program has left running, such as a `tee`, to finish writing.
_LINGER_SECONDS = 1.0
# The pipe closes however the worker ends, so even a killed one leaves nothing behind.
_KILL_GROUP_AT_END_OF_INPUT = 'read _; kill -s KILL -- "-$1"'


@dataclass(frozen=True)
class Program:
    command: Sequence[str]
    environment: Mapping[str, str]
    # Gets what the program writes to its standard error, as it comes.
    on_stderr: Callable[[str], None]
    output: Output = "auto"
    retry_on: Collection[int] = ()
    kill_after: float = 5.0

    async def __call__(self, task: Task[Any]) -> Any:
        stdout, complaint = bytearray(), _Complaint(self.on_stderr)
        async with self._running(task) as process:
            assert process.stdin and process.stdout and process.stderr
            # A program may have ended without reading, and uvloop then raises RuntimeError.
            with suppress(OSError, RuntimeError):
                process.stdin.write(msgspec.json.encode(task.brief) + b"\n")
                process.stdin.close()

            def collect(data: bytes) -> None:
                if len(stdout) <= OUTPUT_BYTES_MAX:
                    stdout.extend(data)
                else:
                    _signal_group(process, signal.SIGKILL)

            readers = [
                asyncio.create_task(_read(process.stdout, collect)),
                asyncio.create_task(_read(process.stderr, complaint.add)),
            ]
            try:
                status = await self._wait(process)
                await asyncio.wait(readers, timeout=_LINGER_SECONDS)
            finally:
                for reader in readers:
                    reader.cancel()
        if len(stdout) > OUTPUT_BYTES_MAX:
            raise Fail(f"the program wrote more than {OUTPUT_BYTES_MAX:,} bytes of output")
        if status != 0:
            how = f"exited with status {status}" if status > 0 else f"got signal {-status}"
            reason = f"the program {how}: {complaint.tail.strip()}".removesuffix(": ")
            raise Retry(reason) if status in self.retry_on else Fail(reason)
        return self._result(stdout)

    @asynccontextmanager
    async def _running(self, task: Task[Any]) -> AsyncIterator[Process]:
        """In a process group of its own, of which nothing is left afterwards."""
        about = {
            "BATONLOG_AGENT": task.agent.name,
            "BATONLOG_HANDOFF": task.id,
            "BATONLOG_EPOCH": str(task.epoch),
            "BATONLOG_ATTEMPT": str(task.attempt),
            "BATONLOG_CASE": task.case,
            "BATONLOG_SENDER": task.sender,
        }
        # An ID may hold a NUL, and a variable can't.
        environment = {**self.environment, **{k: "" if "\0" in v else v for k, v in about.items()}}
        try:
            process = await asyncio.create_subprocess_exec(
                *self.command,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise Retry(f"the program could not be started: {error}") from None
        warden = None
        try:
            warden = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _KILL_GROUP_AT_END_OF_INPUT, "sh", str(process.pid)),
                stdin=PIPE,
                stdout=DEVNULL,
                stderr=DEVNULL,
                start_new_session=True,
            )
            yield process
        finally:
            _signal_group(process, signal.SIGKILL)
            if warden is not None:
                _signal_group(warden, signal.SIGKILL)
                await warden.wait()

    async def _wait(self, process: Process) -> int:
        try:
            return await process.wait()
        except asyncio.CancelledError:
            _signal_group(process, signal.SIGTERM)
            with suppress(TimeoutError):
                async with asyncio.timeout(self.kill_after):
                    await process.wait()
            raise

    def _result(self, stdout: bytearray) -> Any:
        try:
            text = stdout.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise Fail(f"the program's output is not UTF-8 text: {error}") from None
        if self.output != "text":
            try:
                return from_json((text.strip() or "null").encode(), object, exact=True)
            except (ValueError, RecursionError) as error:
                if self.output == "json":
                    raise Fail(f"the program's output is not JSON: {error}") from None
        return text.rstrip("\r\n")


class _Complaint:
    """Passes standard error on, and keeps its end for the reason of a failure."""

    def __init__(self, pass_on: Callable[[str], None]) -> None:
        self._pass_on, self.tail = pass_on, ""
        self._decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode

    def add(self, data: bytes) -> None:
        self._pass_on(text := self._decode(data))
        self.tail = (self.tail + text)[-_COMPLAINT_LENGTH:]


async def _read(stream: asyncio.StreamReader, take: Callable[[bytes], None]) -> None:
    while data := await stream.read(_READ_BYTES):
        take(data)


def _signal_group(process: Process, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
