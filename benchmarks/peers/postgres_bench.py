"""Handoffs through a hand-written PostgreSQL queue."""

import json
import sys
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import harness
import postgres_queue
from postgres_server import postgres
from processes import running

UNRECORDED = "SELECT 3 * (SELECT count(*) FROM jobs) - (SELECT count(*) FROM history)"


@asynccontextmanager
async def peer(args: Namespace, scratch: Path) -> AsyncIterator[harness.Started]:
    tuning = {"size": args.pool, "notify": args.notify, "batch": args.batch}
    async with (
        postgres(args.peers, scratch) as (url, settings),
        postgres_queue.sender(url, args.pool, args.notify) as sender,
    ):
        await sender.pool.execute(postgres_queue.TABLES)
        with running(sys.executable, postgres_queue.__file__, json.dumps({"url": url, **tuning})):
            yield sender.handoff, {"postgres": settings, "tuning": tuning}
        if missing := await sender.pool.fetchval(UNRECORDED):
            raise RuntimeError(f"the history lacks {missing} rows")


if __name__ == "__main__":
    parser = harness.options(__doc__)
    parser.add_argument("--notify", choices=["after", "inline"], default="after")
    parser.add_argument("--pool", type=int, default=16, help="pooled connections at each end")
    parser.add_argument("--batch", type=int, default=64, help="jobs that one statement accepts")
    harness.main(peer, parser.parse_args())
