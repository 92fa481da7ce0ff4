"""Folds facts into the state. It decides nothing, so new rules never rewrite history."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from batonlog_events import facts as f
from batonlog_events.keys import public_bytes
from batonlog_events.ledger import UNSEALED, Binding, Entry, Record, Seen
from batonlog_events.limits import DOCUMENT_PREFIX
from batonlog_events.state import (
    BY_AGE,
    ROLE_PREFIX,
    Case,
    Evidence,
    Handoff,
    Keys,
    State,
    case_key,
    document_key,
    event_key,
    source_key,
)
from batonlog_events.table import Store
from batonlog_events.values import content_digest

Group = TypeVar("Group", bound=Hashable)
ENTRY_WEIGHT = 100


def content_key(author: str, body: bytes) -> str:
    return f"{author}#{content_digest(body)}"


def replay(state: State, record: Record) -> None:
    seals, time = record.seals, record.time
    if record.resumed:
        resume(state, time)
    for seq, entry in enumerate(record.entries, record.first_seq):
        if entry.seal == UNSEALED:
            evolve(state, entry, "", b"", seq, time)
        else:
            seal = seals[entry.seal]
            evolve(state, entry, seal.author, seal.nonce(entry.position), seq, time)


def resume(state: State, time: int) -> None:
    state.workspace.resumed_at = time
    state.about.put("", state.workspace)


def evolve(state: State, entry: Entry, author: str, nonce: bytes, seq: int, time: int) -> None:
    if entry.binding is Binding.ID:
        seen = Seen(seq, nonce, entry.body, entry.verdict)
        state.seen.recent[f"{author} {entry.verdict.id}"] = seen
    elif entry.binding is Binding.CONTENT:
        seen = Seen(seq, nonce, entry.body, entry.verdict)
        state.seen.recent[content_key(author, entry.body)] = seen
    for fact in entry.facts:
        _APPLY[type(fact)](state, fact, seq, time)


def load_state(store: Store) -> State:
    """The state as of the store's snapshot, with its indexes made again."""
    state = State(store)
    for agent in state.agents.in_memory.values():
        _index_agent(state, agent)
    handoffs = sorted(state.handoffs.in_memory.values(), key=BY_AGE)
    for handoff in handoffs:
        _index_opened(state, handoff)
        for uri in handoff.evidence.pins if handoff.evidence else ():
            _add(state.citing, source_key(handoff.opened.case, uri), handoff.id)
        if handoff.evidence and handoff.evidence.contested:
            state.contested[handoff.id] = None
        # A snapshot may fall in the middle of a cascade.
        state.unsettled[handoff.id] = None
    for handoff in sorted(handoffs, key=lambda handoff: handoff.queued_seq):
        _index_status(state, handoff)
    for grant in state.grants.in_memory.values():
        _index_grant(state, grant)
    for effect in sorted(state.effects.in_memory.values(), key=BY_AGE):
        _index_effect(state, effect)
    for approval in state.approvals.in_memory.values():
        _index_approval(state, approval)
    return state


def _add(index: dict[Group, Keys], group: Group, key: str) -> None:
    index.setdefault(group, {})[key] = None


def _remove(index: dict[Group, Keys], group: Group, key: str) -> None:
    if (keys := index.get(group)) is not None:
        keys.pop(key, None)
        if not keys:
            del index[group]


def _changing(state: State, handoff_id: str) -> Handoff:
    handoff = state.handoffs[handoff_id]
    state.handoffs.put(handoff_id, handoff)
    return handoff


def _unsettle(state: State, handoff_ids: Any) -> None:
    state.unsettled.update(dict.fromkeys(handoff_ids))


def _founded(state: State, fact: f.Founded, seq: int, time: int) -> None:
    state.workspace.name, state.workspace.service_key = fact.workspace, fact.service_key
    state.about.put("", state.workspace)


def _agent_set(state: State, agent: f.AgentSet, seq: int, time: int) -> None:
    if before := state.agents.get(agent.name):
        state.current_keys.pop(agent.name, None)
        for role in before.roles:
            _remove(state.members, ROLE_PREFIX + role, agent.name)
        if agent.cause != "rotated":
            _unsettle(state, state.open)
    state.agents.put(agent.name, agent)
    state.keys.put(agent.key, agent.name)
    _index_agent(state, agent)


def _index_agent(state: State, agent: f.AgentSet) -> None:
    if not agent.revoked:
        state.current_keys[agent.name] = public_bytes(agent.key)
        for role in agent.roles:
            _add(state.members, ROLE_PREFIX + role, agent.name)


# Stands in between a handoff's `Opened` and its first `Moved`, which share an entry.
_UNMOVED = f.Moved("", "", "cancelled", "", "", "", "", 0, 0)


