"""Grants: giving and withdrawing them, and finding those that cover an action."""

from msgspec.structs import replace

from batonlog_events import events as e
from batonlog_events.facts import Conflicted, GrantSet
from batonlog_events.patterns import climbs_out
from batonlog_events.rules import access
from batonlog_events.rules.turn import Repeated, Turn, milliseconds
from batonlog_events.state import ADMIN, ROLE_PREFIX, event_key
from batonlog_events.values import differing_paths
from batonlog_events.verdict import Refusal, shown


def require_plain_object(target: str) -> None:
    if climbs_out(target):
        raise Refusal("bad_object", f"the object {shown(target)} has a `..` segment")


def covering(turn: Turn, name: str, action: str, target: str) -> list[GrantSet]:
    """The live grants of an agent, and of its roles, that cover an action on an object."""
    state = turn.state
    if state.is_revoked(name):
        return []
    found = [
        grant
        for address in access.addresses(state.agents[name])
        if (by_action := state.grants_to.get(address))
        for by_object in by_action.matching(action)
        for grants in by_object.matching(target)
        for grant in grants.values()
        if grant.expires_at is None or turn.now < grant.expires_at
    ]
    return sorted(found, key=lambda grant: grant.seq)


def grant(turn: Turn, event: e.Grant) -> None:
    access.require_admin(turn)
    if known := turn.state.grants.get(event.grant):
        first = turn.state.seen[event_key(ADMIN, known.event)]
        name = shown(event.grant)
        if differs := differing_paths(first.body, turn.body, ignore=("id",)):
            raise Refusal(
                "grant_conflict",
                f"the grant ID {name} is already used, with other {', '.join(map(shown, differs))}",
                [Conflicted("grant", event.grant, known.seq, differs)],
                differs=differs,
            )
        if known.revoked:
            raise Refusal("wrong_state", f"the grant {name} was revoked; use a new grant ID")
        raise Repeated(first.verdict)
    if not event.to.startswith(ROLE_PREFIX):
        access.require_address(turn.state, event.to)
    require_plain_object(event.object)
    expires_at = turn.now + milliseconds(event.expires_in) if event.expires_in else None
    terms = event.to, event.action, event.object, event.may, event.approval, expires_at
    turn.facts.append(GrantSet(event.grant, *terms, event.id, turn.seq))


def revoke_grant(turn: Turn, event: e.RevokeGrant) -> None:
    access.require_admin(turn)
    known = turn.state.grants.get(event.grant)
    if known is None or known.revoked:
        raise Refusal("unknown_grant", f"there is no live grant {shown(event.grant)}")
    turn.facts.append(replace(known, revoked=True))
