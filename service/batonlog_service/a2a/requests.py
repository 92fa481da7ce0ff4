"""A2A messages as events, and refusals as A2A errors."""

from typing import Any

from a2a import types as a2a
from a2a.utils import errors

from batonlog import Pending, Refused
from batonlog.a2a import parts
from batonlog.encoding import new_id, to_json
from batonlog_events.limits import ID_LENGTH_MAX
from batonlog_service.doors.http.problems import verdict_of

NO_TEXT_GOAL = "Handle the payload."
USUAL_NEXT_STEP = "Do what the goal says, and return the result."

_ERRORS: dict[str, type[errors.A2AError]] = {
    "unknown_handoff": errors.TaskNotFoundError,
    "handoff_closed": errors.UnsupportedOperationError,
    "wrong_state": errors.UnsupportedOperationError,
}
# No fault of the caller's. Clients take `InternalError` as a reason to try again.
_PASSING = ("behind", "no_answer", "slow_down", "unavailable", "internal_error")


def a2a_error(error: Exception, kind: type[errors.A2AError] | None = None) -> errors.A2AError:
    """The verdict goes along as the error's metadata, whose values must be strings."""
    verdict = verdict_of(error)
    text = str(error) if isinstance(error, Refused | Pending) else verdict.message
    details = {"outcome": verdict.outcome, "code": verdict.code}
    details["duplicate"] = to_json(verdict.duplicate).decode()
    if verdict.differs:
        details["differs"] = to_json(verdict.differs).decode()
    if isinstance(error, Pending) or verdict.code in _PASSING:
        return errors.InternalError(text, details)
    return (kind or _ERRORS.get(verdict.code, errors.InvalidParamsError))(text, details)


def _own_fields(message: a2a.Message, fixed: dict[str, Any]) -> dict[str, Any]:
    try:
        fields = parts.fields_in(message.metadata)
    except (ValueError, RecursionError) as error:
        raise errors.InvalidParamsError(f"metadata.batonlog is no JSON object: {error}") from None
    for name, value in fixed.items():
        if fields.setdefault(name, value) != value:
            raise errors.InvalidParamsError(f"metadata.batonlog.{name} must be {value!r} here")
    return fields


def _payload(others: list[a2a.Part]) -> Any:
    try:
        return parts.value_of(others)
    except (ValueError, RecursionError) as error:
        raise errors.InvalidParamsError(f"a part is not the JSON it says it is: {error}") from None


def _require_exact(message: a2a.Message) -> None:
    try:
        exact = parts.is_exact(parts.as_json(message))
    except ValueError as error:
        raise errors.InvalidParamsError(f"the message is not valid JSON: {error}") from None
    if not exact:
        raise errors.InvalidParamsError(
            "A2A rounds numbers from 2^53 on; send this value as JSON text, in a text part of "
            "the media type application/json or as the string metadata.batonlog"
        )


def offer_in(message: a2a.Message, recipient: str, trace: str | None) -> dict[str, Any]:
    _require_exact(message)
    fixed = {"type": "offer", "to": recipient}
    offer = _own_fields(message, fixed | ({"case": c} if (c := message.context_id) else {}))
    # Clients reuse a message's ID with other content, so it can't be the handoff's.
    offer.setdefault("handoff", f"{new_id()}.{message.message_id}"[:ID_LENGTH_MAX])
    if trace:
        offer.setdefault("trace", trace)
    text = "\n".join(part.text for part in message.parts if parts.is_prose(part))
    brief = {"goal": text or NO_TEXT_GOAL, "next_step": USUAL_NEXT_STEP}
    if others := [part for part in message.parts if not parts.is_prose(part)]:
        brief["payload"] = _payload(others)
    if isinstance(given := offer.get("brief", {}), dict):
        if others and "payload" in given:
            raise errors.InvalidParamsError("give the payload as a part or in the brief, not both")
        offer["brief"] = brief | given
    return offer


def answer_in(message: a2a.Message) -> dict[str, Any]:
    _require_exact(message)
    fields = {"type": "answer", "handoff": message.task_id, "text": parts.text_of(message)}
    return _own_fields(message, {}) | fields
