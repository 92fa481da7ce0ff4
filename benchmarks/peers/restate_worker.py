"""The Restate worker, as an ASGI application."""

import restate

from workload import Document, answer

worker = restate.Service("Worker")


# Restate logs a handler's input and output anyway; a context.run would only add a write.
@worker.handler()
async def take(context: restate.Context, brief: dict) -> Document:
    return answer(brief)


app = restate.app([worker])
