"""Who stands in which relation to a handoff."""

from batonlog_events.facts import HELD, AgentSet
from batonlog_events.rules.turn import Turn
from batonlog_events.state import ADMIN, ROLE_PREFIX, ROUTER, Handoff, State
from batonlog_events.verdict import Refusal, shown

AUDITOR_ROLE = "auditor"


def addresses(agent: AgentSet) -> list[str]:
    return [agent.name, *[ROLE_PREFIX + role for role in dict.fromkeys(agent.roles)]]


def answers_to(state: State, name: str, address: str) -> bool:
    return address == name or name in state.members.get(address, ())


def takes_offers_from(state: State, name: str, sender: str) -> bool:
    allowed = state.agents[name].accepts_from
    return not allowed or any(answers_to(state, sender, address) for address in allowed)


def on_behalf_of(state: State, name: str, parent_id: str | None) -> str:
    """The router sends a route's steps for whoever started the route."""
    while name == ROUTER and parent_id is not None:
        opened = state.handoffs[parent_id].opened
        name, parent_id = opened.author, opened.parent
    return name


def may_take(state: State, name: str, handoff: Handoff) -> bool:
    """For an agent that the offer is addressed to. A direct offer was vetted when it was made."""
    status = handoff.status
    return status.recipient == name or (
        name not in handoff.declined
        and takes_offers_from(
            state, name, on_behalf_of(state, status.offerer, handoff.opened.parent)
        )
    )


def is_auditor(state: State, name: str) -> bool:
    return name == ADMIN or answers_to(state, name, ROLE_PREFIX + AUDITOR_ROLE)


def oversees(state: State, name: str, handoff: Handoff) -> bool:
    """Admin, or an escalation party of this handoff or of one above it."""
    return name == ADMIN or any(name in h.terms.escalate_to for h in state.lineage(handoff))


def opened_case(state: State, name: str, handoff: Handoff) -> bool:
    case = state.case(handoff.opened.case)
    return case is not None and case.opener == name


def is_party(state: State, name: str, handoff: Handoff) -> bool:
    status, opened = handoff.status, handoff.opened
    if name == status.sender or name == opened.author or name in handoff.holders:
        return True
    if name in handoff.former or name in handoff.declined:
        return True
    if answers_to(state, name, status.recipient) and may_take(state, name, handoff):
        return True
    if opened.parent is not None and state.handoffs[opened.parent].status.holder == name:
        return True
    return oversees(state, name, handoff) or opened_case(state, name, handoff)


def unknown_handoff(handoff_id: str) -> Refusal:
    # One answer for both causes, so that a stranger learns nothing.
    return Refusal("unknown_handoff", f"there is no handoff {shown(handoff_id)} that you may see")


def known(turn: Turn, handoff_id: str) -> Handoff:
    handoff = turn.state.handoffs.get(handoff_id)
    if handoff is None or not is_party(turn.state, turn.author, handoff):
        raise unknown_handoff(handoff_id)
    return handoff


def still_open(handoff: Handoff) -> Handoff:
    if not handoff.is_open:
        raise Refusal("handoff_closed", f"the handoff has ended as {handoff.status.state}")
    return handoff


def holds(handoff: Handoff, name: str, epoch: int) -> bool:
    status = handoff.status
    return status.epoch == epoch and status.holder == name and status.state in HELD


def held(turn: Turn, handoff_id: str, epoch: int) -> Handoff:
    """The handoff, if the author holds it at this epoch."""
    handoff = turn.state.open.get(handoff_id)
    if handoff is not None and holds(handoff, turn.author, epoch):
        return handoff
    status = still_open(handoff := known(turn, handoff_id)).status
    if turn.author not in handoff.holders:
        raise Refusal("not_holder", "you do not hold this handoff; accept it first")
    raise Refusal(
        "stale_epoch",
        f"you do not hold this handoff at epoch {epoch}: it is {status.state} "
        f"at epoch {status.epoch}; stop working on it",
    )


def sent(turn: Turn, handoff_id: str) -> Handoff:
    """The open handoff, if the author speaks for its sender."""
    handoff = still_open(known(turn, handoff_id))
    if turn.author == ADMIN:
        return handoff
    if turn.author != handoff.status.sender:
        raise Refusal("not_sender", "only the handoff's sender or admin may do this")
    parent = handoff.opened.parent
    if parent is not None and turn.state.handoffs[parent].status.state not in HELD:
        raise Refusal("stale_epoch", "you no longer hold this handoff's parent")
    return handoff


def held_or_sent(turn: Turn, handoff_id: str, epoch: int | None) -> Handoff:
    return sent(turn, handoff_id) if epoch is None else held(turn, handoff_id, epoch)


def require_admin(turn: Turn) -> None:
    if turn.author != ADMIN:
        raise Refusal("not_admin", "only admin may do this")


def require_address(state: State, address: str) -> list[str]:
    """The agents behind an address."""
    if address in state.current_keys:
        return [address]
    if members := state.members.get(address):
        return list(members)
    if state.agents.get(address):
        raise Refusal("recipient_revoked", f"the agent {address} has been revoked")
    what = "no agent has the role" if address.startswith(ROLE_PREFIX) else "there is no agent"
    raise Refusal("unknown_recipient", f"{what} {shown(address.removeprefix(ROLE_PREFIX))}")


def require_recipient(turn: Turn, address: str, parent_id: str | None = None) -> None:
    sender = on_behalf_of(turn.state, turn.author, parent_id)
    for name in require_address(turn.state, address):
        if takes_offers_from(turn.state, name, sender):
            return
    raise Refusal("sender_not_allowed", f"{address} takes no offers from {sender}")
