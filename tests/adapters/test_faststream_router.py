"""Handoffs in a user's own FastStream app."""

import asyncio
from contextlib import asynccontextmanager
from typing import Annotated

import pytest
from faststream import Context, ContextRepo, Depends, FastStream, Logger, TestApp
from faststream.nats import NatsBroker, TestNatsBroker
from pydantic import BaseModel

from batonlog.faststream import CurrentBlockingTask, CurrentTask, HandoffRouter
from waiting import eventually
from working import brief, reaching


class Order(BaseModel):
    seats: int


@asynccontextmanager
async def running(router, broker=None, **options):
    """The app's own broker is FastStream's in-memory one; the handoffs are real."""
    app = FastStream(broker := broker or NatsBroker(), **options)
    router.include_in(app)
    async with TestNatsBroker(broker, connect_only=True), TestApp(app):
        yield app


async def test_injection_lifespan_and_a_clean_stop(cast):
    sender, seller = await cast("sender"), await cast("seller")
    broker, happened, may_finish = NatsBroker(), [], asyncio.Event()
    router = HandoffRouter(dependencies=[Depends(lambda: happened.append("checked"))])

    @asynccontextmanager
    async def lifespan(context: ContextRepo):
        context.set_global("price", 40)
        yield
        happened.append("lifespan over")

    async def session():
        yield "session"
        happened.append("session closed")

    @broker.subscriber("sold")
    async def sold(seats: int):
        happened.append(f"sold {seats}")

    @router.handler(seller, grace=60)
    async def sell(
        order: Order,
        task: CurrentTask,
        logger: Logger,
        price: Annotated[int, Context()],
        using: Annotated[str, Depends(session)],
    ):
        logger.debug("selling")
        await may_finish.wait()
        await broker.publish(order.seats, "sold")
        return [task.sender, using, order.seats * price]

    async with running(router, broker, lifespan=lifespan, on_shutdown=[may_finish.set]):
        handoff = await sender.offer(seller.name, brief({"seats": 2}))
        await reaching(handoff, "accepted")
    assert await handoff.result() == [sender.name, "session", 80]
    assert happened == ["checked", "sold 2", "session closed", "lifespan over"]


async def test_a_wrong_payload_is_declined_and_an_error_fails(cast):
    sender, seller, router = await cast("sender"), await cast("seller"), HandoffRouter()

    @router.handler(seller)
    def sell(seats: int, name: str, task: CurrentBlockingTask):
        task.progress(f"selling to {name}")
        return Order(seats=seats or "none")

    async def ending(payload):
        return await (await sender.offer(seller.name, brief(payload))).ending()

    async with running(router):
        assert (await ending({"seats": 1, "name": "A"})).result == {"seats": 1}
        wrong = await ending({"seats": "many", "name": "A"})
        assert (wrong.state, "payload does not fit" in wrong.reason) == ("returned", True)
        assert (await ending({"seats": 0, "name": "A"})).state == "failed"


async def test_a_revoked_agent_ends_the_app(cast):
    seller, router = await cast("seller"), HandoffRouter()
    router.handler(seller)(lambda: None)
    with pytest.raises(ValueError, match="one handler"):
        router.handler(seller)(lambda: None)
    app = FastStream(broker := NatsBroker())
    router.include_in(app)
    async with TestNatsBroker(broker, connect_only=True):
        run = asyncio.create_task(app.run())
        await eventually(lambda: getattr(app, "running", False))
        await (await cast("admin")).apply({"type": "revoke", "name": seller.name})
        await asyncio.wait_for(run, 60)
