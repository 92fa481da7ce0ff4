"""Workers for tests: in the test's own event loop, or as processes to signal."""

import asyncio
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

from batonlog import Brief
from batonlog.spawning import spawn
from batonlog.worker import Worker


def brief(payload=None, **fields):
    return Brief(goal="A report", next_step="Write it", payload=payload, **fields)


@asynccontextmanager
async def working(agent, handler, **options):
    worker = Worker(agent, handler, **{"grace": 0, **options})
    serving = asyncio.create_task(worker.serve())
    try:
        yield worker
    finally:
        worker.stop()
        await serving


@contextmanager
def process(service, *command, **options):
    with spawn(command, env=service.env, **options) as child:
        try:
            yield child
        finally:
            child.send_signal(signal.SIGKILL)


def python_process(service, code, *arguments, **options):
    return process(service, sys.executable, "-c", code, *map(str, arguments), **options)


async def exit_status(child):
    return await asyncio.to_thread(child.wait, 60)


def are_gone(process_ids):
    listed = subprocess.run(
        ["ps", "-o", "stat=", "-p", ",".join(map(str, process_ids))], capture_output=True
    )
    return all(state.startswith(b"Z") for state in listed.stdout.split())


async def reaching(handoff, state, epoch=None):
    async with asyncio.timeout(60):
        while (view := await handoff.show()).state != state or epoch not in (None, view.epoch):
            await asyncio.sleep(0.02)
    return view
