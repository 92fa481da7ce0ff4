"""Handoffs in your own FastStream app, whichever broker that app uses."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, TypeVar, Unpack

from fast_depends.dependencies import Dependant
from faststream import Context, FastStream
from faststream.asgi import AsgiFastStream

from batonlog.agent import Agent
from batonlog.blocking_task import BlockingTask
from batonlog.errors import Decline
from batonlog.handlers import HandlerOptions
from batonlog.task import Task
from batonlog.worker import Worker

log = logging.getLogger("batonlog")

Function = TypeVar("Function", bound=Callable[..., Any])
App = FastStream | AsgiFastStream

CurrentTask = Annotated[Task[Any], Context("batonlog_task")]
# For a plain function, which FastStream runs in a thread.
CurrentBlockingTask = Annotated[BlockingTask[Any], Context("batonlog_blocking_task")]


@dataclass
class _Delivery:
    """Stands where FastStream expects a message, so a payload binds as a message's body does."""

    payload: Any
    reached_handler: bool = False

    async def decode(self) -> Any:
        return self.payload


@dataclass
class _Route:
    agent: Agent
    function: Callable[..., Any]
    dependencies: Sequence[Dependant]
    options: HandlerOptions


class HandoffRouter:
    """Its handlers take FastStream's `Depends` and `Context`, and run for the life of the app.

    A handoff never passes through the app's broker, so no header can direct a result elsewhere.
    """

    def __init__(self, *, dependencies: Sequence[Dependant] = ()) -> None:
        self._dependencies = dependencies
        self._routes: list[_Route] = []

    def handler(
        self,
        agent: str | Agent,
        *,
        dependencies: Sequence[Dependant] = (),
        **options: Unpack[HandlerOptions],
    ) -> Callable[[Function], Function]:
        """Names the function that does this agent's work. What it returns is the result."""

        def register(function: Function) -> Function:
            who = Agent(agent) if isinstance(agent, str) else agent
            if any(vars(route.agent.address) == vars(who.address) for route in self._routes):
                raise ValueError("an agent has one handler; branch on the brief inside it")
            needs = (*self._dependencies, *dependencies)
            self._routes.append(_Route(who, function, needs, options))
            return function

        return register

    def include_in(self, app: App) -> None:
        """Work starts once the app's brokers are up, and is finished before they stop."""
        serving: dict[Worker, asyncio.Task[None]] = {}

        def end_app_on_error(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                log.error("a handoff handler can't go on: %s", error)
                app.exit()

        @app.after_startup
        async def start() -> None:
            for route in self._routes:
                worker = Worker(route.agent, _injected(app, route), **route.options)
                serving[worker] = asyncio.create_task(worker.serve())
                serving[worker].add_done_callback(end_app_on_error)

        @app.on_shutdown
        async def stop() -> None:
            for worker in serving:
                worker.stop()
            await asyncio.gather(*serving.values(), return_exceptions=True)
            while serving:
                await serving.popitem()[0].agent.close()


def _injected(app: App, route: _Route) -> Callable[[Task[Any]], Any]:
    # A broker's configuration takes in the app's: both contexts, and any dependency overrides.
    config = app.broker.config.fd_config if app.broker else app.config
    context, function = config.context, route.function

    @wraps(function)
    def enter(*values: Any, **named: Any) -> Any:
        context.get_local("batonlog_delivery").reached_handler = True
        return function(*values, **named)

    @wraps(function)
    async def enter_async(*values: Any, **named: Any) -> Any:
        return await enter(*values, **named)

    entry = enter_async if inspect.iscoroutinefunction(function) else enter
    call = config.build_call(entry, dependencies=route.dependencies).wrapped_call

    async def handle(task: Task[Any]) -> Any:
        delivery = _Delivery(task.payload)
        scopes = {
            "batonlog_task": task,
            "batonlog_blocking_task": BlockingTask(task, asyncio.get_running_loop()),
            "batonlog_delivery": delivery,
            "logger": app.logger or log,
        }
        with context.scopes(scopes.items()):
            try:
                return await call(delivery)
            except ValueError as error:
                if delivery.reached_handler:
                    raise
                raise Decline(f"the payload does not fit the handler: {error}") from None

    return handle
