"""Making an offer, and taking or declining one."""

from collections.abc import Iterator
from heapq import merge
from itertools import islice
from operator import attrgetter

from msgspec.structs import replace

from batonlog_events import events as e
from batonlog_events.facts import (
    DEFAULT_TERMS,
    HELD,
    CaseOpened,
    Conflicted,
    Declined,
    Moved,
    Opened,
    Terms,
)
from batonlog_events.limits import ANSWER_BYTES_TARGET, OPEN_OFFERS_MAX
from batonlog_events.patterns import matches
from batonlog_events.rules import access
from batonlog_events.rules.evidence import Gathering
from batonlog_events.rules.grants import require_plain_object
from batonlog_events.rules.moves import escalate, offered_again
from batonlog_events.rules.turn import Repeated, Turn, milliseconds
from batonlog_events.state import Handoff, State, event_key
from batonlog_events.values import differing_paths
from batonlog_events.verdict import Refusal, Taken, shown


def offer(turn: Turn, event: e.Offer) -> None:
    state, author = turn.state, turn.author
    if (existing := state.handoffs.get(event.handoff)) is not None:
        raise _repeat_or_conflict(turn, event, existing)
    if state.open_counts.get(author, 0) >= OPEN_OFFERS_MAX:
        message = f"slow down: {OPEN_OFFERS_MAX:,} of your handoffs are open, which is the limit"
        raise Refusal("too_many_open", message)
    parent, hops = None, 0
    if event.parent is None:
        case = event.case or event.handoff
        enter_case(turn, case, named_after_root=case == event.handoff)
    else:
        assert event.parent_epoch is not None
        parent = access.held(turn, event.parent, event.parent_epoch)
        case, hops = parent.opened.case, parent.status.hops + 1
        if event.case not in (None, case):
            raise Refusal("wrong_case", f"a child takes its parent's case, {shown(case)}")
    access.require_recipient(turn, event.to, event.parent)
    terms = _terms(turn, event, parent)
    if parent is not None and hops > (terms or DEFAULT_TERMS).max_hops:
        raise Refusal("hop_limit", f"this child would be hop {hops}, which is over the limit")
    accept_by = turn.now + (terms or DEFAULT_TERMS).accept_within_ms
    opened = Opened(event.handoff, case, event.parent, author, event.id, terms)
    status = Moved(
        event.handoff, "offered", "offered", author, author, event.to, author, hops, accept_by
    )
    turn.facts += (opened, status)
    brief = event.brief
    if brief.sources or brief.claims or brief.open_points:
        gathering = Gathering(turn, Handoff(opened, status, turn.seq))
        gathering.add(brief.sources, brief.claims, brief.open_points)


def enter_case(turn: Turn, case_id: str, named_after_root: bool = False) -> None:
    """Requires that the author opened the case, or opens it."""
    state = turn.state
    case = state.cases.get(case_id) if named_after_root else state.case(case_id)
    if case is None:
        if not named_after_root:
            turn.facts.append(CaseOpened(case_id, turn.author))
    elif case.opener != turn.author:
        raise Refusal("not_opener", f"the case {shown(case_id)} belongs to another agent")


def _repeat_or_conflict(turn: Turn, event: e.Offer, existing: Handoff) -> Exception:
    opened = existing.opened
    first = turn.state.seen[event_key(opened.author, opened.event)]
    differs = differing_paths(first.body, turn.body, ignore=("id",))
    # The parent's next holder stands in the sender's place, and may run the same code again.
    parent = None if opened.parent is None else turn.state.handoffs[opened.parent].status
    is_sender = turn.author == opened.author or (
        parent is not None and parent.holder == turn.author and parent.state in HELD
    )
    if is_sender and not differs:
        return Repeated(first.verdict)
    facts = [Conflicted("handoff", event.handoff, existing.seq, differs)]
    message = f"the handoff ID {shown(event.handoff)} is already used"
    if not is_sender:
        return Refusal("handoff_conflict", f"{message}; choose another", facts)
    message += f" for an offer that differs in {', '.join(map(shown, differs))}"
    return Refusal("handoff_conflict", message, facts, differs=differs)


