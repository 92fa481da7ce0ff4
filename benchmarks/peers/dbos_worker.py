"""The DBOS worker. Usage: dbos_worker.py DATABASE_URL POLL_SECONDS READY_FILE"""

import asyncio
import sys
from pathlib import Path

import uvloop
from dbos import DBOS

from workload import Document, answer

APPLICATION, QUEUE, WORKFLOW = "peer", "handoffs", "answer"
CONNECTIONS = 20


async def serve(url: str, poll: str, ready: str) -> None:
    # A workflow's input and output are stored anyway; a step would only add a commit.
    @DBOS.workflow(name=WORKFLOW)
    async def workflow(brief: Document) -> Document:
        return answer(brief)

    DBOS(
        config={
            "name": APPLICATION,
            "system_database_url": url,
            "sys_db_pool_size": CONNECTIONS,
            "log_level": "ERROR",
            "enable_otlp": False,
        }
    )
    DBOS.launch()
    await DBOS.register_queue_async(QUEUE, polling_interval_sec=float(poll))
    Path(ready).touch()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
