"""What the tools for agent frameworks share: stable IDs, and outcomes in words for a model."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from string import Formatter
from typing import Any, TypedDict, TypeVar, Unpack

import msgspec

from batonlog.agent import Agent, OfferTerms
from batonlog.blocking_agent import BlockingCalls
from batonlog.blocking_task import BlockingTask
from batonlog.effects import Call, Function
from batonlog.encoding import sendable, to_json
from batonlog.errors import (
    EffectInDoubt,
    HandoffEnded,
    Lost,
    NotDone,
    Pending,
    Refused,
    Revoked,
    SourceChanged,
)
from batonlog.handoff import Handoff
from batonlog.task import Task
from batonlog.threads import Facade
from batonlog_events import events
from batonlog_events.brief import Brief
from batonlog_events.facts import OPEN
from batonlog_events.limits import ID_LENGTH_MAX
from batonlog_events.protocol import Change, HandoffView
from batonlog_events.rendering import quote
from batonlog_events.values import digest_of
from batonlog_events.verdict import Verdict

Value = TypeVar("Value")

# A model can do nothing about these. They end the run, and the worker knows what follows.
_ENDS_THE_RUN = (Lost, Revoked, SourceChanged, EffectInDoubt)
_DIGEST_LENGTH = 24


@dataclass(frozen=True)
class Run:
    """Work outside any handler. Its `id`, the same on a rerun, is the case of its handoffs."""

    agent: Agent | BlockingCalls
    id: str


Origin = Task[Any] | BlockingTask[Any] | Run
ORIGIN_TYPES = (Task, BlockingTask, Run)


def _digest(*values: Any) -> str:
    return digest_of(msgspec.json.decode(to_json(values)))[:_DIGEST_LENGTH]


def _short(name: str) -> str:
    return name if len(name) <= ID_LENGTH_MAX else f"{name[:160]}~{digest_of(name)}"


async def _on_its_loop(owner: Any, call: Callable[[Any], Coroutine[Any, Any, Value]]) -> Value:
    """Under a plain handler a framework runs a loop of its own, beside the agent's."""
    if not isinstance(owner, Facade):
        return await call(owner)
    if owner._loop is asyncio.get_running_loop():
        return await call(owner._inner)
    return await asyncio.wrap_future(owner._start(call(owner._inner)))


class Delegation:
    """A handoff that is known by its origin and content, so that a rerun finds it again."""

    def __init__(self, origin: Origin, to: str, brief: Brief, place: str, terms: OfferTerms):
        self._origin, self._to, self._brief, self._terms = origin, to, brief, terms
        self._owner = origin.agent if isinstance(origin, Run) else origin
        self._key = f"{place}-{_digest(to, sendable(brief))}"

    async def _offer(self, owner: Task[Any] | Agent) -> Handoff:
        if isinstance(owner, Task):
            return await owner.delegate(self._to, self._brief, key=self._key, **self._terms)
        run = self._origin.id
        terms: OfferTerms = {"case": _short(run), **self._terms}
        return await owner.offer(self._to, self._brief, id=_short(f"{run}/{self._key}"), **terms)

    async def settle(self) -> HandoffView:
        """Offers it, and waits until it has ended or asks a question."""

        async def settle(owner: Task[Any] | Agent) -> HandoffView:
            handoff = await self._offer(owner)
            async for change in handoff.changes():
                if change.state not in ("offered", "accepted"):
                    view = await handoff.show()
                    if view.state not in ("offered", "accepted"):
                        return view
            return await handoff.show()

        return await self._patiently(settle)

    async def answer(self, text: str, occasion: object) -> Verdict:
        """An `occasion` that is replayed does not answer a later question."""

        async def answer(owner: Task[Any] | Agent) -> Verdict:
            handoff = await self._offer(owner)
            agent = owner.agent if isinstance(owner, Task) else owner
            event_id = _digest(handoff.id, occasion, text)
            return await agent.publish(events.Answer(id=event_id, handoff=handoff.id, text=text))

        return await self._patiently(answer)

    async def _patiently(self, call: Callable[[Any], Coroutine[Any, Any, Value]]) -> Value:
        """Under a task it waits out an outage, as the task's own calls do."""
        while True:
            try:
                return await _on_its_loop(self._owner, call)
            except Pending:
                if isinstance(self._origin, Run):
                    raise


def question_in(view: HandoffView) -> str:
    return next(line.text for line in reversed(view.dialogue) if line.kind == "ask")


class HandoffArguments(TypedDict):
    goal: str
    next_step: str
    answer: str | None


HANDOFF_ARGUMENTS = {
    "goal": "The result that you want, complete in itself.",
    "next_step": "What the recipient should do first.",
    "answer": "Null, unless this tool has just passed on a question: then your answer to it.",
}