def _terms(turn: Turn, event: e.Offer, parent: Handoff | None) -> Terms | None:
    if not (
        parent
        or event.scope
        or event.accept_within
        or event.complete_within
        or event.escalate_to
        or event.fallback
        or event.attempts
        or event.max_hops is not None
        or event.backoff is not None
    ):
        return None
    for name in event.escalate_to:
        # A revoked party is passed over when its turn comes.
        if not (agent := turn.state.agents.get(name)) or not agent.revoked:
            access.require_recipient(turn, name, event.parent)
    for scope in event.scope:
        require_plain_object(scope.object)
        if parent and not in_scope(parent, scope.action, scope.object):
            raise Refusal(
                "out_of_scope",
                f"{shown(scope.action)} on {shown(scope.object)} lies outside the parent's scope",
            )
    usual = DEFAULT_TERMS
    max_hops = parent.terms.max_hops if parent else usual.max_hops
    if event.max_hops is not None:
        max_hops = min(max_hops, event.max_hops) if parent else event.max_hops
    return Terms(
        milliseconds(event.accept_within) if event.accept_within else usual.accept_within_ms,
        milliseconds(event.complete_within) if event.complete_within else usual.complete_within_ms,
        tuple(event.escalate_to),
        event.fallback or usual.fallback,
        max_hops,
        event.attempts or usual.attempts,
        usual.backoff_ms if event.backoff is None else round(event.backoff * 1000),
        tuple((scope.action, scope.object) for scope in event.scope),
    )


def in_scope(handoff: Handoff, action: str, target: str) -> bool:
    return any(matches(a, action) and matches(o, target) for a, o in handoff.terms.scope)


def offers_for(state: State, name: str, resting_too: bool) -> Iterator[Handoff]:
    """What an agent may accept, oldest first."""
    queues = [
        queue.values()
        for address in access.addresses(state.agents[name])
        for by_recipient in ((state.queues, state.resting) if resting_too else (state.queues,))
        if (queue := by_recipient.get(address))
    ]
    offers = queues[0] if len(queues) == 1 else merge(*queues, key=attrgetter("queued_seq"))
    return (handoff for handoff in offers if access.may_take(state, name, handoff))


def accept(turn: Turn, event: e.Accept) -> None:
    lease_ms = milliseconds(event.lease) if event.lease else 0
    if event.handoff is not None:
        status = _accepted(turn, _on_offer(turn, event.handoff), lease_ms)
        turn.facts.append(status)
        turn.details.update(epoch=status.epoch, go=True)
        return
    assert event.max is not None
    state, taken, size = turn.state, [], 0
    offers = offers_for(state, turn.author, resting_too=turn.share is None)
    for handoff in islice(offers, min(event.max, turn.share or event.max)):
        turn.facts.append(status := _accepted(turn, handoff, lease_ms))
        taken.append(Taken(status.handoff, status.epoch))
        opened = handoff.opened
        size += len(state.body(opened.author, opened.event)) + handoff.weight
        if opened.parent is not None:
            size += sum(above.weight for above in state.lineage(handoff))
        if size >= ANSWER_BYTES_TARGET:
            break
    turn.details.update(handoffs=taken, go=bool(taken))


def _on_offer(turn: Turn, handoff_id: str) -> Handoff:
    handoff = access.still_open(access.known(turn, handoff_id))
    status = handoff.status
    if not (
        access.answers_to(turn.state, turn.author, status.recipient)
        and access.may_take(turn.state, turn.author, handoff)
    ):
        raise Refusal("not_recipient", "this handoff is not offered to you")
    if status.state != "offered":
        raise Refusal("already_accepted", f"{status.holder} already holds this handoff")
    return handoff


def _accepted(turn: Turn, handoff: Handoff, lease_ms: int) -> Moved:
    status, now = handoff.status, turn.now
    return replace(
        status,
        cause="accepted",
        state="accepted",
        responsible=turn.author,
        holder=turn.author,
        epoch=status.epoch + 1,
        attempt=status.attempt + 1,
        complete_by=status.complete_by or now + handoff.terms.complete_within_ms,
        lease_ms=lease_ms,
        lease_until=lease_ms and now + lease_ms,
        not_before=0,
    )


def decline(turn: Turn, event: e.Decline) -> None:
    state = turn.state
    if event.epoch is None:
        handoff = _on_offer(turn, event.handoff)
    else:
        handoff = access.held(turn, event.handoff, event.epoch)
    status = handoff.status
    reason = f"{turn.author} declined: {event.reason}"
    turn.facts.append(Declined(handoff.id, turn.author))
    if not any(
        name != turn.author and access.may_take(state, name, handoff)
        for name in state.members.get(status.recipient, ())
    ):
        escalate(turn, handoff, reason)
    elif status.state in HELD:
        turn.facts.append(
            offered_again(turn, handoff, "declined", reason, attempt=status.attempt - 1)
        )