def _opened(state: State, fact: f.Opened, seq: int, time: int) -> None:
    handoff = Handoff(fact, _UNMOVED, seq)
    state.handoffs.put(fact.handoff, handoff)
    _index_opened(state, handoff)


def _index_opened(state: State, handoff: Handoff) -> None:
    opened = handoff.opened
    state.open[opened.handoff] = handoff
    state.open_counts[opened.author] += 1
    if opened.parent is not None:
        _add(state.children, opened.parent, opened.handoff)
    elif opened.case != opened.handoff:
        _add(state.roots, opened.case, opened.handoff)


def _moved(state: State, status: f.Moved, seq: int, time: int) -> None:
    handoff_id = status.handoff
    handoff = state.open[handoff_id]
    state.handoffs.put(handoff_id, handoff)
    before, handoff.status = handoff.status, status
    if before.state == "offered":
        del (state.resting if before.not_before else state.queues)[before.recipient][handoff_id]
    elif before.holder is not None:
        del state.held[before.holder][handoff_id]
        if before.state == "waiting":
            _remove(state.questions, before.sender, handoff_id)
    if before is not _UNMOVED and (
        before.recipient != status.recipient or before.sender != status.sender
    ):
        handoff.former = tuple(dict.fromkeys((*handoff.former, before.recipient, before.sender)))
    if status.cause != "renewed":
        handoff.changed_at = time
    if status.cause in ("forwarded", "escalated"):
        handoff.declined = ()
    if status.epoch != before.epoch:
        assert status.holder is not None
        handoff.holders += (status.holder,)
    if status.state in f.OPEN:
        handoff.queued_seq = seq
        _index_status(state, handoff)
    else:
        _close(state, handoff)
    if handoff_id in state.children and (status.epoch != before.epoch or not handoff.is_open):
        _unsettle(state, state.children[handoff_id])


def _index_status(state: State, handoff: Handoff) -> None:
    status = handoff.status
    if status.state == "offered":
        due = status.not_before or status.accept_by
        queues = state.resting if status.not_before else state.queues
        queues[status.recipient][status.handoff] = handoff
    else:
        due = status.lease_until or status.complete_by
        assert status.holder is not None
        state.held[status.holder][status.handoff] = handoff
        if status.state == "waiting":
            _add(state.questions, status.sender, status.handoff)
    if 0 < status.complete_by < due:
        due = status.complete_by
    state.schedule.wake_by(status.handoff, due)


def _close(state: State, handoff: Handoff) -> None:
    opened = handoff.opened
    del state.open[opened.handoff]
    state.open_counts[opened.author] -= 1
    state.schedule.forget(opened.handoff)
    if opened.parent is not None:
        _remove(state.children, opened.parent, opened.handoff)
    elif opened.case != opened.handoff:
        _remove(state.roots, opened.case, opened.handoff)
    if handoff.evidence:
        state.contested.pop(opened.handoff, None)
        for uri in handoff.evidence.pins:
            _remove(state.citing, source_key(opened.case, uri), opened.handoff)
    for digest in state.approvals_in.pop(opened.handoff, ()):
        state.approvals.put(digest, state.approvals[digest])


def _declined(state: State, fact: f.Declined, seq: int, time: int) -> None:
    _changing(state, fact.handoff).declined += (fact.by,)


def _said(state: State, fact: f.Said, seq: int, time: int) -> None:
    handoff = _changing(state, fact.handoff)
    if fact.kind == "note":
        handoff.story = tuple(said for said in handoff.story if said.kind != "note")
    elif fact.kind != "result":
        handoff.weight += len(state.seen[event_key(fact.by, fact.event)].body)
    handoff.story += (fact,)


def _case_opened(state: State, fact: f.CaseOpened, seq: int, time: int) -> None:
    state.cases.put(fact.case, Case(fact.opener))


def _case_aborted(state: State, fact: f.CaseAborted, seq: int, time: int) -> None:
    state.cases.put(fact.case, Case(fact.opener, seq))
    _unsettle(state, [fact.case, *state.roots.get(fact.case, ())])


def _source_set(state: State, fact: f.SourceSet, seq: int, time: int) -> None:
    state.sources.put(source_key("", fact.uri), fact.version)


def _document_added(state: State, fact: f.DocumentAdded, seq: int, time: int) -> None:
    state.documents.put(document_key(fact.case, fact.name, fact.version), fact)
    state.sources.put(source_key(fact.case, DOCUMENT_PREFIX + fact.name), str(fact.version))


def _evidence_of(handoff: Handoff) -> Evidence:
    if handoff.evidence is None:
        handoff.evidence = Evidence()
    return handoff.evidence


