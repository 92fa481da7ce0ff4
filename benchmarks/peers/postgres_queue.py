"""The queue that a team would write on PostgreSQL: three commits and three history rows a handoff.

It has no leases, rights or signatures. Both of its ends are here; postgres_bench.py runs them.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import asyncpg
import uvloop

from workload import Document, answer

TABLES = """
CREATE TABLE jobs (
    id      text PRIMARY KEY,
    arrival bigserial,
    status  text NOT NULL,
    brief   json NOT NULL,
    result  json
);
CREATE INDEX backlog ON jobs (arrival) WHERE status = 'offered';
CREATE TABLE history (
    entry    bigserial PRIMARY KEY,
    job      text NOT NULL,
    status   text NOT NULL,
    recorded timestamptz NOT NULL DEFAULT now()
);
"""


def _with_history(change: str, columns: str) -> str:
    """One statement, so one round trip and one commit, for a change and its history rows."""
    return f"""
        WITH changed AS ({change} RETURNING id, status, {columns}),
             noted AS (INSERT INTO history (job, status) SELECT id, status FROM changed)
        SELECT id, {columns} FROM changed"""


OFFER = _with_history(
    "INSERT INTO jobs (id, status, brief) VALUES ($1, 'offered', $2) ON CONFLICT DO NOTHING",
    "arrival",
)
ACCEPT_OLDEST = _with_history(
    """UPDATE jobs SET status = 'accepted' WHERE id = ANY (ARRAY (
           SELECT id FROM jobs WHERE status = 'offered'
           ORDER BY arrival LIMIT $1 FOR UPDATE SKIP LOCKED))""",
    "brief",
)
FINISH = _with_history(
    "UPDATE jobs SET status = 'completed', result = $2 WHERE id = $1 AND status = 'accepted'",
    "arrival",
)

# Plans are cached while the table is still empty, when a full scan looks cheapest.
_INDEXES_ONLY = {"enable_seqscan": "off"}


class End:
    """One process's connections. It writes, and tells the other end on `channel`.

    A NOTIFY inside the transaction ("inline") is quickest for a lone handoff, but makes commits
    queue for a global lock. Sent "after" the commit, many at a time, it keeps group commit.
    """

    def __init__(self, pool: asyncpg.Pool, channel: str, notify: str) -> None:
        self.pool = pool
        self._channel = channel
        self._inline = notify == "inline"
        self._unsent: set[str] = set()
        self._has_unsent = asyncio.Event()

    async def write(self, statement: str, job: str, body: str, notice: str) -> bool:
        """Returns whether the statement changed a row; only then is the notice sent."""
        if self._inline:
            statement += f", pg_notify('{self._channel}', $3)"
            return await self.pool.execute(statement, job, body, notice) != "SELECT 0"
        changed = await self.pool.execute(statement, job, body) != "SELECT 0"
        if changed:
            self._unsent.add(notice)
            self._has_unsent.set()
        return changed

    async def send_notices(self, connection: asyncpg.Connection) -> None:
        while True:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            notices, self._unsent = self._unsent, set()
            await connection.execute(
                "SELECT pg_notify($1, notice) FROM unnest($2::text[]) notice",
                self._channel,
                list(notices),
            )


async def _skip_reset(connection: asyncpg.Connection) -> None:
    """asyncpg's own reset costs a round trip on each release, and there is nothing to reset."""


@asynccontextmanager
async def _end(
    url: str, size: int, notify: str, *, tells: str, hears: str, heard: Callable[[str], None]
) -> AsyncIterator[End]:
    async with AsyncExitStack() as stack:
        pool = await stack.enter_async_context(
            asyncpg.create_pool(
                url, min_size=size, max_size=size, reset=_skip_reset, server_settings=_INDEXES_ONLY
            )
        )
        ear, mouth = await asyncpg.connect(url), await asyncpg.connect(url)
        stack.push_async_callback(ear.close)
        stack.push_async_callback(mouth.close)
        await ear.add_listener(hears, lambda _connection, _pid, _channel, notice: heard(notice))
        end = End(pool, tells, notify)
        stack.callback(asyncio.create_task(end.send_notices(mouth)).cancel)
        yield end


class Sender:
    def __init__(self, end: End, results: dict[str, asyncio.Future[str]]) -> None:
        self.pool = end.pool
        self._end = end
        self._results = results

    async def handoff(self, job: str, brief: Document) -> Document:
        result = self._results[job] = asyncio.get_running_loop().create_future()
        if not await self._end.write(OFFER, job, json.dumps(brief), ""):
            stored = await self.pool.fetchval("SELECT result FROM jobs WHERE id = $1", job)
            if stored and self._results.pop(job, None):
                result.set_result(stored)
        return json.loads(await result)


@asynccontextmanager
async def sender(url: str, size: int, notify: str) -> AsyncIterator[Sender]:
    results: dict[str, asyncio.Future[str]] = {}

    # The result rides on the notice, which spares the sender a query.
    def deliver(notice: str) -> None:
        job, _, result = notice.partition(" ")
        if (awaited := results.pop(job, None)) and not awaited.cancelled():
            awaited.set_result(result)

    async with _end(url, size, notify, tells="offers", hears="results", heard=deliver) as end:
        yield Sender(end, results)


async def work(url: str, size: int, notify: str, batch: int) -> None:
    offered = asyncio.Event()
    # Not from the pool, where it would wait behind the completions.
    taker = await asyncpg.connect(url, server_settings=_INDEXES_ONLY)
    async with (
        _end(
            url, size, notify, tells="results", hears="offers", heard=lambda _: offered.set()
        ) as end,
        asyncio.TaskGroup() as completions,
    ):
        while True:
            offered.clear()
            taken = await taker.fetch(ACCEPT_OLDEST, batch)
            for job, brief in taken:
                result = json.dumps(answer(json.loads(brief)))
                completions.create_task(end.write(FINISH, job, result, f"{job} {result}"))
            if len(taken) < batch:
                await offered.wait()


if __name__ == "__main__":
    uvloop.run(work(**json.loads(sys.argv[1])))
