"""The SDK's worker against a real service."""

import asyncio
import threading
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass

import msgspec
import pydantic
import pytest

from batonlog import Decline, Escalate, HandoffEnded, Mismatch, Refused, Retry, Task
from batonlog.worker import Worker
from waiting import eventually
from working import brief, reaching, working


async def test_it_holds_no_more_than_its_concurrency(ann, bo):
    handoffs = [await ann.offer(bo.name, brief(number)) for number in range(9)]
    running, peak, go = set(), [], asyncio.Event()

    async def handle(task):
        running.add(task.id)
        peak.append(len(running))
        await go.wait()
        running.remove(task.id)
        return task.payload

    async with working(bo, handle, concurrency=3):
        await eventually(lambda: len(running) == 3)
        states = [(await handoff.show()).state for handoff in handoffs]
        assert states == ["accepted"] * 3 + ["offered"] * 6
        go.set()
        assert [await handoff.result() for handoff in handoffs] == list(range(9))
    assert max(peak) == 3


@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_a_job_that_blocks_for_longer_than_its_lease_completes(shared, ann, bo, kind):
    lease = 2

    def block(task):
        """Until the lease has been pushed out by more than its length."""
        with shared.blocking_agent() as admin:
            first = admin.show(task.id).deadline
            while (view := admin.show(task.id)).epoch == 1 and view.deadline < first + lease * 1200:
                threading.Event().wait(0.1)
        return task.epoch

    async def block_the_loop(task):
        return block(task)

    async with working(bo, block if kind == "plain" else block_the_loop, lease=lease):
        assert await (await ann.offer(bo.name, brief(), attempts=1)).result() == 1


@pytest.mark.parametrize("cause", ["cancel", "deadline"])
async def test_an_async_handler_is_cancelled_when_its_handoff_is_lost(ann, bo, cause):
    started, interrupted = asyncio.Event(), asyncio.Event()

    async def handle(task):
        if task.payload == "quick":
            return "next"
        started.set()
        try:
            await asyncio.Future()
        finally:
            interrupted.set()

    async with working(bo, handle):
        deadline = 1 if cause == "deadline" else 600
        handoff = await ann.offer(bo.name, brief(), complete_within=deadline)
        await started.wait()
        if cause == "cancel":
            await handoff.cancel("Not needed")
        await asyncio.wait_for(interrupted.wait(), 20)
        assert await (await ann.offer(bo.name, brief("quick"))).result() == "next"


async def test_a_plain_handler_sees_the_cancellation_and_its_late_result_is_kept(ann, bo):
    started = threading.Event()

    def handle(task):
        started.set()
        while not task.cancelled:
            threading.Event().wait(0.01)
        return "half done"

    async def late_results():
        return [late.result for late in (await handoff.show()).late_results]

    async with working(bo, handle):
        handoff = await ann.offer(bo.name, brief())
        await eventually(started.is_set)
        await handoff.cancel("Not needed")
        assert await eventually(late_results) == ["half done"]
    with pytest.raises(HandoffEnded, match="cancelled: Not needed"):
        await handoff.result()


async def test_how_a_handler_ends_decides_how_the_handoff_does(ann, bo):
    def raising(error):
        def act():
            raise error

        return act

    outcomes = {
        "bug": (raising(KeyError("price")), "failed", "KeyError: 'price'", 1),
        "exit": (raising(SystemExit(3)), "failed", "SystemExit: 3", 1),
        "retry": (raising(Retry("Busy")), "returned", "all 3 attempts are spent", 3),
        "decline": (raising(Decline("Not mine")), "returned", "declined: Not mine", 1),
        "escalate": (raising(Escalate("Too big")), "returned", "Too big", 1),
        "not json": (object, "failed", "can't be sent as JSON", 1),
        "nan": (lambda: float("nan"), "failed", "can't be sent as JSON", 1),
        "huge": (lambda: "x" * 2**21, "failed", "too_large", 1),
    }
    async with working(bo, lambda task: outcomes[task.payload][0]()):
        for name, (_, state, reason, epoch) in outcomes.items():
            ending = await (await ann.offer(bo.name, brief(name), backoff=0.01)).ending(30)
            assert (name, ending.state, ending.epoch) == (name, state, epoch)
            assert reason in ending.reason


class StructOrder(msgspec.Struct):
    amount: int


@dataclass
class DataclassOrder:
    amount: int


class ModelOrder(pydantic.BaseModel):
    amount: int


@pytest.mark.parametrize("Order", [StructOrder, DataclassOrder, ModelOrder])
async def test_payloads_and_results_may_be_typed(ann, bo, Order):
    async def double(task: Task[Order]):
        return Order(amount=task.payload.amount * 2) if task.payload.amount else {"amount": "none"}

    async with working(bo, double, result=Order):
        good = await ann.offer(bo.name, brief(Order(amount=21)))
        assert await good.result(type=Order) == Order(amount=42)
        with pytest.raises(Mismatch):
            await good.result(type=list[int])
        with pytest.raises(HandoffEnded, match=r"(?s)returned: .*declined: the payload.*amount"):
            await (await ann.offer(bo.name, brief({"amount": "lots"}))).result()
        with pytest.raises(HandoffEnded, match=r"(?s)failed: .*amount"):
            await (await ann.offer(bo.name, brief(Order(amount=0)))).result()