def handoff_schema() -> dict[str, Any]:
    properties = {
        name: {"type": ["string", "null"] if name == "answer" else "string", "description": text}
        for name, text in HANDOFF_ARGUMENTS.items()
    }
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def tool_name(to: str) -> str:
    return f"hand_to_{to.replace(':', '_')}"[:64]


async def hand_off(
    origin: Origin,
    to: str,
    call_id: str | None,
    terms: OfferTerms,
    **arguments: Unpack[HandoffArguments],
) -> str:
    """One call of a handoff tool. Other agents' words reach the model only quoted."""
    delegation = Delegation(
        origin, to, Brief(arguments["goal"], arguments["next_step"]), "tool", terms
    )
    try:
        view = await delegation.settle()
        if view.state == "waiting" and arguments["answer"]:
            await delegation.answer(arguments["answer"], call_id)
            view = await delegation.settle()
    except _ENDS_THE_RUN:
        raise
    except Refused as refused:
        return f"The handoff was refused, and nothing was sent: {refused}"
    if view.state in OPEN:
        return (
            f"{view.holder} asks: {quote(question_in(view))}\n"
            "Call this tool again with the same goal and next_step, and your answer."
        )
    if view.state != "completed":
        return f"The handoff ended as {view.state}, with no result: {quote(view.reason)}"
    lines = [f"{'Draft result' if view.draft else 'Result'}: {quote(view.result)}"]
    if view.brief.claims or view.brief.open_points:
        lines += ["", "It confirms nothing by itself. What it rests on:", view.brief.render()]
    return "\n".join(lines)


def result_in(view: HandoffView) -> Any:
    if view.state != "completed":
        ending = Change(
            view.id, "", view.state, view.responsible, view.recipient, view.epoch, view.reason
        )
        raise HandoffEnded(ending)
    return view.result


class GateOptions(TypedDict, total=False):
    key: str
    relies_on: Sequence[str]
    check: Function
    idempotent: bool


class Gate:
    """Puts a tool's function behind `task.effect`.

    `object` and `key` are templates over the tool's arguments, such as "customer/{id}". A parameter
    annotated `Call` is hidden from the model, and gets the call that the gate allowed.
    """

    def __init__(self, function: Function, action: str, object: str, options: GateOptions) -> None:
        self._function, self._action, self._object = function, action, object
        self._options = options
        signature = inspect.signature(function, eval_str=True)
        parameters = signature.parameters.values()
        self._call_names = [p.name for p in parameters if p.annotation is Call]
        self._signature = signature.replace(
            parameters=[p for p in parameters if p.annotation is not Call]
        )
        if any(p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters):
            raise TypeError(f"{function.__name__} must take only named arguments")
        for template in (object, options.get("key", "")):
            for _, field, _, _ in Formatter().parse(template):
                name = field and field.partition(".")[0].partition("[")[0]
                if name is not None and name not in self._signature.parameters:
                    raise ValueError(f"{template!r} names no argument of {function.__name__}")

    def as_the_model_sees_it(self) -> Function:
        """A function with the tool's name, docstring and arguments, to make its schema from."""

        def described() -> None: ...

        described.__name__, described.__doc__ = self._function.__name__, self._function.__doc__
        described.__signature__ = self._signature  # type: ignore[attr-defined]
        described.__annotations__ = {
            name: parameter.annotation
            for name, parameter in self._signature.parameters.items()
            if parameter.annotation is not parameter.empty
        }
        return described

    async def call(self, origin: Origin, /, *values: Any, **named: Any) -> str:
        if isinstance(origin, Run):
            raise TypeError("a gated tool runs only inside a handler, with its task")
        bound = self._signature.bind(*values, **named)
        bound.apply_defaults()
        arguments = bound.arguments
        target = self._object.format_map(arguments)
        options: dict[str, Any] = dict(self._options)
        # A model that repeats itself, in this attempt or the next, gets the first result.
        key = options.get("key", "").format_map(arguments)
        options["key"] = _short(key or f"{self._action}-{_digest(target, arguments)}")
        run = self._runner(arguments)
        try:
            result = await _on_its_loop(
                origin,
                lambda task: task.effect(self._action, target, arguments, run=run, **options),
            )
        except _ENDS_THE_RUN:
            raise
        except Refused as refused:
            return f"Not done. The gate refused, and will again for the same call: {refused}"
        except NotDone as not_done:
            return f"Not done: {quote(str(not_done))}"
        return f"Done. Result: {quote(result)}"

    def _runner(self, arguments: Mapping[str, Any]) -> Function:
        def run(call: Call) -> Any:
            return self._function(**arguments, **dict.fromkeys(self._call_names, call))

        async def run_async(call: Call) -> Any:
            return await run(call)

        return run_async if inspect.iscoroutinefunction(self._function) else run
