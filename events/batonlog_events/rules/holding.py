"""From acceptance to the end: what the holder and the sender may do."""

from msgspec.structs import replace

from batonlog_events import events as e
from batonlog_events.facts import Said
from batonlog_events.rules import access
from batonlog_events.rules.evidence import Gathering, require_room
from batonlog_events.rules.moves import ended, escalate, offered_again, offered_to, retry
from batonlog_events.rules.turn import Turn
from batonlog_events.state import Handoff
from batonlog_events.verdict import Refusal, shown

# Beyond this a late result is still in the ledger, but `show` does not list it.
_LATE_RESULTS_MAX = 16


def _gather(turn: Turn, handoff: Handoff, event: e.WithEvidence) -> Gathering:
    gathering = Gathering(turn, handoff)
    gathering.add(event.sources, event.claims, event.open_points)
    return gathering


def progress(turn: Turn, event: e.Progress) -> None:
    handoff = access.held(turn, event.handoff, event.epoch)
    if event.sources or event.claims or event.open_points:
        _gather(turn, handoff, event)
    if event.note:
        turn.facts.append(Said(handoff.id, "note", turn.author, event.id))
    if lease_ms := handoff.status.lease_ms:
        turn.facts.append(replace(handoff.status, cause="renewed", lease_until=turn.now + lease_ms))


def ask(turn: Turn, event: e.Ask) -> None:
    handoff = access.held(turn, event.handoff, event.epoch)
    if handoff.status.state == "waiting":
        raise Refusal("wrong_state", "your last question has not been answered yet")
    require_room(turn.state, handoff, len(turn.body))
    turn.facts.append(Said(handoff.id, "ask", turn.author, event.id))
    turn.facts.append(replace(handoff.status, cause="asked", state="waiting"))


def answer(turn: Turn, event: e.Answer) -> None:
    handoff = access.sent(turn, event.handoff)
    if handoff.status.state != "waiting":
        raise Refusal("wrong_state", "no question is waiting for an answer")
    turn.facts.append(Said(handoff.id, "answer", turn.author, event.id))
    turn.facts.append(replace(handoff.status, cause="answered", state="accepted"))


def forward(turn: Turn, event: e.Forward) -> None:
    handoff = access.held(turn, event.handoff, event.epoch)
    access.require_recipient(turn, event.to)
    require_room(turn.state, handoff, len(turn.body))
    _gather(turn, handoff, event)
    hops, limit = handoff.status.hops + 1, handoff.terms.max_hops
    if hops > limit:
        # The forward is refused, but the evidence stays for whoever must take over.
        reason = f"the limit of {limit} hops is reached"
        escalate(turn, handoff, reason)
        raise Refusal("hop_limit", f"{reason}; you no longer hold the handoff", turn.facts)
    turn.facts.append(Said(handoff.id, "forward", turn.author, event.id))
    turn.facts.append(
        offered_to(turn, handoff, event.to, "forwarded", None, offerer=turn.author, hops=hops)
    )


def complete(turn: Turn, event: e.Complete) -> None:
    state = turn.state
    try:
        handoff = access.held(turn, event.handoff, event.epoch)
    except Refusal as refusal:
        refusal.facts = _late_result(turn, event)
        raise
    if children := state.children.get(event.handoff):
        raise Refusal(
            "open_children",
            f"{len(children)} of its children are still open, such as "
            f"{shown(next(iter(children)))}; wait for them or cancel them",
        )
    if (
        handoff.evidence
        or handoff.opened.parent
        or event.sources
        or event.claims
        or (event.open_points)
    ):
        gathering = _gather(turn, handoff, event)
        gathering.require_sound()
        gathering.join_parent()
    if running := state.running_in.get(event.handoff):
        raise Refusal(
            "effect_in_doubt",
            f"the effect {shown(next(iter(running)))} has no result; record it with effect_result",
        )
    turn.facts.append(Said(event.handoff, "result", turn.author, event.id))
    turn.facts.append(ended(handoff, "completed", "completed"))


def _late_result(turn: Turn, event: e.Complete) -> list[Said]:
    handoff = turn.state.handoffs.get(event.handoff)
    if handoff is None or handoff.holders[event.epoch - 1 : event.epoch] != (turn.author,):
        return []
    if sum(said.kind == "late_result" for said in handoff.story) >= _LATE_RESULTS_MAX:
        return []
    return [Said(event.handoff, "late_result", turn.author, event.id)]


def fail(turn: Turn, event: e.Fail) -> None:
    handoff = access.held(turn, event.handoff, event.epoch)
    if event.escalate:
        escalate(turn, handoff, event.reason)
    elif event.retry:
        retry(turn, handoff, "retried", event.reason)
    else:
        turn.facts.append(ended(handoff, "failed", "failed", event.reason))


def release(turn: Turn, event: e.Release) -> None:
    handoff = access.held(turn, event.handoff, event.epoch)
    attempt = handoff.status.attempt - 1
    turn.facts.append(offered_again(turn, handoff, "released", event.reason, attempt=attempt))


def cancel(turn: Turn, event: e.Cancel) -> None:
    handoff = access.sent(turn, event.handoff)
    turn.facts.append(ended(handoff, "cancelled", "cancelled", event.reason))
