"""Tools for the OpenAI Agents SDK. Needs `batonlog[openai]`.

Give `Runner.run` the handler's task or a `Run` as its `context`, or as that object's `batonlog`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Unpack

import msgspec

from batonlog import tooling
from batonlog.agent import OfferTerms
from batonlog.effects import Function
from batonlog.errors import BatonlogError
from batonlog.extras import needing
from batonlog.tooling import Gate, GateOptions, Origin, Run

with needing("batonlog[openai]"):
    from agents import AgentsException, FunctionTool
    from agents.function_schema import function_schema
    from agents.tool_context import ToolContext
    from pydantic import ValidationError

__all__ = ["Run", "gated_tool", "handoff_tool"]


def _origin(call: ToolContext[Any]) -> Origin:
    for candidate in (call.context, getattr(call.context, "batonlog", None)):
        if isinstance(candidate, tooling.ORIGIN_TYPES):
            return candidate
    raise TypeError(f"{call.tool_name} needs `context=task` or `context=Run(agent, id)`")


@cache
def _let_through(kind: type) -> Any:
    return type(kind.__name__, (kind, AgentsException), {})


@contextmanager
def _errors_keep_their_kind() -> Iterator[None]:
    """The runner wraps all errors but its own, and the worker acts on which one it was."""
    try:
        yield
    except BatonlogError as error:
        original: type = type(error)
        kind = _let_through(original)
        passing = kind.__new__(kind)
        passing.args, passing.run_data = error.args, None
        vars(passing).update(vars(error))
        raise passing from error


def handoff_tool(
    to: str, description: str, *, name: str | None = None, **terms: Unpack[OfferTerms]
) -> FunctionTool:
    """A tool that hands work to `to` and waits for it. The same call finds the same handoff."""

    async def invoke(call: ToolContext[Any], arguments: str) -> str:
        try:
            given = msgspec.json.decode(arguments, type=tooling.HandoffArguments)
        except msgspec.DecodeError as error:
            return f"The arguments are not valid: {error}"
        with _errors_keep_their_kind():
            return await tooling.hand_off(_origin(call), to, call.tool_call_id, terms, **given)

    return FunctionTool(
        name or tooling.tool_name(to), description, tooling.handoff_schema(), invoke
    )


def gated_tool(
    action: str, object: str, **options: Unpack[GateOptions]
) -> Callable[[Function], FunctionTool]:
    """Like `@function_tool`, but the function runs only through `task.effect`."""

    def decorate(function: Function) -> FunctionTool:
        gate = Gate(function, action, object, options)
        schema = function_schema(gate.as_the_model_sees_it())

        async def invoke(call: ToolContext[Any], arguments: str) -> str:
            try:
                given = schema.params_pydantic_model.model_validate_json(arguments or "{}")
            except ValidationError as error:
                return f"The arguments are not valid: {error}"
            values, named = schema.to_call_args(given)
            with _errors_keep_their_kind():
                return await gate.call(_origin(call), *values, **named)

        return FunctionTool(
            schema.name, schema.description or "", schema.params_json_schema, invoke
        )

    return decorate
