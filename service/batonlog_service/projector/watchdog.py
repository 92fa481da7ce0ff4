"""Runs queries in threads of their own, and stops those that take too long or too much memory.

DuckDB's own memory limit misses some functions, and an interrupt misses a single long call. So
the process is measured from outside, and as a last resort it ends: it is then started again,
and the other auditors' clients repeat their questions by themselves.
"""

import asyncio
import logging
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from signal import SIGKILL
from threading import Timer
from typing import TypeVar

import duckdb
import pyarrow as pa

from batonlog_events.limits import MIB
from batonlog_events.verdict import Refusal

log = logging.getLogger("batonlog")

Value = TypeVar("Value")
QUERIES_AT_ONCE = 8
_WATCH_SECONDS = 0.02
_OBEY_SECONDS = 2.0
# Long enough for the refusal to leave, so that its query is not sent again.
_LAST_WORDS_SECONDS = 0.1
_STATM = Path("/proc/self/statm")
_BAD_QUERY = (
    duckdb.Error,
    pa.ArrowException,
    OSError,
    RecursionError,
    TypeError,
    ValueError,
    OverflowError,
)


def resident_bytes() -> int:
    if _STATM.exists():
        return int(_STATM.read_bytes().split()[1]) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # On macOS, the peak in bytes.


@dataclass(eq=False)
class _Watched:
    db: duckdb.DuckDBPyConnection
    stopped: Refusal | None = None
    stopped_at: float = 0.0

    def stop(self, why: Refusal) -> None:
        if self.stopped is None:
            self.stopped, self.stopped_at = why, time.monotonic()
        self.db.interrupt()


class Watchdog:
    """`memory_bytes` is DuckDB's own limit. The whole process may take twice that."""

    def __init__(self, seconds: float, memory_bytes: int) -> None:
        self._seconds, self._memory_bytes = seconds, memory_bytes
        self._threads = ThreadPoolExecutor(QUERIES_AT_ONCE)
        self._running: set[_Watched] = set()
        self.gave_up = False

    async def run(
        self, db: duckdb.DuckDBPyConnection, work: Callable[[], Value], seconds: float | None = None
    ) -> Value:
        seconds = min(seconds or self._seconds, self._seconds)
        deadline, watched = time.monotonic() + seconds, _Watched(db)
        ceiling = max(2 * self._memory_bytes, resident_bytes() + self._memory_bytes // 4)
        self._running.add(watched)
        future = asyncio.wrap_future(submitted := self._threads.submit(work))
        try:
            while not (await asyncio.wait([future], timeout=_WATCH_SECONDS))[0]:
                now, memory = time.monotonic(), resident_bytes()
                if memory > ceiling:
                    watched.stop(self._too_large())
                elif now > deadline or watched.stopped:
                    watched.stop(Refusal("query_failed", f"stopped after {seconds:g} s"))
                if watched.stopped and submitted.cancel():  # It never got a thread.
                    raise watched.stopped
                if watched.stopped and (
                    now > watched.stopped_at + _OBEY_SECONDS or memory > ceiling * 1.25
                ):
                    self._give_up()
                    raise watched.stopped
            return future.result()
        except (duckdb.OutOfMemoryException, MemoryError):
            raise self._too_large() from None
        except _BAD_QUERY as error:
            if isinstance(error, duckdb.FatalException):
                self._give_up()
            raise watched.stopped or Refusal("query_failed", str(error)[:4000]) from None
        finally:
            self._running.discard(watched)

    async def stop_all(self, why: Refusal) -> None:
        while self._running:
            for watched in self._running:
                watched.stop(why)
            await asyncio.sleep(_WATCH_SECONDS)

    def _too_large(self) -> Refusal:
        limit = f"{self._memory_bytes // MIB:,} MiB"
        return Refusal("query_failed", f"stopped: queries may use {limit} of memory together")

    def _give_up(self) -> None:
        log.warning("a query can't be stopped, so the projector ends")
        self.gave_up = True
        Timer(_LAST_WORDS_SECONDS, os.kill, (os.getpid(), SIGKILL)).start()
