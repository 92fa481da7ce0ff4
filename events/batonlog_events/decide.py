"""From one signed event to its ledger entry. The state is read here, and never changed."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from batonlog_events import events as e
from batonlog_events.envelope import Seal
from batonlog_events.evolve import content_key
from batonlog_events.facts import Conflicted, Fact
from batonlog_events.ledger import UNSEALED, Binding, Entry, Seen, facts_size
from batonlog_events.limits import FACTS_BYTES_MAX
from batonlog_events.parsing import heading_of, parse_event
from batonlog_events.rules import approvals, checking, effects, grants, holding, identity, offering
from batonlog_events.rules.turn import Repeated, Turn
from batonlog_events.state import State, event_key
from batonlog_events.values import differing_paths
from batonlog_events.verdict import Refusal, Verdict, shown

RULES: dict[type, Callable[[Turn, Any], None]] = {
    e.Offer: offering.offer,
    e.Accept: offering.accept,
    e.Decline: offering.decline,
    e.Progress: holding.progress,
    e.Ask: holding.ask,
    e.Answer: holding.answer,
    e.Forward: holding.forward,
    e.Complete: holding.complete,
    e.Fail: holding.fail,
    e.Release: holding.release,
    e.Cancel: holding.cancel,
    e.SetSource: checking.set_source,
    e.Recheck: checking.recheck,
    e.Confirm: checking.confirm,
    e.Dispute: checking.dispute,
    e.Resolve: checking.resolve,
    e.Settle: checking.settle,
    e.Document: checking.document,
    e.Grant: grants.grant,
    e.RevokeGrant: grants.revoke_grant,
    e.Effect: effects.effect,
    e.Approve: approvals.approve,
    e.Deny: approvals.deny,
    e.EffectResult: effects.effect_result,
    e.Redeem: effects.redeem,
    e.Register: identity.register,
    e.Configure: identity.configure,
    e.Rotate: identity.rotate,
    e.Revoke: identity.revoke,
}


def decide(
    state: State,
    seal: Seal,
    position: int,
    body: bytes,
    now: int,
    seq: int,
    share: int | None = None,
) -> Entry:
    """The caller has checked the seal's signature, and fills in the entry's `seal` index."""
    author = seal.author
    event: e.Event | Refusal
    event_id: str | None
    try:
        event = parse_event(body)
        event_id, kind = event.id, e.TYPE_NAMES[type(event)]
        handoff = getattr(event, "handoff", None)
    except Refusal as refusal:
        event, heading = refusal, heading_of(body)
        event_id, kind, handoff = heading.id, heading.type, heading.handoff

    binding = Binding.NOTHING
    facts: Sequence[Fact] = ()
    try:
        identity.authenticate(state, seal)
        first = None if event_id is None else state.seen.get(f"{author} {event_id}")
        if first is not None or event_id is None:
            earlier, differs = _earlier(state, author, first, body)
            if earlier is not None:
                verdict = _again(earlier, seal.nonce(position), duplicate=True)
                return Entry(0, position, body, kind, handoff, binding, verdict, facts)
            binding = Binding.CONTENT
            if first is not None:
                raise _id_conflict(first, differs)
        else:
            binding = Binding.ID
        if isinstance(event, Refusal):
            raise event
        turn = Turn(state, author, now, seq, body, share)
        RULES[type(event)](turn, event)
        verdict = Verdict(event_id, "applied", False, "ok", "", seq, **turn.details)
        facts = turn.facts
        if verdict.handoffs and len(verdict.handoffs) == 1:
            handoff = verdict.handoffs[0].handoff
    except Repeated as repeated:
        verdict = replace(repeated.first, id=event_id, duplicate=True)
    except Refusal as refusal:
        verdict, facts = refusal.verdict(event_id, seq), refusal.facts
        if kind in ("accept", "effect", "redeem"):
            verdict.go = False
    finally:
        # A refusal's traceback holds this frame, and so the message, until the next collection.
        del event
    # Neither two facts nor an accept's can be that large, and most events have no more.
    if len(facts) > 2 and kind != "accept" and facts_size(facts) > FACTS_BYTES_MAX:
        message = (
            f"this event would add over {FACTS_BYTES_MAX:,} bytes to the ledger; "
            "send its evidence in parts, or use shorter IDs"
        )
        verdict, facts = Refusal("too_much_evidence", message).verdict(event_id, seq), ()
    return Entry(0, position, body, kind, handoff, binding, verdict, facts)


def recall(state: State, author: str, nonce: bytes, body: bytes) -> Verdict | None:
    """The verdict that an event already has, for a sender who missed it."""
    event_id = heading_of(body).id
    first = None if event_id is None else state.seen.get(event_key(author, event_id))
    if first is None and event_id is not None:
        return None
    earlier, _ = _earlier(state, author, first, body)
    if earlier is None:
        return None
    return _again(earlier, nonce, duplicate=earlier.verdict.duplicate or earlier.nonce != nonce)


def service_entry(kind: str, handoff: str | None, facts: Sequence[Fact], seq: int) -> Entry:
    verdict = Verdict(None, "applied", False, "ok", "", seq)
    return Entry(UNSEALED, 0, b"", kind, handoff, Binding.NOTHING, verdict, facts)


def _earlier(
    state: State, author: str, first: Seen | None, body: bytes
) -> tuple[Seen | None, list[str]]:
    """The same content sent before, if it was; and where this differs from its ID's first use."""
    differs = [] if first is None else differing_paths(first.body, body)
    if first is not None and not differs:
        return first, differs
    return state.seen.get(content_key(author, body)), differs


def _again(earlier: Seen, nonce: bytes, duplicate: bool) -> Verdict:
    verdict = earlier.verdict
    return replace(verdict, duplicate=duplicate, go=verdict.go and nonce == earlier.nonce)


def _id_conflict(first: Seen, differs: list[str]) -> Refusal:
    event_id, seq = first.verdict.id, first.verdict.seq
    assert event_id is not None and seq is not None
    return Refusal(
        "id_conflict",
        f"you have used the event ID {shown(event_id)} for content that differs in "
        f"{', '.join(map(shown, differs))}; the first stands",
        [Conflicted("event", event_id, seq, differs)],
        differs=differs,
    )
