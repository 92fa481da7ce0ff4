"""A Python agent. Its argument is how many seconds an assessment takes."""

import sys
import time

from batonlog import Agent, Claim, Result

SHARE_REFUNDED = {"scratched": 0.25, "broken": 1.0}

assessor = Agent("assessor")


# A short lease, so that the work of a killed assessor is offered again soon.
@assessor.handler(lease=2)
def assess(task):
    damage, order = task.payload["input"]["damage"], task.payload["results"]["look-up"]
    print(f"assessor: looking at the {order['item']}, attempt {task.attempt}", flush=True)
    time.sleep(float(sys.argv[1]))
    unseen = Claim("damage", "assumption", f"The {order['item']} is {damage}, as the customer says")
    return Result({"refund": order["paid"] * SHARE_REFUNDED[damage]}, claims=[unseen])


assessor.run()
