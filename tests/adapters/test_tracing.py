"""One trace follows a case, and none of this is loaded unless it is asked for."""

import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from batonlog import Fail, Scope, otel
from waiting import eventually
from working import brief, python_process, working

# It does not trace, and still passes the trace on.
MIDDLEMAN = """
import sys
from batonlog import Agent
me = Agent(sys.argv[1])
me.handler(lambda task: task.delegate(sys.argv[2], task.brief).result())
me.run()
"""
# It traces, to its own provider, and answers with where it found itself.
FAR_END = """
import sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from batonlog import Agent, otel
otel.instrument(TracerProvider())
me = Agent(sys.argv[1])
@me.handler
def where(task):
    span = trace.get_current_span()
    return [span.context.trace_id, span.parent.span_id]
me.run()
"""


@pytest.fixture
def tracer():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    otel.instrument(provider)
    tracer = provider.get_tracer("test")
    tracer.spans = lambda: {span.name: span for span in exporter.get_finished_spans()}
    yield tracer
    otel.uninstrument()


def ancestry(spans, name):
    by_id, span, names = {s.context.span_id: s for s in spans.values()}, spans[name], []
    while span := span.parent and by_id[span.parent.span_id]:
        names.append(span.name)
    return names


async def test_one_trace_through_children_forwards_and_effects(tracer, cast):
    a, b, c, d = agents = [await cast(name) for name in "abcd"]
    admin, scope = await cast("admin"), [Scope("mail.send", "x")]
    for agent in agents:
        grant = {"grant": agent.name, "to": agent.name, "action": "mail.send", "object": "x"}
        await admin.apply({"type": "grant", **grant})

    def delegate(task):
        with tracer.start_as_current_span("plan"):
            return task.delegate(c.name, brief("a secret"), scope=scope).result()

    async def forward(task):
        await task.forward(d.name, "Send it")

    async def act(task):
        await task.effect("mail.send", "x", "a secret", key="k", run=lambda: None)
        raise Fail("a secret")

    with tracer.start_as_current_span("start-up"):
        async with working(b, delegate), working(c, forward), working(d, act):
            with tracer.start_as_current_span("request", context=otel.Context()) as request:
                await (await a.offer(b.name, brief(), scope=scope)).ending()
            await eventually(lambda: f"process {b.name}" in tracer.spans())
    spans = tracer.spans()
    assert ancestry(spans, "gate")[::-1] == [
        *("request", f"offer {b.name}", f"process {b.name}", "plan"),
        *(f"offer {c.name}", f"process {c.name}", f"forward {d.name}", f"process {d.name}"),
        "effect mail.send",
    ]
    del spans["start-up"], spans["plan"]
    assert {span.context.trace_id for span in spans.values()} == {request.context.trace_id}
    assert spans[f"process {d.name}"].attributes["error.type"] == "Fail"
    assert not any("secret" in span.to_json() for span in spans.values())


async def test_a_trace_crosses_processes_and_is_not_content(tracer, shared, cast, unique):
    sender, middle, far = [await cast(name) for name in ("sender", "middle", "far")]
    with (
        python_process(shared, MIDDLEMAN, middle.name, far.name),
        python_process(shared, FAR_END, far.name),
    ):
        handoff = await sender.offer(middle.name, brief(), id=unique("job"))
        offer = tracer.spans()[f"offer {middle.name}"].context
        assert await handoff.result() == [offer.trace_id, offer.span_id]
    assert (await sender.offer(middle.name, brief(), id=unique("job"))).verdict.duplicate


async def test_a_broken_traceparent_starts_a_new_trace(tracer, cast):
    sender, worker = await cast("sender"), await cast("worker")
    offer = {"type": "offer", "handoff": sender.name, "to": worker.name, "brief": brief()}
    await sender.apply(offer | {"trace": "nonsense"})
    async with working(worker, lambda task: None):
        await eventually(lambda: f"process {worker.name}" in tracer.spans())
    assert ancestry(tracer.spans(), "complete") == [f"process {worker.name}"]


async def test_nothing_is_sent_while_tracing_is_off(cast):
    sender, worker = await cast("sender"), await cast("worker")
    with TracerProvider().get_tracer("test").start_as_current_span("request"):
        async with working(worker, lambda task: task.assignment.trace):
            assert await (await sender.offer(worker.name, brief())).result() is None


def test_importing_batonlog_loads_no_optional_library():
    code = "import sys, batonlog; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    optional = "a2a agents openai langgraph langchain_core opentelemetry faststream mcp pydantic"
    assert "batonlog" in loaded and loaded.isdisjoint(optional.split())
