"""A2A's operations, each done as the caller's own agent. It keeps no state."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, NoReturn

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.utils import errors
from a2a.utils.input_mode_validator import validate_input_modes
from a2a.utils.task import apply_history_length, validate_history_length

from batonlog import Agent, BatonlogError, Lost, Verdict
from batonlog_events.facts import OPEN
from batonlog_events.limits import ID_LENGTH_MAX
from batonlog_events.protocol import HandoffView
from batonlog_events.state import ADMIN
from batonlog_service.a2a.listing import page_of
from batonlog_service.a2a.requests import a2a_error, answer_in, offer_in
from batonlog_service.a2a.tasks import Update, later_views, reply_of, task_of, updates
from batonlog_service.doors.gateway import Gateway

ANY_MEDIA_TYPE = "*/*"
_TRACE_LENGTH_MAX = 512


@contextmanager
def _as_caller(context: ServerCallContext) -> Iterator[Agent]:
    try:
        yield context.state["auth"]
    except BatonlogError as error:
        raise a2a_error(error) from None


async def _show(caller: Agent, task_id: str) -> HandoffView:
    if len(task_id) > ID_LENGTH_MAX:
        raise errors.TaskNotFoundError
    return await caller.show(task_id)


def _is_callers_turn(view: HandoffView) -> bool:
    return view.state not in ("offered", "accepted")


class HandoffHandler(RequestHandler):
    def __init__(self, gateway: Gateway, recipient: str, card: a2a.AgentCard) -> None:
        self._gateway, self._recipient, self._card = gateway, recipient, card

    async def _submit(
        self, caller: Agent, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> tuple[HandoffView, Verdict]:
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
        verdict = await caller.apply(event)
        return await caller.show(event["handoff"]), verdict

    @validate_request_params
    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> a2a.Task | a2a.Message:
        with _as_caller(context) as caller:
            view, verdict = await self._submit(caller, params, context)
            if not (params.configuration.return_immediately or _is_callers_turn(view)):
                async with aclosing(later_views(caller, view)) as views:
                    while not _is_callers_turn(view):
                        view = await anext(views)
        if not params.message.task_id and (reply := reply_of(view)):
            return reply
        return apply_history_length(task_of(view, verdict), params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[a2a.Task | Update]:
        with _as_caller(context) as caller:
            view, verdict = await self._submit(caller, params, context)
            yield apply_history_length(task_of(view, verdict), params.configuration)
            async with aclosing(later_views(caller, view)) as views:
                while not _is_callers_turn(view):
                    for update in updates(view, view := await anext(views)):
                        yield update

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[a2a.Task | Update]:
        with _as_caller(context) as caller:
            view = await _show(caller, params.id)
            if view.state not in OPEN:
                raise errors.UnsupportedOperationError(f"the task has ended as {view.state}")
            yield task_of(view)
            async with aclosing(later_views(caller, view)) as views:
                while view.state in OPEN:
                    for update in updates(view, view := await anext(views)):
                        yield update

    @validate_request_params
    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        validate_history_length(params)
        with _as_caller(context) as caller:
            return apply_history_length(task_of(await _show(caller, params.id)), params)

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
            tasks=[apply_history_length(task_of(view), params) for view in views],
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
