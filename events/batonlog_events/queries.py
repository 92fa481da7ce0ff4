"""Answers to what agents ask, and who may ask it."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec

from batonlog_events import protocol as p
from batonlog_events import views
from batonlog_events.facts import ApprovalSet, GrantSet
from batonlog_events.ledger import Head
from batonlog_events.limits import ANSWER_BYTES_TARGET, DOCUMENT_PREFIX
from batonlog_events.rules import access, gate
from batonlog_events.rules.approvals import roles_as_approver, roles_missing
from batonlog_events.rules.effects import is_orphaned
from batonlog_events.rules.offering import offers_for
from batonlog_events.rules.outlook import Outlook
from batonlog_events.rules.turn import Turn
from batonlog_events.state import BY_AGE, Handoff, State, document_key, source_key
from batonlog_events.verdict import Refusal, shown

_INBOX_TEXT_LENGTH = 200
_decode_query = msgspec.json.Decoder(p.Query).decode


class _Goal(msgspec.Struct):
    goal: str


def parse_query(body: bytes) -> p.Query:
    try:
        query: p.Query = _decode_query(body)
    except (ValueError, RecursionError) as error:
        raise Refusal("invalid_query", str(error)[:400]) from None
    return query


def answer(turn: Turn, head: Head, query: p.Query) -> Any:
    state = turn.state
    match query:
        case p.ShowQuery():
            if (handoff := _readable(turn, query.handoff)) is None:
                raise access.unknown_handoff(query.handoff)
            return views.handoff_view(state, handoff)
        case p.StandingQuery():
            return list(_standing(turn, query))
        case p.InboxQuery():
            return list(islice(_inbox(turn), query.limit))
        case p.ApprovalsQuery():
            pending = _approvals(turn, everyones=access.is_auditor(state, turn.author))
            wanted = (a for a in pending if query.handoff in (None, a.handoff))
            return [views.approval_view(state, a) for a in islice(wanted, query.limit)]
        case p.DocumentQuery():
            return document(turn, query)
        case p.CanQuery():
            return _can(turn, query)
        case p.AgentsQuery():
            require_auditor(turn)
            agents = sorted(state.agents.in_memory.values(), key=lambda agent: agent.name)
            return [p.AgentView(a.name, a.key, a.roles, a.accepts_from, a.revoked) for a in agents]
        case p.GrantsQuery():
            return _grants(turn)
        case p.StatusQuery():
            require_auditor(turn)
            return status(turn, head)
    raise Refusal("invalid_query", "the aggregator does not answer this itself")


def require_auditor(turn: Turn) -> None:
    if not access.is_auditor(turn.state, turn.author):
        raise Refusal("not_auditor", "this takes the role auditor, or admin")


def _readable(turn: Turn, handoff_id: str) -> Handoff | None:
    state, author = turn.state, turn.author
    handoff = state.handoffs.get(handoff_id)
    if handoff and (access.is_party(state, author, handoff) or access.is_auditor(state, author)):
        return handoff
    return None


def _standing(turn: Turn, query: p.StandingQuery) -> Iterator[p.Change | None]:
    size = 0
    for handoff_id in query.handoffs:
        handoff = _readable(turn, handoff_id)
        yield (change := views.change(turn.state, handoff, handoff.status) if handoff else None)
        size += len(change.result or change.text or "") if change else 0
        if size > ANSWER_BYTES_TARGET:
            return


def document(turn: Turn, query: p.DocumentQuery) -> p.DocumentView:
    state, case = turn.state, None
    if handoff := _readable(turn, query.handoff or query.case or ""):
        case = handoff.opened.case
    if query.handoff is None and query.case is not None and case != query.case:
        known = state.case(query.case)
        mine = known and (known.opener == turn.author or access.is_auditor(state, turn.author))
        case = query.case if mine else None
    if case is not None:
        latest = state.sources.get(source_key(case, DOCUMENT_PREFIX + query.name))
        version = query.version or int(latest or 0)
        if d := state.documents.get(document_key(case, query.name, version)):
            return p.DocumentView(d.case, d.name, d.version, d.digest, d.size, d.media_type, d.by)
    raise Refusal("unknown_document", f"no case of yours has that document {shown(query.name)}")


def _approvals(turn: Turn, everyones: bool) -> Iterator[ApprovalSet]:
    state = turn.state
    waiting = (state.approvals[digest] for some in state.approvals_in.values() for digest in some)
    for approval in sorted(waiting, key=BY_AGE):
        if roles_missing(turn, approval, state.open[approval.handoff]) and (
            everyones or roles_as_approver(state, turn.author, approval)
        ):
            yield approval


def _item(kind: Any, handoff: Handoff, text: str) -> p.InboxItem:
    status = handoff.status
    return p.InboxItem(
        kind, handoff.id, status.sender, status.state, status.epoch, text[:_INBOX_TEXT_LENGTH]
    )


def _goal(state: State, handoff: Handoff) -> str:
    offer = views.content(state, handoff.opened.author, handoff.opened.event)
    return msgspec.json.decode(offer.brief, type=_Goal).goal


def _inbox(turn: Turn) -> Iterator[p.InboxItem]:
    """What only this agent can unblock comes first, then offers, then what it holds."""
    state, me = turn.state, turn.author
    for approval in _approvals(turn, everyones=False):
        text = f"{approval.key}: {approval.action} on {approval.object}"
        yield _item("approval", state.open[approval.handoff], text)
    in_doubt = (run for run in state.effects.in_memory.values() if is_orphaned(state, run))
    for run in sorted(in_doubt, key=BY_AGE):
        if views.effect_view(state, run).owner == me:
            text = f"{run.key}: {run.action} on {run.object}"
            yield _item("doubt", state.handoffs[run.handoff], text)
    for handoff in _oldest_first(state, state.questions.get(me, ())):
        yield _item("question", handoff, views.change(state, handoff, handoff.status).text or "")
    held = state.held.get(me, {})
    for handoff in _oldest_first(state, state.contested.keys() - held.keys()):
        if access.opened_case(state, me, handoff) or access.oversees(state, me, handoff):
            assert handoff.evidence is not None
            for about in filter(Outlook(state, handoff).sides, handoff.evidence.contested):
                yield _item("contradiction", handoff, about)
    for handoff in offers_for(state, me, resting_too=True):
        yield _item("offer", handoff, _goal(state, handoff))
    for handoff in _oldest_first(state, held):
        yield _item("held", handoff, _goal(state, handoff))


def _oldest_first(state: State, handoff_ids: Iterable[str]) -> list[Handoff]:
    return sorted(map(state.open.__getitem__, handoff_ids), key=BY_AGE)


def _grants(turn: Turn) -> list[p.GrantView]:
    state = turn.state
    mine = access.addresses(state.agents[turn.author])
    everyones = access.is_auditor(state, turn.author)
    return [
        p.GrantView(g.grant, g.to, g.action, g.object, g.may, g.approval, g.expires_at)
        for g in sorted(state.grants.in_memory.values(), key=BY_AGE)
        if not g.revoked
        and (g.expires_at is None or turn.now < g.expires_at)
        and (everyones or g.to in mine)
    ]


def _can(turn: Turn, query: p.CanQuery) -> p.Permission:
    """Runs the gate's own checks, all of them, without acting."""
    actor, action, target = query.agent or turn.author, query.action, query.object
    if actor != turn.author:
        require_auditor(turn)
    checks: list[p.Check] = []
    grants: list[GrantSet] = []

    def check(name: str, run: Callable[..., Any], *arguments: Any) -> None:
        try:
            found = run(*arguments)
        except Refusal as refusal:
            checks.append(p.Check(name, False, refusal.code, refusal.message))
            return
        used = found if isinstance(found, list) else []
        grants.extend(used)
        checks.append(p.Check(name, True, "ok", "", [grant.grant for grant in used]))

    check(f"own grant of {actor}", gate.own_grants, turn, actor, action, target)
    if query.handoff is not None:
        if (handoff := _readable(turn, query.handoff)) is None:
            raise access.unknown_handoff(query.handoff)
        as_actor = Turn(turn.state, actor, turn.now)
        check("holder", access.held, as_actor, handoff.id, handoff.status.epoch)
        check("scope", gate.require_scope, handoff, action, target)
        for name in gate.chain(turn.state, handoff):
            check(f"grant of {name}, up the chain", gate.chain_grants, turn, name, action, target)
        check("sources and contradictions", gate.sound_sources, turn, handoff, ())
    return p.Permission(all(c.passed for c in checks), gate.approval_roles(grants), checks)


def status(turn: Turn, head: Head) -> p.StatusView:
    state, now = turn.state, turn.now
    moves = (handoff.status for handoff in state.open.values())
    return p.StatusView(
        workspace=state.workspace.name,
        records=head.number,
        seq=head.seq,
        head=head.hash.hex(),
        time=head.time,
        agents=len(state.current_keys),
        open_handoffs=len(state.open),
        overdue=sum(
            0 < m.complete_by < now or (m.state == "offered" and m.accept_by < now) for m in moves
        ),
        effects_in_doubt=sum(is_orphaned(state, run) for run in state.effects.in_memory.values()),
        pending_approvals=sum(1 for _ in _approvals(turn, everyones=True)),
    )
