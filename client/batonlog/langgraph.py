"""A node and tools for LangGraph. Needs `batonlog[langgraph]`.

Run the graph with `{"configurable": {"batonlog": ...}}`: the handler's task, or a `Run`.
"""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from functools import wraps
from itertools import count
from typing import Annotated, Any, Unpack

from batonlog import tooling
from batonlog.agent import Agent, OfferTerms
from batonlog.effects import Function
from batonlog.extras import needing
from batonlog.task import Task
from batonlog.tooling import HANDOFF_ARGUMENTS, Delegation, Gate, GateOptions, Origin, Run
from batonlog_events.brief import Brief

with needing("batonlog[langgraph]"):
    from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, ensure_config
    from langchain_core.tools import (
        BaseTool,
        InjectedToolCallId,
        StructuredTool,
        create_schema_from_function,
    )
    from langgraph.types import interrupt


__all__ = ["Run", "gated_tool", "handoff_node", "handoff_tool"]

# LangChain drops a tool's arguments of these names, or puts its own values in their place.
_RESERVED = {"args", "kwargs", "callbacks", "config", "run_manager", "self"}


def _origin() -> Origin:
    origin = ensure_config().get("configurable", {}).get("batonlog")
    if not isinstance(origin, tooling.ORIGIN_TYPES):
        raise TypeError('run the graph with {"configurable": {"batonlog": task or Run(agent, id)}}')
    return origin


def _blocking(function: Callable[..., Coroutine[Any, Any, Any]]) -> Function:
    @wraps(function)
    def call(*values: Any, **named: Any) -> Any:
        origin = _origin()
        if isinstance(origin.agent if isinstance(origin, Run) else origin, Agent | Task):
            raise TypeError("use `ainvoke`; `invoke` needs a plain handler or a BlockingAgent")
        return asyncio.run(function(*values, **named))

    return call


def handoff_node(
    to: str, brief: Callable[[Any], Brief], *, output: str = "result", **terms: Unpack[OfferTerms]
) -> Runnable[Any, dict[str, Any]]:
    """A node that hands `brief(state)` to `to`, and puts the result into the state's `output`.

    A rerun of the same step finds the same handoff. A question from the recipient interrupts the
    graph; resume it with the answer. Any end but completion raises `HandoffEnded`.
    """

    async def node(state: Any, config: RunnableConfig) -> dict[str, Any]:
        metadata = config["metadata"]
        place = f"{metadata['langgraph_node']}-{metadata['langgraph_step']}"
        # Each `Send` to this node in one step has a number, and is a handoff of its own.
        if isinstance(number := metadata["langgraph_path"][1], int):
            place += f"-{number}"
        delegation = Delegation(_origin(), to, brief(state), place, terms)
        for turn in count():
            if (view := await delegation.settle()).state != "waiting":
                break
            # A resumed node starts over, and is given its earlier answers again, in order.
            answer = interrupt({"handoff": view.id, "question": tooling.question_in(view)})
            if not (isinstance(answer, str) and answer):
                raise TypeError("resume with the answer as text: Command(resume='...')")
            await delegation.answer(answer, [metadata["langgraph_checkpoint_ns"], turn])
        return {output: tooling.result_in(view)}

    return RunnableLambda(_blocking(node), node, name=tooling.tool_name(to))


def handoff_tool(
    to: str, description: str, *, name: str | None = None, **terms: Unpack[OfferTerms]
) -> BaseTool:
    """A tool that hands work to `to` and waits for it. The same call finds the same handoff."""

    async def invoke(
        goal: Annotated[str, HANDOFF_ARGUMENTS["goal"]],
        next_step: Annotated[str, HANDOFF_ARGUMENTS["next_step"]],
        call_id: Annotated[str, InjectedToolCallId],
        answer: Annotated[str | None, HANDOFF_ARGUMENTS["answer"]] = None,
    ) -> str:
        return await tooling.hand_off(
            _origin(), to, call_id, terms, goal=goal, next_step=next_step, answer=answer
        )

    name = name or tooling.tool_name(to)
    return StructuredTool.from_function(_blocking(invoke), invoke, name, description)


def gated_tool(
    action: str, object: str, **options: Unpack[GateOptions]
) -> Callable[[Function], BaseTool]:
    """Like `@tool`, but the function runs only through `task.effect`."""

    def decorate(function: Function) -> BaseTool:
        gate = Gate(function, action, object, options)
        described = gate.as_the_model_sees_it()
        for name in _RESERVED.intersection(inspect.signature(described).parameters):
            raise TypeError(f"LangChain reserves `{name}`; rename it in {function.__name__}")

        async def invoke(**arguments: Any) -> str:
            return await gate.call(_origin(), **arguments)

        return StructuredTool(
            name=function.__name__,
            description=inspect.getdoc(function) or "",
            args_schema=create_schema_from_function(function.__name__, described),
            func=_blocking(invoke),
            coroutine=invoke,
        )

    return decorate
