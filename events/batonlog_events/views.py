"""Handoffs as their parties see them."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from batonlog_events.brief import Contradiction, Scope, SeenClaim, SeenSource, SettledPoint
from batonlog_events.facts import HELD, ApprovalSet, EffectSet, Moved, Said
from batonlog_events.protocol import (
    ApprovalView,
    Assignment,
    Change,
    EffectView,
    HandoffView,
    LateResult,
    Line,
)
from batonlog_events.rules.access import on_behalf_of
from batonlog_events.rules.effects import is_orphaned
from batonlog_events.rules.outlook import Outlook
from batonlog_events.state import ADMIN, BY_AGE, Handoff, State, case_key

_NULL = Raw(b"null")


class Content(Struct, gc=False):
    """The parts of stored events that views pass on. JSON values stay exactly as they were sent."""

    brief: Raw = _NULL
    result: Raw = _NULL
    args: Raw = _NULL
    draft: bool | None = None
    epoch: float | None = None
    text: str | None = None
    note: str | None = None
    next_step: str | None = None
    trace: str | None = None


_decode_content = msgspec.json.Decoder(Content).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def content(state: State, author: str, event_id: str) -> Content:
    return _decode_content(state.body(author, event_id))


def _last(handoff: Handoff, kind: str) -> Said | None:
    for said in reversed(handoff.story):
        if said.kind == kind:
            return said
    return None


def _brief(state: State, handoff: Handoff, as_offered: Raw) -> Any:
    """The offered brief, with the latest next step and all evidence in sight."""
    outlook, forward = Outlook(state, handoff), _last(handoff, "forward")
    brief: dict[str, Any] = _decode_fields(as_offered)
    for name in ("open_points", "sources", "claims"):
        if brief.get(name) == _NULL:
            del brief[name]
    if forward is not None:
        brief["next_step"] = content(state, forward.by, forward.event).next_step
        brief["forwarded_by"] = forward.by
    if not outlook.layers:
        return brief
    sources = []
    for pin in sorted(outlook.pins.values(), key=lambda pin: not pin.binding):
        now = outlook.current_version(pin.uri)
        status: Any = "untracked" if now is None else "current" if now == pin.version else "changed"
        flags = pin.checked, pin.binding, pin.decisive
        sources.append(
            SeenSource(pin.uri, pin.version, *flags, status, now, pin.other_versions, pin.by)
        )
    binding = {source.uri for source in sources if source.binding}
    points = outlook.points()
    return brief | {
        "sources": sources,
        "claims": [
            SeenClaim(
                *(c.claim, c.kind, c.text, c.sources, c.draft, c.about),
                c.value and Raw(c.value),
                *(c.by, c.confirmed_by, c.overruled_by),
            )
            for c in outlook.claims()
        ],
        "open_points": [point.text for point in points if not point.settled_by],
        "settled_points": [
            SettledPoint(p.text, p.settled_by, p.reason or "") for p in points if p.settled_by
        ],
        "contradictions": [
            Contradiction(
                about, [c.claim for c in sorted(sides, key=lambda c: binding.isdisjoint(c.sources))]
            )
            for about, sides in outlook.contradictions().items()
        ],
    }


def _dialogue(state: State, handoff: Handoff) -> list[Line]:
    lines = []
    for said in handoff.story:
        if said.kind != "result" and said.kind != "late_result":
            words = content(state, said.by, said.event)
            lines.append(
                Line(said.kind, said.by, words.text or words.note or words.next_step or "")
            )
    return lines


def _scope(handoff: Handoff) -> list[Scope]:
    return [Scope(*pair) for pair in handoff.terms.scope]


def assignment(state: State, handoff: Handoff) -> Assignment:
    opened, status = handoff.opened, handoff.status
    offer = content(state, opened.author, opened.event)
    brief: Any = offer.brief
    if handoff.evidence or handoff.story or opened.parent is not None or b"null" in bytes(brief):
        brief = _brief(state, handoff, brief)
        if forward := _last(handoff, "forward"):
            offer.trace = content(state, forward.by, forward.event).trace or offer.trace
    return Assignment(
        opened.handoff,
        status.epoch,
        status.attempt,
        opened.author,
        opened.case,
        brief,
        opened.parent,
        _scope(handoff) if opened.terms else (),
        _dialogue(state, handoff) if handoff.story else (),
        status.reason,
        offer.trace,
    )


def change(state: State, handoff: Handoff, status: Moved) -> Change:
    told = Change(
        status.handoff,
        status.cause,
        status.state,
        status.responsible,
        status.recipient,
        status.epoch,
        status.reason,
    )
    if status.state == "completed":
        if said := _last(handoff, "result"):
            ending = content(state, said.by, said.event)
            told.result, told.draft = ending.result, bool(ending.draft)
    elif (status.state == "waiting" or status.cause == "answered") and (
        said := _last(handoff, "ask" if status.state == "waiting" else "answer")
    ):
        told.text = content(state, said.by, said.event).text
    return told


def effect_view(state: State, run: EffectSet) -> EffectView:
    handoff = state.handoffs[run.handoff]
    owner = on_behalf_of(state, handoff.status.responsible, handoff.opened.parent)
    if state.is_revoked(owner):
        owner = ADMIN
    what = run.handoff, run.key, run.action, run.object
    return EffectView(*what, run.by, run.seq, is_orphaned(state, run), owner)


def approval_view(state: State, approval: ApprovalSet) -> ApprovalView:
    return ApprovalView(
        approval.handoff,
        approval.case,
        approval.key,
        approval.digest,
        approval.action,
        approval.object,
        content(state, approval.by, approval.event).args,
        dict(approval.sources),
        approval.by,
        approval.roles,
    )


def handoff_view(state: State, handoff: Handoff) -> HandoffView:
    opened, status = handoff.opened, handoff.status
    ending = change(state, handoff, status)
    late = [(s.by, content(state, s.by, s.event)) for s in handoff.story if s.kind == "late_result"]
    dues = (status.accept_by if status.state == "offered" else 0, status.complete_by)
    approvals = map(state.approvals.__getitem__, state.approvals_in.get(opened.handoff, ()))
    return HandoffView(
        id=opened.handoff,
        author=opened.author,
        state=status.state,
        responsible=status.responsible,
        sender=status.sender,
        recipient=status.recipient,
        holder=status.holder if status.state in HELD else None,
        epoch=status.epoch,
        attempt=status.attempt,
        hops=status.hops,
        case=opened.case,
        parent=opened.parent,
        brief=_brief(state, handoff, content(state, opened.author, opened.event).brief),
        result=ending.result,
        draft=ending.draft,
        reason=status.reason,
        changed_at=handoff.changed_at,
        deadline=min(filter(None, (*dues, status.lease_until))) if handoff.is_open else None,
        scope=_scope(handoff),
        escalate_to=handoff.terms.escalate_to,
        dialogue=_dialogue(state, handoff),
        late_results=[LateResult(by, int(said.epoch or 0), said.result) for by, said in late],
        open_children=list(state.children.get(opened.handoff, ())),
        unsettled_effects=[
            effect_view(state, state.effects[case_key(opened.case, key)])
            for key in state.running_in.get(opened.handoff, ())
        ],
        awaiting_approval=[
            approval.digest
            for approval in sorted(approvals, key=BY_AGE)
            if approval.status == "pending"
        ],
    )
