"""A2A's operations, each done as the caller's own agent. It keeps no state."""

import asyncio
import logging
import math
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any, NoReturn

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.utils import errors
from a2a.utils.input_mode_validator import validate_input_modes
from a2a.utils.task import validate_history_length

from batonlog import Agent, BatonlogError, Lost, Pending, Verdict
from batonlog_events.facts import OPEN
from batonlog_events.limits import ID_LENGTH_MAX
from batonlog_events.protocol import Change, HandoffView, Push
from batonlog_events.state import ADMIN
from batonlog_service.a2a.listing import page_of
from batonlog_service.a2a.requests import a2a_error, answer_in, offer_in
from batonlog_service.a2a.tasks import Update, reply_of, task_of, updates
from batonlog_service.doors import calls
from batonlog_service.doors.gateway import Gateway

log = logging.getLogger("batonlog")

ANY_MEDIA_TYPE = "*/*"
_TRACE_LENGTH_MAX = 512


@contextmanager
def _as_caller(context: ServerCallContext) -> Iterator[Agent]:
    try:
        yield context.state["auth"]
    except errors.A2AError:
        raise
    except Exception as error:
        # The library would send a bug's text to the caller, and its own log is turned off.
        if not isinstance(error, BatonlogError):
            log.exception("an A2A call has failed")
        raise a2a_error(error) from None


async def _show(caller: Agent, task_id: str) -> HandoffView:
    if len(task_id) > ID_LENGTH_MAX:
        raise errors.TaskNotFoundError
    return await caller.show(task_id)


def _is_callers_turn(handoff: HandoffView | Change) -> bool:
    return handoff.state not in ("offered", "accepted")


def _has_ended(handoff: HandoffView) -> bool:
    return handoff.state not in OPEN


async def _callers_turn(caller: Agent, task_id: str) -> HandoffView:
    """An outage only delays it."""
    while True:
        with suppress(Pending):
            await calls.standing(caller, task_id, math.inf, _is_callers_turn)
            if _is_callers_turn(view := await caller.show(task_id)):
                return view


class HandoffHandler(RequestHandler):
    def __init__(self, gateway: Gateway, recipient: str, card: a2a.AgentCard) -> None:
        self._gateway, self._recipient, self._card = gateway, recipient, card

    async def _submit(
        self, caller: Agent, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> tuple[str, Verdict]:
        message = params.message
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        if ANY_MEDIA_TYPE not in self._card.default_input_modes:
            validate_input_modes(message, self._card)
        if message.task_id:
            view = await _show(caller, message.task_id)
            if message.context_id not in ("", view.case):
                raise errors.InvalidParamsError("that task belongs to another context")
            event = answer_in(message)
        else:
            trace = context.state["headers"].get("traceparent", "")[:_TRACE_LENGTH_MAX]
            event = offer_in(message, self._recipient, trace)
        return event["handoff"], await caller.apply(event)

    def _check_token(self, context: ServerCallContext) -> None:
        """Again, after a wait: a token that was revoked meanwhile is told nothing more."""
        if (authorization := context.state["headers"].get("authorization")) is not None:
            self._gateway.tokens.check(authorization)

    async def _updates(
        self, context: ServerCallContext, view: HandoffView, until: Callable[[HandoffView], bool]
    ) -> AsyncGenerator[Update]:
        """An outage only delays them."""

        def concerns(push: Push) -> bool:
            return any(change.handoff == view.id for change in push.changes)

        with _as_caller(context) as caller:
            async with aclosing(calls.moments(caller, concerns, math.inf)) as times_to_look:
                while not until(view):
                    await anext(times_to_look)
                    with suppress(Pending):
                        before, view = view, await caller.show(view.id)
                        self._check_token(context)
                        for update in updates(before, view):
                            yield update

    @validate_request_params
    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> a2a.Task | a2a.Message:
        with _as_caller(context) as caller:
            task_id, verdict = await self._submit(caller, params, context)
            if params.configuration.return_immediately:
                view = await caller.show(task_id)
            else:
                view = await _callers_turn(caller, task_id)
                self._check_token(context)
        if not params.message.task_id and (reply := reply_of(view)):
            return reply
        return task_of(view, params.configuration, verdict)

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[a2a.Task | Update]:
        with _as_caller(context) as caller:
            task_id, verdict = await self._submit(caller, params, context)
            view = await caller.show(task_id)
        yield task_of(view, params.configuration, verdict)
        async with aclosing(self._updates(context, view, until=_is_callers_turn)) as stream:
            async for update in stream:
                yield update

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[a2a.Task | Update]:
        with _as_caller(context) as caller:
            view = await _show(caller, params.id)
        if _has_ended(view):
            raise errors.UnsupportedOperationError(f"the task has ended as {view.state}")
        yield task_of(view)
        async with aclosing(self._updates(context, view, until=_has_ended)) as stream:
            async for update in stream:
                yield update

    @validate_request_params
    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        validate_history_length(params)
        with _as_caller(context) as caller:
            return task_of(await _show(caller, params.id), params)

    @validate_request_params
    async def on_cancel_task(
        self, params: a2a.CancelTaskRequest, context: ServerCallContext
    ) -> a2a.Task:
        with _as_caller(context) as caller:
            handoff = await caller.handoff((view := await _show(caller, params.id)).id)
            # A repeat changes nothing, and is no error.
            if view.state != "cancelled":
                try:
                    await handoff.cancel("cancelled over A2A")
                except Lost as ended:
                    raise a2a_error(ended, errors.TaskNotCancelableError) from None
            return task_of(await handoff.show())

    @validate_request_params
    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        validate_history_length(params)
        with _as_caller(context) as caller:
            admin = await self._gateway.agent(ADMIN)
            page = await page_of(admin, caller.name, self._recipient, params)
            # Admin only finds the IDs. What is shown, the caller reads with its own rights.
            views = await asyncio.gather(*map(caller.show, page.ids))
        return a2a.ListTasksResponse(
            tasks=[task_of(view, params) for view in views],
            page_size=page.size,
            total_size=page.total,
            next_page_token=page.next_token,
        )

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("this agent has only its public card")

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = _no_push
    on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = _no_push
    on_delete_task_push_notification_config = _no_push
