"""A LangGraph graph with a durable handoff as a node.

The reporter's question interrupts the graph. Then the graph is lost, with its checkpoints, and a
new one finds the finished handoff. With `batonlog serve` running:

    batonlog agent add newsdesk reporter
    python examples/langgraph_node.py
"""

import asyncio
from typing import TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.types import Command
from langsmith import tracing_context

from batonlog import Agent, Brief
from batonlog.langgraph import Run, handoff_node


class State(TypedDict):
    topic: str
    article: str


def new_graph():
    write = handoff_node("reporter", lambda s: Brief(s["topic"], "Write it up"), output="article")
    graph = StateGraph(State).add_node("write", write).set_entry_point("write")
    return graph.compile(checkpointer=InMemorySaver())


newsdesk, reporter = Agent("newsdesk"), Agent("reporter")


@reporter.handler()
async def report(task):
    print("Writing:", task.brief.goal)
    return f"It will rain in {await task.ask('For which town?')}."


async def publish():
    # The run's ID is the case of its handoffs. Under the same ID, a rerun finds them again.
    config = {"configurable": {"thread_id": "1", "batonlog": Run(newsdesk, "edition-1")}}
    state = await (graph := new_graph()).ainvoke({"topic": "The weather"}, config)
    for interrupt in state.get("__interrupt__", ()):
        print("Asked:", interrupt.value["question"])
        state = await graph.ainvoke(Command(resume="Bergen"), config)
    print("Article:", state["article"])


async def main():
    async with newsdesk, reporter, asyncio.TaskGroup() as group:
        reporting = group.create_task(reporter.serve())
        await publish()
        await publish()
        reporting.cancel()


with tracing_context(enabled=False):
    asyncio.run(main())