def _pinned(state: State, pin: f.Pinned, seq: int, time: int) -> None:
    handoff = _changing(state, pin.handoff)
    pins = _evidence_of(handoff).pins
    if pin.uri not in pins:
        handoff.weight += ENTRY_WEIGHT + len(pin.uri) + len(pin.version)
        _add(state.citing, source_key(handoff.opened.case, pin.uri), pin.handoff)
    pins[pin.uri] = pin


def _claim_set(state: State, claim: f.ClaimSet, seq: int, time: int) -> None:
    state.claims.put(case_key(claim.case, claim.claim), claim)


def claim_weight(claim: f.ClaimSet) -> int:
    return ENTRY_WEIGHT + len(claim.text) + len(claim.value or "") + sum(map(len, claim.sources))


def _claim_held(state: State, fact: f.ClaimHeld, seq: int, time: int) -> None:
    handoff = _changing(state, fact.handoff)
    evidence = _evidence_of(handoff)
    claim = state.claims[case_key(handoff.opened.case, fact.claim)]
    evidence.claims[fact.claim] = fact.joined
    handoff.weight += claim_weight(claim)
    if claim.about is not None:
        evidence.claims_about.setdefault(claim.about, []).append(fact.claim)
        if not fact.joined:
            _unsettle(state, state.descendants(fact.handoff))


def _point_set(state: State, point: f.PointSet, seq: int, time: int) -> None:
    handoff = _changing(state, point.handoff)
    points = _evidence_of(handoff).points
    if point.text not in points:
        handoff.weight += ENTRY_WEIGHT + len(point.text)
    handoff.weight += len(point.reason or "")
    points[point.text] = point


def _contradicted(state: State, fact: f.Contradicted, seq: int, time: int) -> None:
    contested = _evidence_of(_changing(state, fact.handoff)).contested
    contested.setdefault(fact.about, []).append(fact.claim)
    if fact.handoff in state.open:
        state.contested[fact.handoff] = None


def _grant_set(state: State, grant: f.GrantSet, seq: int, time: int) -> None:
    state.grants.put(grant.grant, grant)
    _index_grant(state, grant)


def _index_grant(state: State, grant: f.GrantSet) -> None:
    slot = state.grants_to[grant.to].slot(grant.action).slot(grant.object)
    if grant.revoked:
        del slot[grant.grant]
    else:
        slot[grant.grant] = grant


def _approval_set(state: State, approval: f.ApprovalSet, seq: int, time: int) -> None:
    if before := state.approvals.get(approval.digest):
        _remove(state.approvals_in, before.handoff, approval.digest)
    state.approvals.put(approval.digest, approval)
    _index_approval(state, approval)


def _index_approval(state: State, approval: f.ApprovalSet) -> None:
    if approval.status in ("pending", "approved") and approval.handoff in state.open:
        _add(state.approvals_in, approval.handoff, approval.digest)


def _effect_set(state: State, effect: f.EffectSet, seq: int, time: int) -> None:
    # An idempotent effect in doubt may be run again from another handoff of its case.
    before = state.effects.get(key := case_key(effect.case, effect.key))
    if before and before.seq != effect.seq:
        _remove(state.running_in, before.handoff, before.key)
        _remove(state.running_on, (before.case, before.action, before.object), before.key)
    state.effects.put(key, effect)
    _index_effect(state, effect)


def _index_effect(state: State, effect: f.EffectSet) -> None:
    change: Any = _add if effect.status == "started" else _remove
    change(state.running_in, effect.handoff, effect.key)
    change(state.running_on, (effect.case, effect.action, effect.object), effect.key)


def _for_the_auditor(state: State, fact: f.Fact, seq: int, time: int) -> None:
    """These change nothing that a later decision needs."""


_APPLY: dict[type, Callable[[State, Any, int, int], None]] = {
    f.Founded: _founded,
    f.Conflicted: _for_the_auditor,
    f.AgentSet: _agent_set,
    f.Opened: _opened,
    f.Moved: _moved,
    f.Declined: _declined,
    f.Said: _said,
    f.CaseOpened: _case_opened,
    f.CaseAborted: _case_aborted,
    f.SourceSet: _source_set,
    f.DocumentAdded: _document_added,
    f.Pinned: _pinned,
    f.ClaimSet: _claim_set,
    f.ClaimHeld: _claim_held,
    f.PointSet: _point_set,
    f.Contradicted: _contradicted,
    f.Resolved: _for_the_auditor,
    f.GrantSet: _grant_set,
    f.ApprovalSet: _approval_set,
    f.EffectSet: _effect_set,
}
