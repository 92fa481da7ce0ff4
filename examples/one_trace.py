"""One OpenTelemetry trace through an offer, a child and a forward. It is printed, not exported.

With `batonlog serve` running, and `opentelemetry-sdk` installed:

    batonlog agent add shopper planner triage packer
    python examples/one_trace.py
"""

import asyncio

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from batonlog import Agent, Brief, otel

provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))
otel.instrument(provider)

planner, triage, packer = workers = Agent("planner"), Agent("triage"), Agent("packer")


@planner.handler()
async def plan(task):
    return await (await task.delegate("triage", Brief("A packed box", "Pack it"))).result()


@triage.handler()
async def pass_on(task):
    await task.forward("packer", "Use the big box")


@packer.handler()
async def pack(task):
    return "packed"


def show(spans, parent=None, depth=0):
    for span in spans:
        if (span.parent and span.parent.span_id) == parent:
            print("  " * depth + span.name)
            show(spans, span.context.span_id, depth + 1)


async def main():
    async with Agent("shopper") as shopper, planner, triage, packer:
        working = [asyncio.create_task(agent.serve()) for agent in workers]
        await (await shopper.offer("planner", Brief("A delivery", "Plan it"))).result()
        for worker in working:
            worker.cancel()
        await asyncio.wait(working)


asyncio.run(main())
show(sorted(exporter.get_finished_spans(), key=lambda span: span.start_time))
