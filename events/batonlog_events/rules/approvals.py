"""Approvals, each bound to the digest of one exact effect."""

from msgspec.structs import replace

from batonlog_events import events as e
from batonlog_events.facts import HELD, ApprovalSet, Consent
from batonlog_events.rules.gate import chain
from batonlog_events.rules.turn import Turn, milliseconds
from batonlog_events.state import Handoff, State
from batonlog_events.values import digest_of
from batonlog_events.verdict import Refusal


def _insiders(state: State, handoff: Handoff) -> set[str]:
    names = set(chain(state, handoff))
    if handoff.status.state in HELD and handoff.status.holder:
        names.add(handoff.status.holder)
    return names


def roles_missing(turn: Turn, approval: ApprovalSet, handoff: Handoff) -> list[str]:
    """A consent counts while it is unexpired, and its giver has the role and stays outside."""
    state, insiders = turn.state, _insiders(turn.state, handoff)
    given = {
        role
        for consent in (approval.consents if approval.status != "used" else ())
        if turn.now < consent.expires_at
        and consent.by not in insiders
        and not state.is_revoked(consent.by)
        for role in consent.roles
        if role in state.agents[consent.by].roles
    }
    return [role for role in approval.roles if role not in given]


def use_approval(
    turn: Turn,
    handoff: Handoff,
    event: e.Effect,
    sources: tuple[tuple[str, str], ...],
    roles: tuple[str, ...],
) -> str:
    """Spends the approval for this effect and returns its digest, or asks for one."""
    case = handoff.opened.case
    digest = digest_of(case, event.key, event.action, event.object, event.args, sources)
    known = turn.state.approvals.get(digest)
    if known is not None and known.status == "denied":
        raise Refusal("approval_denied", f"{known.denied_by} has denied this effect", digest=digest)
    request = ApprovalSet(
        digest,
        "pending",
        handoff.id,
        case,
        event.key,
        event.action,
        event.object,
        sources,
        roles,
        turn.author,
        event.id,
        turn.seq,
    )
    if known is not None and known.status != "used":
        request = replace(
            request, consents=known.consents, by=known.by, event=known.event, seq=known.seq
        )
    if missing := roles_missing(turn, request, handoff):
        raise Refusal(
            "approval_required",
            f"this effect needs approval by the role {' and '.join(missing)}; "
            "once it is given, ask again under a new event ID",
            [] if request == known else [request],
            digest=digest,
        )
    turn.facts.append(replace(request, status="used"))
    return digest


def roles_as_approver(state: State, name: str, approval: ApprovalSet) -> tuple[str, ...]:
    """The roles in which an agent may decide a request; none for anyone in its chain."""
    if name == approval.by or name in _insiders(state, state.handoffs[approval.handoff]):
        return ()
    return tuple(role for role in approval.roles if role in state.agents[name].roles)


def _request(turn: Turn, event: e.Approve | e.Deny) -> tuple[ApprovalSet, tuple[str, ...]]:
    request = turn.state.approvals.get(event.digest)
    if request is None or (request.handoff, request.key) != (event.handoff, event.key):
        raise Refusal(
            "unknown_approval", "no effect with this handoff, key and digest has asked for approval"
        )
    if not (roles := roles_as_approver(turn.state, turn.author, request)):
        raise Refusal(
            "not_approver",
            f"this takes the role {' or '.join(request.roles)}, "
            "and someone outside the handoff's chain",
        )
    if request.status == "denied":
        raise Refusal("approval_denied", f"{request.denied_by} has denied this effect for good")
    if request.status == "used":
        raise Refusal("wrong_state", "the effect has already been approved and started")
    return request, roles


def approve(turn: Turn, event: e.Approve) -> None:
    request, roles = _request(turn, event)
    handoff = turn.state.handoffs[request.handoff]
    if not handoff.is_open:
        raise Refusal("handoff_closed", f"the handoff has ended as {handoff.status.state}")
    consent = Consent(turn.author, roles, turn.now + milliseconds(event.expires_in), turn.seq)
    others = (given for given in request.consents if given.by != turn.author)
    request = replace(request, consents=(*others, consent))
    complete = not roles_missing(turn, request, handoff)
    turn.facts.append(replace(request, status="approved" if complete else "pending"))


def deny(turn: Turn, event: e.Deny) -> None:
    request, _ = _request(turn, event)
    turn.facts.append(replace(request, status="denied", denied_by=turn.author))
