"""Handoffs as DBOS workflows, queued in PostgreSQL."""

import asyncio
import sys
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from dbos import DBOSClient

import dbos_worker
import harness
from postgres_server import postgres
from processes import once_up, running
from workload import Document


@asynccontextmanager
async def peer(args: Namespace, scratch: Path) -> AsyncIterator[harness.Started]:
    ready = scratch / "worker-ready"
    route = {"queue_name": dbos_worker.QUEUE, "workflow_name": dbos_worker.WORKFLOW}

    async def handoff(name: str, brief: Document) -> Document:
        workflow = await client.enqueue_async({**route, "workflow_id": name}, brief)
        return await workflow.get_result(polling_interval_sec=args.poll)

    async with postgres(args.peers, scratch) as (url, settings):
        with running(sys.executable, dbos_worker.__file__, url, args.poll, ready):
            await once_up(lambda: asyncio.to_thread(ready.stat))  # The worker makes the tables.
            client = DBOSClient(
                application_name=dbos_worker.APPLICATION,
                system_database_url=url,
                system_database_pool_size=dbos_worker.CONNECTIONS,
            )
            try:
                yield handoff, {"dbos": version("dbos"), "postgres": settings, "poll": args.poll}
            finally:
                client.destroy()


if __name__ == "__main__":
    parser = harness.options(__doc__)
    # Far below DBOS's default, at which waiting for the next poll would be all that is measured.
    parser.add_argument("--poll", type=float, default=0.001, help="seconds between polls")
    harness.main(peer, parser.parse_args())
