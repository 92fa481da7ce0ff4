"""A worker that lasts for a `with` block."""

import asyncio
from contextlib import asynccontextmanager

from batonlog.worker import Worker


@asynccontextmanager
async def serving(agent, handler, **options):
    worker = Worker(agent, handler, **{"grace": 0} | options)
    task = asyncio.create_task(worker.serve())
    try:
        yield worker
    finally:
        worker.stop()
        await task
