"""The checks before an outside effect: own grant, scope, the chain's grants, and evidence."""

from collections.abc import Iterable

from batonlog_events.facts import GrantSet
from batonlog_events.rules.evidence import Gathering
from batonlog_events.rules.grants import covering, require_plain_object
from batonlog_events.rules.offering import in_scope
from batonlog_events.rules.turn import Turn
from batonlog_events.state import ROUTER, Handoff, State
from batonlog_events.verdict import Refusal, shown


def chain(state: State, handoff: Handoff) -> list[str]:
    """Every sender and forwarder from this handoff up to its root."""
    names = (
        name
        for above in state.lineage(handoff)
        for name in (above.opened.author, above.status.sender, *above.forwarders)
        # A route's step rests on the rights of whoever started the route; the router has none.
        if name != ROUTER or above.opened.parent is None
    )
    return list(dict.fromkeys(names))


def own_grants(turn: Turn, name: str, action: str, target: str) -> list[GrantSet]:
    require_plain_object(target)
    grants = [grant for grant in covering(turn, name, action, target) if grant.may == "do"]
    if not grants:
        raise Refusal(
            "not_granted", f"{name} has no grant to do {shown(action)} on {shown(target)}"
        )
    return grants


def require_scope(handoff: Handoff, action: str, target: str) -> None:
    if not handoff.terms.scope:
        raise Refusal(
            "out_of_scope",
            "the handoff has no scope, which permits no effect; its offer needs a `scope` "
            f"with the action {shown(action)} and the object {shown(target)}",
        )
    if not in_scope(handoff, action, target):
        raise Refusal(
            "out_of_scope",
            f"the handoff's scope does not cover {shown(action)} on {shown(target)}",
        )


def chain_grants(turn: Turn, name: str, action: str, target: str) -> list[GrantSet]:
    if not (grants := covering(turn, name, action, target)):
        raise Refusal(
            "chain_not_granted",
            f"{name} passed this work on, but may neither do nor delegate "
            f"{shown(action)} on {shown(target)}",
        )
    return grants


def rights(turn: Turn, handoff: Handoff, actor: str, action: str, target: str) -> list[GrantSet]:
    """All the grants on which an effect would rest."""
    grants = own_grants(turn, actor, action, target)
    require_scope(handoff, action, target)
    for name in chain(turn.state, handoff):
        grants += chain_grants(turn, name, action, target)
    return list({grant.grant: grant for grant in grants}.values())


def approval_roles(grants: Iterable[GrantSet]) -> tuple[str, ...]:
    return tuple(sorted({grant.approval for grant in grants if grant.approval}))


def sound_sources(
    turn: Turn, handoff: Handoff, relies_on: Iterable[str]
) -> tuple[tuple[str, str], ...]:
    """The source versions that an effect would rest on, if the evidence allows one."""
    gathering = Gathering(turn, handoff)
    gathering.require_sound()
    for claim_id in relies_on:
        claim = gathering.outlook.claim(claim_id)
        if claim is None:
            raise Refusal("unknown_claim", f"this handoff has no claim {shown(claim_id)}")
        if claim.draft or claim.overruled_by:
            standing = "overruled" if claim.overruled_by else "a draft; confirm it with a source"
            raise Refusal("claim_unconfirmed", f"the claim {shown(claim_id)} is {standing}")
    return tuple(sorted((uri, pin.version) for uri, pin in gathering.outlook.pins.items()))
