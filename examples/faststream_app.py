"""A FastStream app that also takes handoffs.

With `batonlog serve` running, and APP_NATS_URL naming the broker that the app has anyway:

    batonlog agent add pricer
    python examples/faststream_app.py

Then offer `pricer` a brief with the payload {"seats": 3}.
"""

import asyncio
import os
from contextlib import asynccontextmanager
from typing import Annotated

from faststream import Context, ContextRepo, Depends, FastStream
from faststream.nats import NatsBroker
from pydantic import BaseModel

from batonlog.faststream import CurrentTask, HandoffRouter


class Order(BaseModel):
    seats: int


@asynccontextmanager
async def lifespan(context: ContextRepo):
    context.set_global("prices", {"seat": 40})
    yield


async def seat_price(prices: Annotated[dict, Context()]) -> int:
    return prices["seat"]


broker = NatsBroker(os.environ["APP_NATS_URL"])
app = FastStream(broker, lifespan=lifespan)
router = HandoffRouter()


@router.handler("pricer", concurrency=8)
async def quote(order: Order, task: CurrentTask, price: Annotated[int, Depends(seat_price)]):
    await broker.publish({"for": task.sender, "seats": order.seats}, "quotes")
    return {"total": order.seats * price}


router.include_in(app)

if __name__ == "__main__":
    asyncio.run(app.run())
