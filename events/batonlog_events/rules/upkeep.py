"""What the service does by itself: it fires timers, and follows one change with another.

A revocation or a cancellation may reach any number of handoffs. Each gets an entry of its own,
so no record outgrows the broker; and all come before the next event, so none is seen half done.
"""

from msgspec.structs import replace

from batonlog_events.facts import HELD
from batonlog_events.limits import GRACE_MS_MAX
from batonlog_events.rules.evidence import Gathering
from batonlog_events.rules.moves import ended, escalate, retry
from batonlog_events.rules.turn import Turn
from batonlog_events.state import ADMIN, Handoff, State
from batonlog_events.verdict import shown


def follow_up(turn: Turn, handoff: Handoff) -> None:
    """The next consequence, if any, of what has happened around an open handoff."""
    state, status, opened = turn.state, handoff.status, handoff.opened
    parent = None if opened.parent is None else state.handoffs[opened.parent]
    if state.is_revoked(status.sender):
        _hand_over(turn, handoff, "sender_revoked", ADMIN)
    elif parent is not None and not parent.is_open:
        reason = f"its parent ended as {parent.status.state}"
        turn.facts.append(ended(handoff, "cancelled", "parent_ended", reason))
    elif parent is None and _aborted_since(state, handoff):
        reason = f"its case {shown(opened.case)} was aborted"
        turn.facts.append(ended(handoff, "cancelled", "case_aborted", reason))
    elif parent is not None and (heir := _holder(state, parent)) not in (None, status.sender):
        assert heir is not None
        _hand_over(turn, handoff, "adopted", heir)
    elif status.state in HELD and _holder(state, handoff) is None:
        escalate(turn, handoff, f"its holder {status.holder} was revoked")
    elif state.agents.get(status.recipient) and state.is_revoked(status.recipient):
        escalate(turn, handoff, f"its recipient {status.recipient} was revoked")
    elif state.is_revoked(status.offerer):
        _hand_over(turn, handoff, "offerer_revoked", status.sender)
    elif parent is not None and handoff.evidence is not None:
        Gathering(turn, handoff).report_contradictions()


def _holder(state: State, handoff: Handoff) -> str | None:
    holder = handoff.status.holder
    present = handoff.status.state in HELD and holder is not None and not state.is_revoked(holder)
    return holder if present else None


def _aborted_since(state: State, handoff: Handoff) -> bool:
    case = state.cases.get(handoff.opened.case)
    return case is not None and case.aborted_seq > handoff.seq


def _hand_over(turn: Turn, handoff: Handoff, cause: str, sender: str) -> None:
    status = handoff.status
    offerer = status.offerer
    if offerer == status.sender or turn.state.is_revoked(offerer):
        offerer = sender
    responsible = offerer if status.state == "offered" else status.responsible
    turn.facts.append(
        replace(status, cause=cause, sender=sender, offerer=offerer, responsible=responsible)
    )


def fire_timer(turn: Turn, handoff: Handoff, until: int) -> int | None:
    """Acts on a deadline that `until` has reached; otherwise returns when the next one is."""
    status, terms = handoff.status, handoff.terms
    resumed_at = turn.state.workspace.resumed_at

    def graced(due: int, length_ms: int) -> int:
        return due and max(due, resumed_at + min(length_ms, GRACE_MS_MAX))

    dues = {
        "complete": graced(status.complete_by, terms.complete_within_ms),
        "accept": graced(status.accept_by, terms.accept_within_ms) * (status.state == "offered"),
        "lease": graced(status.lease_until, status.lease_ms),
        "rest": status.not_before,
    }
    due, kind = min((due, kind) for kind, due in dues.items() if due)
    if due > until:
        return due
    if kind == "complete":
        escalate(turn, handoff, f"{status.recipient} did not complete it in time")
    elif kind == "accept":
        escalate(turn, handoff, f"{status.recipient} did not accept it in time")
    elif kind == "lease":
        retry(turn, handoff, "lease_lapsed", f"the lease of {status.holder} lapsed")
    else:
        turn.facts.append(replace(status, cause="rested", not_before=0))
    return None
