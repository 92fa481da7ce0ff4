"""Agents and their keys."""

from msgspec.structs import replace

from batonlog_events import events as e
from batonlog_events.envelope import Seal
from batonlog_events.facts import AgentSet
from batonlog_events.keys import public_bytes, public_text
from batonlog_events.ledger import SERVICE
from batonlog_events.rules.access import require_admin
from batonlog_events.rules.turn import Turn
from batonlog_events.state import ADMIN, State
from batonlog_events.verdict import Refusal


def authenticate(state: State, seal: Seal) -> None:
    """The signature is genuine; is its key the named author's, now?"""
    if state.current_keys.get(seal.author) == seal.key:
        return
    require_own_key(state, seal)
    if state.is_revoked(seal.author):
        raise Refusal("agent_revoked", f"the agent {seal.author} has been revoked")
    raise Refusal("key_retired", f"this key of {seal.author} has been replaced by a newer one")


def require_own_key(state: State, seal: Seal) -> None:
    """Anyone can sign under any name. Was this key ever the named author's?"""
    if state.current_keys.get(seal.author) != seal.key and (
        state.keys.get(public_text(seal.key)) != seal.author
    ):
        raise Refusal("unknown_agent", f"the signing key is not registered to {seal.author}")


def register(turn: Turn, event: e.Register) -> None:
    require_admin(turn)
    # Names are also file names, and some file systems ignore case.
    folded = event.name.lower()
    for name in (SERVICE, *turn.state.agents.in_memory):
        if name.lower() == folded:
            gone = name != SERVICE and turn.state.is_revoked(name)
            cause = "was revoked, and is never reused" if gone else "is taken"
            raise Refusal("name_taken", f"the name {name} {cause}")
    _require_new_key(turn, event.key)
    turn.facts.append(
        AgentSet(event.name, "registered", event.key, tuple(event.roles), tuple(event.accepts_from))
    )


def configure(turn: Turn, event: e.Configure) -> None:
    agent = _managed(turn, event.name)
    roles = agent.roles if event.roles is None else tuple(event.roles)
    senders = agent.accepts_from if event.accepts_from is None else tuple(event.accepts_from)
    turn.facts.append(replace(agent, cause="configured", roles=roles, accepts_from=senders))


def rotate(turn: Turn, event: e.Rotate) -> None:
    agent = _managed(turn, event.name)
    _require_new_key(turn, event.key)
    turn.facts.append(replace(agent, cause="rotated", key=event.key))


def revoke(turn: Turn, event: e.Revoke) -> None:
    agent = _managed(turn, event.name)
    if agent.name == ADMIN:
        raise Refusal("wrong_state", "admin can't be revoked; rotate its key instead")
    turn.facts.append(replace(agent, cause="revoked"))


def _managed(turn: Turn, name: str) -> AgentSet:
    require_admin(turn)
    agent = turn.state.agents.get(name)
    if agent is None:
        raise Refusal("no_such_agent", f"there is no agent {name}")
    if agent.revoked:
        raise Refusal("no_such_agent", f"the agent {name} has been revoked")
    return agent


def _require_new_key(turn: Turn, key: str) -> None:
    try:
        whole = public_text(public_bytes(key)) == key
    except ValueError:
        whole = False
    if not whole:
        raise Refusal("invalid_event", "`key` is not a user nkey: its checksum does not match")
    if turn.state.keys.get(key):
        raise Refusal("key_taken", "that key has been registered before")
