"""Outside effects: leave to start one, its permit, and its result."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from hmac import compare_digest
from typing import Any

import msgspec
from msgspec.structs import replace

from batonlog_events import events as e
from batonlog_events.facts import Conflicted, EffectSet
from batonlog_events.rules import access, gate
from batonlog_events.rules.approvals import use_approval
from batonlog_events.rules.turn import Turn, milliseconds
from batonlog_events.state import ROLE_PREFIX, State, case_key, event_key
from batonlog_events.values import differing_paths, digest_of
from batonlog_events.verdict import Refusal, shown

GUARD_ROLE = "guard"
# An effect's content is its action, object and arguments.
_NOT_CONTENT = (
    "id",
    "type",
    "handoff",
    "epoch",
    "key",
    "relies_on",
    "idempotent",
    "within",
    "permit",
)


def is_orphaned(state: State, run: EffectSet) -> bool:
    """It has no result, and who started it no longer holds the handoff."""
    return run.status == "started" and not access.holds(
        state.handoffs[run.handoff], run.by, run.epoch
    )


def _differences(turn: Turn, run: EffectSet) -> list[str]:
    return differing_paths(turn.state.body(run.by, run.event), turn.body, _NOT_CONTENT)


def _idempotency_key(state: State, case: str, key: str, call: e.Effect | e.Redeem) -> str:
    return digest_of(state.workspace.name, case, key, call.action, call.object, call.args)[:32]


def _in_doubt(run: EffectSet, /, **details: Any) -> Refusal:
    return Refusal(
        "effect_in_doubt",
        f"{run.by} started the effect {shown(run.key)} and recorded no result; find out whether "
        "it happened, and record that with effect_result",
        **details,
    )


def effect(turn: Turn, event: e.Effect) -> None:
    state = turn.state
    handoff = access.held(turn, event.handoff, event.epoch)
    case, key = handoff.opened.case, shown(event.key)
    grants = gate.rights(turn, handoff, turn.author, event.action, event.object)
    earlier = state.effects.get(case_key(case, event.key))
    stable = _idempotency_key(state, case, event.key, event)
    if earlier is not None and earlier.status != "not_done":
        if differs := _differences(turn, earlier):
            raise Refusal(
                "effect_conflict",
                f"the key {key} is used for an effect that differs in "
                f"{', '.join(map(shown, differs))}",
                [Conflicted("effect", event.key, earlier.seq, differs)],
                differs=differs,
            )
        if earlier.status == "done":
            raise Refusal("effect_done", f"the effect {key} is already done; here is its result")
        if not event.idempotent:
            lapses_in = max(0, earlier.go_until - turn.now) / 1000
            raise _in_doubt(earlier, run=earlier.seq, lapses_in=lapses_in, idempotency_key=stable)
    for other_key in state.running_on.get((case, event.action, event.object), ()):
        other = state.effects[case_key(case, other_key)]
        if is_orphaned(state, other) and (earlier is None or earlier.status != "started"):
            raise _in_doubt(other)
    sources = gate.sound_sources(turn, handoff, event.relies_on)
    roles = gate.approval_roles(grants)
    turn.facts.append(
        EffectSet(
            case,
            event.key,
            "started",
            handoff.id,
            event.epoch,
            event.action,
            event.object,
            turn.author,
            event.id,
            turn.seq,
            turn.now + milliseconds(event.within),
            tuple(grant.grant for grant in grants),
            use_approval(turn, handoff, event, sources, roles) if roles else None,
            sources,
            tuple(event.relies_on),
        )
    )
    turn.details.update(go=True, idempotency_key=stable)


def effect_result(turn: Turn, event: e.EffectResult) -> None:
    state, author, key = turn.state, turn.author, shown(event.key)
    named = state.handoffs.get(event.handoff)
    run = named and state.effects.get(case_key(named.opened.case, event.key))
    if not run or author != run.redeemed_by:
        access.known(turn, event.handoff)
    if not run:
        raise Refusal("unknown_effect", f"this case has no effect {key}")
    handoff = state.handoffs[run.handoff]
    sender = access.on_behalf_of(state, handoff.status.sender, handoff.opened.parent)
    if author not in (
        run.by,
        run.redeemed_by,
        handoff.status.sender,
        sender,
    ) and not access.oversees(state, author, handoff):
        raise Refusal(
            "not_settler",
            "only who ran the effect, the sender, an escalation party or admin may record it",
        )
    if event.run not in (None, run.seq):
        raise Refusal("effect_settled", f"that run of {key} was settled, and another has begun")
    # Word that it did happen is always taken: it is what prevents a second time.
    if run.status == "done" or run.status == event.status:
        raise Refusal("effect_settled", f"{run.settled_by} has recorded {key} as {run.status}")
    turn.facts.append(replace(run, status=event.status, settled_by=author, settled_event=event.id))


def make_permit(handoff: str, key: str, nonce: bytes) -> str:
    """Only the call that got `go` knows its nonce, so that is the secret."""
    return urlsafe_b64encode(msgspec.json.encode([handoff, key, nonce.hex()])).decode()


def read_permit(permit: str) -> tuple[str, str, str]:
    """Its handoff, key and secret."""
    try:
        return msgspec.json.decode(urlsafe_b64decode(permit), type=tuple[str, str, str])
    except ValueError:
        raise Refusal("bad_permit", "this is not a permit") from None


def redeem(turn: Turn, event: e.Redeem) -> None:
    state = turn.state
    if not access.answers_to(state, turn.author, ROLE_PREFIX + GUARD_ROLE):
        raise Refusal("not_guard", f"only an agent with the role {GUARD_ROLE} may redeem a permit")
    handoff_id, key, _ = read_permit(event.permit)
    handoff = state.handoffs.get(handoff_id)
    run = handoff and state.effects.get(case_key(handoff.opened.case, key))
    issued = run and make_permit(run.handoff, key, state.seen[event_key(run.by, run.event)].nonce)
    if not (handoff and run and issued and compare_digest(issued.encode(), event.permit.encode())):
        raise Refusal("bad_permit", "no such permit was issued")
    if differs := _differences(turn, run):
        raise Refusal(
            "bad_permit",
            f"the permit is for a call that differs in {', '.join(map(shown, differs))}",
            differs=differs,
        )
    if run.redeemed_by or run.status != "started":
        raise Refusal("permit_used", "the permit has been used")
    if turn.now >= run.go_until:
        raise Refusal("permit_expired", "the permit has expired")
    if is_orphaned(state, run):
        raise Refusal("stale_epoch", f"{run.by} no longer holds the handoff")
    gate.rights(turn, handoff, run.by, run.action, run.object)
    gate.sound_sources(turn, handoff, run.relies_on)
    turn.facts.append(replace(run, redeemed_by=turn.author))
    stable = _idempotency_key(state, run.case, key, event)
    turn.details.update(go=True, run=run.seq, handoff=run.handoff, key=key, idempotency_key=stable)
