"""What `batonlog demo` shows. Every line that it prints comes from the running service."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import click

from batonlog import Agent, Brief, Claim, Conflict, Scope, Source, Task, Verdict
from batonlog_events.protocol import ApprovalsQuery, ApprovalView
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
        await _gated_payment(service, researcher, admin)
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


async def _gated_payment(service: Service, researcher: Agent, admin: Agent) -> None:
    service.add("cashier")
    service.add("controller", roles=["finance"])
    right = {"type": "grant", "action": "pay", "object": "invoice/*"}
    await admin.apply(right | {"grant": "g1", "to": "researcher", "may": "delegate"})
    await admin.apply(right | {"grant": "g2", "to": "cashier", "approval": "finance"})
    invoice = {"uri": "erp://invoice/7", "version": "1"}
    brief = Brief(
        "Pay for the report",
        "Settle invoice 7",
        summary="The invoice is surely for 100.",
        sources=[Source("erp://invoice/7", "1", binding=True)],
        claims=[Claim("due", "assumption", "The invoice is for 100", about="amount", value=100)],
    )
    await researcher.offer("cashier", brief, id="invoice-7", scope=[Scope("pay", "invoice/7")])
    held = {"handoff": "invoice-7", "epoch": 1}

    async with service.agent("cashier") as cashier, service.agent("controller") as controller:

        async def ask_to_pay(amount: int, label: str = "") -> Verdict:
            call = {"action": "pay", "object": "invoice/7", "args": {"amount": amount}}
            verdict = await cashier.publish(
                {"type": "effect", **held, "key": "pay", **call, "relies_on": ["due"]}
            )
            _say(f"the cashier asks to pay {amount}{label}: {'go' if verdict.go else verdict.code}")
            return verdict

        _step("A cashier is to pay an invoice. The amount is only an assumption")
        await cashier.apply({"type": "accept", "handoff": "invoice-7"})
        await ask_to_pay(100)
        await cashier.apply({"type": "confirm", **held, "claim": "due", "sources": [invoice]})

        _step("It confirms the amount, but then the invoice changes")
        await admin.apply({"type": "source", **invoice, "version": "2"})
        await ask_to_pay(100)
        await cashier.apply({"type": "recheck", **held, **invoice, "version": "2", "holds": True})

        _step("It rechecks the invoice. An approval holds for its exact arguments, once")
        await ask_to_pay(100)
        [request] = await controller.query(ApprovalsQuery(), list[ApprovalView])
        approval = {"handoff": request.handoff, "key": request.key, "digest": request.digest}
        await controller.apply({"type": "approve", **approval})
        _say(f"the controller approves {cell(request.args)} at {cell(request.sources)}")
        await ask_to_pay(999)
        await ask_to_pay(100)
        result = {"handoff": "invoice-7", "key": "pay", "status": "done", "result": "paid"}
        await cashier.apply({"type": "effect_result", **result})
        await ask_to_pay(100, " again")
        await cashier.apply({"type": "complete", **held, "result": "paid"})
