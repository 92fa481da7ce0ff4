"""The ways in which a handoff changes hands, shared by events and timers."""

from typing import Any

from msgspec.structs import replace

from batonlog_events.facts import CaseAborted, Moved, Phase
from batonlog_events.rules.turn import Turn
from batonlog_events.state import Handoff

BACKOFF_MS_MAX = 60_000
# Facts repeat a reason; the event keeps the whole of a longer one.
REASON_LENGTH_MAX = 16_384


def ended(handoff: Handoff, state: Phase, cause: str, reason: str | None = None) -> Moved:
    status = handoff.status
    return replace(
        status,
        cause=cause,
        state=state,
        responsible=status.sender,
        lease_until=0,
        not_before=0,
        reason=reason and reason[:REASON_LENGTH_MAX],
    )


def offered_again(
    turn: Turn, handoff: Handoff, cause: str, reason: str | None, rest_ms: int = 0, **changes: Any
) -> Moved:
    return replace(
        handoff.status,
        cause=cause,
        state="offered",
        responsible=changes.get("offerer", handoff.status.offerer),
        accept_by=turn.now + rest_ms + handoff.terms.accept_within_ms,
        not_before=turn.now + rest_ms if rest_ms else 0,
        lease_ms=0,
        lease_until=0,
        reason=reason and reason[:REASON_LENGTH_MAX],
        **changes,
    )


def offered_to(
    turn: Turn, handoff: Handoff, recipient: str, cause: str, reason: str | None, **changes: Any
) -> Moved:
    """A new recipient starts with fresh deadlines and attempts."""
    return offered_again(
        turn, handoff, cause, reason, recipient=recipient, attempt=0, complete_by=0, **changes
    )


def retry(turn: Turn, handoff: Handoff, cause: str, reason: str) -> None:
    attempt, terms = handoff.status.attempt, handoff.terms
    if attempt >= terms.attempts:
        escalate(turn, handoff, f"all {attempt} attempts are spent; the last: {reason}")
        return
    rest_ms = min(terms.backoff_ms * 2 ** (attempt - 1), max(BACKOFF_MS_MAX, terms.backoff_ms))
    turn.facts.append(offered_again(turn, handoff, cause, reason, rest_ms))


def escalate(turn: Turn, handoff: Handoff, reason: str) -> None:
    """On to the next escalation party; after the last, the fallback."""
    terms, done = handoff.terms, handoff.status.escalations
    for count, name in enumerate(terms.escalate_to[done:], done + 1):
        if not turn.state.is_revoked(name):
            turn.facts.append(
                offered_to(
                    turn, handoff, name, "escalated", reason, offerer=name, escalations=count
                )
            )
            return
    if terms.fallback == "return":
        turn.facts.append(ended(handoff, "returned", "returned", reason))
        return
    case = turn.state.case(handoff.opened.case)
    assert case is not None
    turn.facts.append(ended(handoff, "aborted", "aborted", reason))
    turn.facts.append(CaseAborted(handoff.opened.case, case.opener))
