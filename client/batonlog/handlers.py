"""What a worker must know of its handler. A mistake found here fails no handoff."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypedDict, get_args, get_origin, get_type_hints

from batonlog.blocking_task import BlockingTask
from batonlog.task import Task

Handler = Callable[[Any], Any]


class HandlerOptions(TypedDict, total=False):
    concurrency: int
    lease: float
    grace: float
    payload: Any
    result: Any


def check_handler(handler: Handler) -> None:
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise TypeError("a handler returns its result; it can't `yield`")
    try:
        inspect.signature(handler, follow_wrapped=False).bind(None)
    except TypeError as error:
        raise TypeError(f"a handler takes one argument, the task: {error}") from None


def is_async(handler: Handler) -> bool:
    return any(map(inspect.iscoroutinefunction, (handler, type(handler).__call__)))


def require_result(returned: Any) -> None:
    if inspect.iscoroutine(returned):
        returned.close()
        raise TypeError(
            "the handler returned a coroutine: await it, and declare the handler, "
            "and any decorator's wrapper around it, with `async def`"
        )


def annotated_payload(handler: Handler) -> Any:
    """The `Order` of `def handle(task: Task[Order])`. No other annotation need resolve."""
    # A decorator may have wrapped a function that takes no argument.
    hint = next((p.annotation for p in inspect.signature(handler).parameters.values()), None)
    if get_origin(hint) in (Task, BlockingTask) or (isinstance(hint, str) and "Task[" in hint):
        names = {"Task": Task, "BlockingTask": BlockingTask, "Any": Any}
        names |= getattr(inspect.unwrap(handler), "__globals__", {})
        try:
            hint = get_type_hints(SimpleNamespace(__annotations__={"task": hint}), names)["task"]
        except NameError as error:
            raise TypeError(
                f"the handler's `{hint}` can't be checked: {error}; give the type as `payload=`"
            ) from None
    is_typed = get_origin(hint) in (Task, BlockingTask) and get_args(hint)[0] is not Any
    return get_args(hint)[0] if is_typed else None