@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_the_sender_hears_each_change_and_answers_questions(ann, bo, kind):
    async def asking(task):
        return [await task.ask("Which?"), await task.ask("Which?")]

    def plainly_asking(task):
        return [task.ask("Which?"), task.ask("Which?")]

    heard, answers = [], iter(["Red", "Blue"])
    handoff = await ann.offer(bo.name, brief())
    async with working(bo, asking if kind == "async" else plainly_asking), asyncio.timeout(30):
        async for change in handoff.changes():
            heard.append(change.cause)
            if change.state == "waiting":
                await handoff.answer(next(answers))
    assert heard[-6:] == ["accepted", "asked", "answered", "asked", "answered", "completed"]
    assert await handoff.result() == ["Red", "Blue"]


async def test_two_workers_that_pass_a_case_back_and_forth_are_stopped(cast, ann, bo):
    cy, lead = await cast("cy"), await cast("lead")

    async def to_cy(task):
        await task.forward(cy.name, "Yours")

    async with working(bo, to_cy), working(cy, lambda task: task.forward(bo.name, "No, yours")):
        handoff = await ann.offer(bo.name, brief(), max_hops=5, escalate_to=[lead.name])
        await eventually(lead.inbox)
    view = await handoff.show()
    assert (view.state, view.responsible, view.hops) == ("offered", lead.name, 5)


async def test_a_parents_next_holder_finds_its_children(cast, ann, bo, unique):
    role = unique("leads")
    first, second = await cast("first", roles=[role]), await cast("second", roles=[role])
    runs, last_may_end = Counter(), asyncio.Event()

    async def square(task):
        runs[task.payload] += 1
        if task.payload == 3:
            await last_may_end.wait()
        return task.payload**2

    async def fan_out(task):
        children = [await task.delegate(bo.name, brief(number)) for number in (1, 2, 2, 3)]
        if task.epoch == 2:
            last_may_end.set()
        return await asyncio.gather(*(child.result() for child in children))

    async with working(bo, square, concurrency=4):
        async with working(first, fan_out):
            handoff = await ann.offer(f"role:{role}", brief())
            await eventually(lambda: runs.total() == 4)
        async with working(second, fan_out):
            assert await handoff.result(30) == [1, 4, 4, 9]
    assert runs == {1: 1, 2: 2, 3: 1}
    admin = await cast("admin")
    [case] = await admin.sql(f"SELECT * FROM cases WHERE id = '{handoff.id}'")
    assert (case["opener"], case["handoffs"], case["state"]) == (ann.name, 5, "closed")
    custody = await admin.sql(f"FROM custody WHERE handoff = '{handoff.id}' ORDER BY from_seq")
    owners = [ann, first, ann, second, ann]
    assert [row["responsible"] for row in custody] == [owner.name for owner in owners]
    assert [row["to_seq"] for row in custody] == [row["from_seq"] for row in custody[1:]] + [None]


async def test_a_handler_that_returns_early_completes_once_its_children_have(cast, ann, bo):
    cy = await cast("cy")

    async def handle(task):
        await task.delegate(cy.name, brief(), key="part")
        return "done"

    async with working(bo, handle):
        handoff = await ann.offer(bo.name, brief())
        await eventually(cy.inbox)
        async with working(cy, lambda task: None):
            assert await handoff.result(30) == "done"
    assert (await ann.show(f"{handoff.id}/part")).state == "completed"


@pytest.mark.parametrize("at_once", [1, 40])
async def test_a_role_is_shared_fairly_with_no_refused_accept(cast, ann, unique, at_once):
    """Any one of the workers has room for all of it."""
    role = unique("crew")
    crew = [await cast(f"w{number}", roles=[role]) for number in range(4)]
    admin, held = await cast("admin"), Counter()

    async def handle(task):
        held[task.agent.name] += 1
        await asyncio.Future()

    async with AsyncExitStack() as stack:
        for agent in crew:
            await stack.enter_async_context(working(agent, handle, concurrency=1000))
        for _ in range(24 if at_once == 1 else 4):
            # Longer than the service holds an idle worker's request for work.
            await asyncio.sleep(0.08)
            total = held.total() + at_once
            await asyncio.gather(*(ann.offer(f"role:{role}", brief()) for _ in range(at_once)))
            await eventually(lambda total=total: held.total() >= total)
        names = ", ".join(f"'{agent.name}'" for agent in crew)
        refused = await admin.sql(f"FROM events WHERE author IN ({names}) AND outcome <> 'applied'")
        assert min(held[agent.name] for agent in crew) >= held.total() / 16, held
        assert refused == []


async def test_an_agent_can_be_closed_to_strangers(cast, ann, bo):
    vault = await cast("vault", accepts_from=[ann.name])
    with pytest.raises(Refused, match="sender_not_allowed"):
        await bo.offer(vault.name, brief())
    async with working(vault, lambda task: task.sender):
        assert await (await ann.offer(vault.name, brief())).result() == ann.name


async def test_a_sender_that_starts_again_awaits_the_same_result(shared, ann, bo, unique):
    async with shared.agent(ann.name) as before_the_crash:
        first = await before_the_crash.offer(bo.name, brief(), id=unique("report"))
    again = await ann.offer(bo.name, brief(), id=unique("report"))
    assert (again.verdict.duplicate, again.verdict.seq) == (True, first.verdict.seq)
    async with working(bo, lambda task: task.epoch):
        assert await again.result(30) == 1


async def test_a_revoked_worker_stops_and_its_work_goes_on(cast, ann, bo):
    admin, lead = await cast("admin"), await cast("lead")

    async def handle(task):
        await asyncio.Future()

    serving = asyncio.create_task(Worker(bo, handle).serve())
    handoff = await ann.offer(bo.name, brief(), escalate_to=[lead.name])
    await reaching(handoff, "accepted")
    await admin.apply({"type": "revoke", "name": bo.name})
    with pytest.raises(Refused, match="revoked"):
        await asyncio.wait_for(serving, 30)
    assert (await handoff.show()).responsible == lead.name
