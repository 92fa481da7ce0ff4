"""A refund that needs a grant, an approval and a permit.

With `batonlog serve` running:

    batonlog agent add support cashier
    batonlog agent add controller --role finance
    batonlog agent add bank --role guard
    batonlog grant support refund 'order/*' --may delegate
    batonlog grant cashier refund 'order/*' --approval finance
    python examples/guarded_refund.py

It then waits until the controller has run `batonlog approve --as controller refund-17 refund`.
"""

import asyncio

from batonlog import Agent, Brief, Guard, Scope

# In real life this runs on the host that has the payment credentials, behind your own API.
bank = Agent("bank")


@Guard(bank).tool("refund")
async def refund(call):
    print(f"The bank refunds {call.args['amount']} on {call.object}.")
    return {"receipt": call.idempotency_key[:8]}


cashier = Agent("cashier")


@cashier.handler()
async def pay(task):
    def through_the_guard(call):
        return refund(call.permit, call.object, call.args)

    print("The cashier asks to refund", task.payload, flush=True)
    return await task.effect(
        "refund", "order/17", task.payload, key="refund", run=through_the_guard
    )


async def main():
    async with Agent("support") as support, cashier, bank:
        working = asyncio.create_task(cashier.serve())
        brief = Brief("Refund order 17", "Pay it back", payload={"amount": 100})
        scope = [Scope("refund", "order/17")]
        handoff = await support.offer("cashier", brief, id="refund-17", scope=scope)
        print("Result:", await handoff.result())
        working.cancel()
        await asyncio.wait([working])


asyncio.run(main())
