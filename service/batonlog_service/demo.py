"""What `batonlog demo` shows. Every line that it prints comes from the running service."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import click

from batonlog import Agent, Brief, Conflict, Task
from batonlog_service.cli.output import cell, print_table
from batonlog_service.scratch import Service


def _step(title: str) -> None:
    click.secho(f"\n{title}", bold=True)


def _say(text: str) -> None:
    click.echo(f"  {text}")


async def _print_query(auditor: Agent, query: str) -> None:
    rows = await auditor.sql(query)
    print_table(list(rows[0]), (list(row.values()) for row in rows))


@asynccontextmanager
async def _working(agent: Agent) -> AsyncIterator[None]:
    worker = agent.worker()
    serving = asyncio.create_task(worker.serve())
    try:
        yield
    finally:
        worker.stop()
        await serving
        await agent.close()


async def tour(service: Service) -> None:
    service.add("researcher", "writer")
    async with service.agent("researcher") as researcher, service.agent() as admin:
        await _handoff_under_fire(service, researcher)
        _step("The auditor sees it all")
        await _print_query(
            admin,
            "SELECT seq, author, type, handoff, outcome, duplicate, code FROM events "
            "WHERE author NOT IN ('admin', 'batonlog') ORDER BY seq",
        )
        _step("Who was responsible, and when")
        await _print_query(
            admin,
            "SELECT handoff, responsible, cause, from_seq, to_seq FROM custody ORDER BY from_seq",
        )


async def _handoff_under_fire(service: Service, researcher: Agent) -> None:
    def brief(words: int) -> Brief:
        return Brief("A report on tidal power", "Write the first draft", payload={"words": words})

    writer = service.agent("writer")
    started, may_finish = asyncio.Event(), asyncio.Event()

    @writer.handler()
    async def write(task: Task[Any]) -> dict[str, int]:
        _say(f"the writer holds {task.id} at epoch {task.epoch}")
        started.set()
        await may_finish.wait()
        return {"words": task.payload["words"]}

    async with _working(writer):
        _step("A researcher hands a report to a writer")
        handoff = await researcher.offer("writer", brief(500), id="report-7")
        await started.wait()

        _step("The researcher retries, as it would after a crash")
        again = await researcher.offer("writer", brief(500), id="report-7")
        assert again.verdict is not None
        _say(f"{again.verdict.outcome}, duplicate: {cell(again.verdict.duplicate)}")

        _step("Other content arrives under the same ID")
        try:
            await researcher.offer("writer", brief(9999), id="report-7")
        except Conflict as conflict:
            _say(str(conflict))

        _step("The aggregator is killed while the writer works")
        _say(f"kill -9 {service.kill('aggregator')}")
        may_finish.set()
        _say(f"the result arrives all the same: {cell(await handoff.result(timeout=30))}")
