"""A LangGraph graph with a durable handoff as a node, and a gated tool.

Its first attempt dies after the mail has gone. The second repeats neither the handoff nor the mail.
The model is scripted, so this needs no key. With `batonlog serve` running:

    batonlog agent add newsdesk publisher reporter
    batonlog grant newsdesk mail.send 'list/*' --may delegate
    batonlog grant publisher mail.send 'list/*'
    python examples/langgraph_node.py
"""

import asyncio

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langsmith import tracing_context

from batonlog import Agent, Brief, Retry, Scope
from batonlog.langgraph import gated_tool, handoff_node


class State(MessagesState):
    topic: str
    article: str


@gated_tool("mail.send", "list/{audience}")
def send_mail(audience: str, text: str) -> str:
    """Sends a text to a mailing list."""
    print(f"Mailing {audience}: {text}")
    return "sent"


def decide(state):
    call = {
        "name": "send_mail",
        "args": {"audience": "readers", "text": state["article"]},
        "id": "1",
    }
    scripted_model = GenericFakeChatModel(messages=iter([AIMessage("", tool_calls=[call])]))
    return {"messages": [scripted_model.invoke(state["article"])]}


write = handoff_node("reporter", lambda s: Brief(s["topic"], "Write it up"), output="article")
steps = [("write", write), ("decide", decide), ("tools", ToolNode([send_mail]))]
graph = StateGraph(State).add_sequence(steps).set_entry_point("write").compile()

publisher, reporter = Agent("publisher"), Agent("reporter")


@publisher.handler()
async def publish(task):
    with tracing_context(enabled=False):
        state = await graph.ainvoke(
            {"topic": task.brief.goal}, {"configurable": {"batonlog": task}}
        )
    if task.attempt == 1:
        raise Retry("as if the process had died here")
    return state["messages"][-1].content


@reporter.handler()
async def report(task):
    print("Writing:", task.brief.goal)
    return "It will rain."


async def main():
    async with Agent("newsdesk") as newsdesk, publisher, reporter:
        working = [asyncio.create_task(agent.serve()) for agent in (publisher, reporter)]
        brief, scope = Brief("The weather", "Publish it"), [Scope("mail.send", "list/readers")]
        handoff = await newsdesk.offer("publisher", brief, scope=scope, backoff=0)
        print("Result:", await handoff.result())
        for worker in working:
            worker.cancel()
        await asyncio.wait(working)


asyncio.run(main())
