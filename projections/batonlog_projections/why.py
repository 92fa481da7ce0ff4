"""From an effect, a result or a claim back to everything that it rests on."""

from bisect import bisect_right
from collections.abc import Collection
from operator import attrgetter, itemgetter
from typing import Any

import msgspec
from duckdb import DuckDBPyConnection

from batonlog_events import facts as f
from batonlog_events.ledger import SERVICE
from batonlog_events.limits import DOCUMENT_PREFIX
from batonlog_events.rules.outlook import Outlook
from batonlog_events.state import ADMIN, State
from batonlog_events.verdict import Refusal, shown
from batonlog_events.views import content
from batonlog_projections.answers import Edge, Graph, Node, NodeKind
from batonlog_projections.recall import Dated, Family, Recall, facts, one_of

CHILDREN_MAX = 200
_FOR_EVER = 2**62
_LABEL_LENGTH = 160
_SOURCE_FLAGS = ("checked", "binding", "decisive")
# Steps that leave a handoff in the same hands.
_UNEVENTFUL = {"renewed", "rested", "asked", "answered"}
_CUSTODY_KINDS = {"offered": "offer", "forwarded": "offer", "accepted": "acceptance"}


class _Aim(msgspec.Struct):
    goal: str
    next_step: str


def _short(text: str) -> str:
    line = " ".join(text[: _LABEL_LENGTH * 2].split())
    return line if len(line) <= _LABEL_LENGTH else f"{line[: _LABEL_LENGTH - 1]}…"


def _grouped(dated: list[Dated], field: str) -> dict[Any, list[Dated]]:
    groups: dict[Any, list[Dated]] = {}
    for item in dated:
        groups.setdefault(getattr(item.fact, field), []).append(item)
    return groups


def _authors(db: DuckDBPyConnection, seqs: Collection[int]) -> dict[int, str]:
    if not seqs:
        return {}
    where, params = one_of("seq", seqs)
    return dict(db.execute(f"SELECT seq, author FROM events WHERE {where}", params).fetchall())


def _pinned(pin: f.Pinned) -> dict[str, Any]:
    return {name: getattr(pin, name) for name in ("uri", "version", *_SOURCE_FLAGS)}


def _source_label(pin: f.Pinned) -> str:
    flags = ", ".join(name for name in _SOURCE_FLAGS if getattr(pin, name))
    return f"{pin.uri} at version {pin.version} ({flags or 'for information'})"


class _Tracer:
    """Each method adds one node with its causes, once, and returns the node's ID."""

    def __init__(self, db: DuckDBPyConnection, recall: Recall) -> None:
        self._db, self._state = db, recall.state
        self._nodes: dict[str, Node] = {}
        self._edges: dict[Edge, None] = {}
        self._ids: dict[tuple[Any, ...], str] = {}
        moves = [d for d in recall.facts[f.Moved] if d.fact.cause not in _UNEVENTFUL]
        self._moves = _grouped(moves, "handoff")
        self._pins = _grouped(recall.facts[f.Pinned], "uri")
        self._claims = _grouped(recall.facts[f.ClaimSet], "claim")
        self._holdings = _grouped(recall.facts[f.ClaimHeld], "claim")
        self._runs = {
            handoff: _grouped(dated, "seq")
            for handoff, dated in _grouped(recall.facts[f.EffectSet], "handoff").items()
        }
        self._said = {dated.seq: dated.fact for dated in recall.facts[f.Said]}
        changes = [dated for _, *later in self._claims.values() for dated in later]
        steps = [d for d in moves if d.fact.cause not in _CUSTODY_KINDS]
        self._authors = _authors(db, {dated.seq for dated in changes + steps})
        # Custody is traced last, and in a loop: a chain may be thousands of steps long.
        self._untraced: list[tuple[str, str, str, int]] = []
        self.omitted: list[str] = []

    def graph(self) -> Graph:
        for node, relation, handoff, seq in self._untraced:
            moves = self._moves.get(handoff, [])
            if count := bisect_right(moves, seq, key=attrgetter("seq")):
                self._link(node, relation, self._move(moves[count - 1]))
        return Graph(list(self._nodes.values()), list(self._edges), self.omitted)

    def _add(
        self, key: tuple[Any, ...], when: Dated, label: str, by: str, details: dict[str, Any]
    ) -> str:
        kind: NodeKind = key[0]
        name = self._ids[key] = f"{kind}-{when.seq}-{len(self._ids)}"
        handoff = getattr(when.fact, "handoff", None)
        details = {k: v for k, v in details.items() if v not in (None, (), [], {})}
        self._nodes[name] = Node(name, kind, _short(label), *when[:2], by, handoff, details)
        return name

    def _link(self, node: str, relation: str, cause: str) -> None:
        self._edges[Edge(node, relation, cause)] = None

    def _outlook(self, handoff: str) -> Outlook:
        return Outlook(self._state, self._state.handoffs[handoff])

    def _run(self, start: Dated, latest: f.EffectSet, **known: Any) -> str:
        """An effect without its causes, which have a graph of their own."""
        run: f.EffectSet = start.fact
        details = {"key": run.key, "action": run.action, "object": run.object}
        details |= {"status": latest.status, **known}
        settlers = {"redeemed_by": latest.redeemed_by, "settled_by": latest.settled_by}
        label = f"{run.action} on {run.object} ({run.key}): {details['status'].replace('_', ' ')}"
        return self._add(("effect", run.seq), start, label, run.by, details | settlers)

    def effect(self, start: Dated, latest: Dated) -> str:
        run: f.EffectSet = start.fact
        sql = "SELECT entry, content FROM log.fact_effect WHERE entry IN (?, ?) AND content <> ''"
        contents = dict(self._db.execute(sql, [start.seq, latest.seq]).fetchall())
        known: dict[str, Any] = {"args": msgspec.Raw(contents[start.seq])}
        if latest.fact.status == "started":
            sql = "SELECT status, owner FROM effects WHERE seq = ? AND handoff = ?"
            [standing] = self._db.execute(sql, [run.seq, run.handoff]).fetchall()
            known["status"], known["owner"] = standing
        elif latest.seq in contents:
            known["result"] = msgspec.Raw(contents[latest.seq])
        node = self._run(start, latest.fact, **known)
        if run.approval is not None:
            for approval in self._approvals(run):
                self._link(node, "approved by", approval)
        for grant in self._grants(run):
            self._link(node, "allowed by", grant)
        outlook = self._outlook(run.handoff)
        for claim in run.relies_on:
            self._link(node, "relies on", self.claim(claim, outlook))
        self._rest_on_sources(node, outlook)
        self._untraced.append((node, "done under", run.handoff, run.seq))
        return node

    def _approvals(self, run: f.EffectSet) -> list[str]:
        where = f"digest = ? AND entry <= {run.seq:d}"
        history = {d.seq: d for d in facts(self._db, f.ApprovalSet, where, [run.approval])}
        return [
            self._add(
                ("approval", consent.seq),
                history[consent.seq],
                f"{consent.by} approves as {' and '.join(consent.roles)}",
                consent.by,
                {"digest": run.approval, "roles": consent.roles, "expires_at": consent.expires_at},
            )
            for consent in history[run.seq].fact.consents
        ]

    def _grants(self, run: f.EffectSet) -> list[str]:
        nodes = []
        history = facts(self._db, f.GrantSet, *one_of('"grant"', run.grants))
        for name, (given, *taken) in _grouped(history, "grant").items():
            grant: f.GrantSet = given.fact
            label = f"{grant.to} may {grant.may} {grant.action} on {grant.object}"
            details = {"grant": name, "approval": grant.approval, "expires_at": grant.expires_at}
            if taken:
                label, details["revoked_seq"] = f"{label} (since revoked)", taken[0].seq
            nodes.append(self._add(("grant", name), given, label, ADMIN, details))
        return nodes

    def result(self, handoff: str, children: dict[str, list[str]], is_root: bool = True) -> str:
        ending = self._moves[handoff][-1]
        said: f.Said = self._said[ending.seq]
        told = content(self._state, said.by, said.event)
        outlook = self._outlook(handoff)
        label = f"{'draft result' if told.draft else 'result'} of {handoff}: "
        label += bytes(told.result)[: _LABEL_LENGTH * 4].decode(errors="ignore")
        points = [point.text for point in outlook.points() if not point.settled_by]
        details = {"result": told.result, "draft": told.draft, "open_points": points}
        node = self._add(("result", handoff), ending, label, said.by, details)
        for child in children.get(handoff, ()):
            self._link(node, "builds on", self.result(child, children, is_root=False))
        for start, *later in self._runs.get(handoff, {}).values():
            self._link(node, "builds on", self._run(start, (later or [start])[-1].fact))
        if is_root:  # What its children knew has joined its own.
            for claim in outlook.claims():
                if not claim.overruled_by:
                    self._link(node, "comes with", self.claim(claim.claim, outlook))
            self._rest_on_sources(node, outlook)
        self._untraced.append((node, "delivered under", handoff, ending.seq - 1))
        return node

    def claim(self, claim_id: str, outlook: Outlook) -> str:
        if known := self._ids.get(("claim", claim_id)):
            return known
        stated, *changes = history = self._claims[claim_id]
        claim: f.ClaimSet = history[-1].fact
        standing = "overruled " if claim.overruled_by else "draft " if claim.draft else ""
        details = {"claim": claim_id, "kind": claim.kind, "text": claim.text, "draft": claim.draft}
        details |= {"about": claim.about, "value": claim.value and msgspec.Raw(claim.value)}
        label = f"{standing}{claim.kind} {claim_id}: {claim.text}"
        node = self._add(("claim", claim_id), stated, label, claim.by, details)
        for change in changes:
            cause, by = change.fact.cause, self._authors[change.seq]
            key = ("step", change.seq, claim_id)
            step = self._add(key, change, f"{by} has {cause} {claim_id}", by, {"cause": cause})
            self._link(node, f"{cause} in", step)
        for uri in claim.sources:
            if pin := outlook.pin(uri):
                self._link(node, "cites", self._source(pin))
        # Where a handoff beside this one stated it, the first one in sight to hold it stands in.
        held = self._holdings[claim_id][0]
        self._nodes[node].handoff = held.fact.handoff
        # The event that states a claim may also pass the handoff on, or end it.
        offered = self._moves[held.fact.handoff][0].seq
        relation = "passed up under" if held.fact.joined else "stated under"
        self._untraced.append((node, relation, held.fact.handoff, max(offered, held.seq - 1)))
        return node

    def _rest_on_sources(self, node: str, outlook: Outlook) -> None:
        for pin in sorted(outlook.pins.values(), key=lambda pin: not pin.binding):
            self._link(node, "rests on", self._source(pin))

    def _source(self, pin: f.Pinned) -> str:
        """With the versions that it has replaced."""
        wanted = "source", pin.uri, pin.version
        if wanted in self._ids:
            return self._ids[wanted]
        history, later = self._pins[pin.uri], None
        firsts = {dated.fact.version: at for at, dated in reversed(list(enumerate(history)))}
        while True:
            first = history[at := firsts[pin.version]]
            known = self._ids.get(key := ("source", pin.uri, pin.version))
            node = known or self._add(key, first, _source_label(pin), first.fact.by, _pinned(pin))
            if later:
                self._link(later, "rechecked after", node)
            if known or first.fact.cause != "rechecked" or at == 0:
                return self._ids[wanted]
            pin, later = history[at - 1].fact, node

    def _move(self, dated: Dated) -> str:
        move: f.Moved = dated.fact
        name, cause = move.handoff, move.cause
        if known := self._ids.get(key := (_CUSTODY_KINDS.get(cause, "step"), dated.seq, name)):
            return known
        details = {"cause": cause, "responsible": move.responsible, "reason": move.reason}
        opened, by = self._state.handoffs[name].opened, move.responsible
        if cause == "offered":
            offer = content(self._state, opened.author, opened.event)
            brief = msgspec.json.decode(offer.brief, type=_Aim)
            details |= msgspec.structs.asdict(brief)
            label = f"{by} offers {name} to {move.recipient}: {brief.goal}"
        elif cause == "forwarded":
            said = self._said[dated.seq]
            details["next_step"] = step = content(self._state, said.by, said.event).next_step
            label = f"{by} forwards {name} to {move.recipient}: {step}"
        elif cause == "accepted":
            label = f"{by} accepts {name} (epoch {move.epoch})"
        else:
            by = SERVICE if cause == "lease_lapsed" else self._authors[dated.seq]
            label = f"{name}: {cause.replace('_', ' ')}, {move.reason or move.state}"
        node = self._add(key, dated, label, by, details)
        if cause != "offered":
            self._untraced.append((node, "follows", name, dated.seq - 1))
        elif opened.parent is not None:
            self._untraced.append((node, "delegated under", opened.parent, dated.seq))
        return node


def _with_current_versions(db: DuckDBPyConnection, case: str, graph: Graph) -> Graph:
    """The graph shows what was known then. This adds which sources have changed since."""
    sources = [node for node in graph.nodes if node.kind == "source"]
    if sources:
        where, params = one_of("uri", {node.details["uri"] for node in sources})
        where += f" AND (case_id = ? OR NOT starts_with(uri, '{DOCUMENT_PREFIX}'))"
        sql = f"SELECT uri, arg_max(version, seq) FROM source_versions WHERE {where} GROUP BY uri"
        current = dict(db.execute(sql, [*params, case]).fetchall())
        for node in sources:
            now = node.details["current_version"] = current.get(node.details["uri"])
            if now not in (None, node.details["version"]):
                node.label += f", now at {_short(now)}"
    return graph


def why_effect(db: DuckDBPyConnection, handoff: str, key: str, run: int | None = None) -> Graph:
    """A key belongs to the case, so any handoff of it will do. By default its latest run."""
    family = Family(db, handoff)
    history = facts(db, f.EffectSet, '"case" = ? AND key = ?', [family.case, key])
    if not history:
        raise Refusal("unknown_effect", f"the case {shown(family.case)} has no effect {shown(key)}")
    start, *_ = same = [d for d in history if d.fact.seq == (run or history[-1].fact.seq)]
    stating = _first_holders(db, family, start.fact.relies_on).values()
    recall = Recall(db, family, family.lineage(start.fact.handoff, *stating), start.seq)
    tracer = _Tracer(db, recall)
    tracer.effect(start, same[-1])
    return _with_current_versions(db, family.case, tracer.graph())


def _first_holders(
    db: DuckDBPyConnection, family: Family, claims: Collection[str]
) -> dict[str, str]:
    if not claims:
        return {}
    where, params = one_of("claim", claims)
    among, names = one_of("handoff", family.members)
    since = min(member.offer_seq for member in family.members.values())
    where += f" AND {among} AND entry >= {since:d} AND joined = 0"
    sql = f"SELECT claim, arg_min(handoff, entry) FROM log.fact_claim_held WHERE {where} GROUP BY 1"
    return dict(db.execute(sql, params + names).fetchall())


def why_result(db: DuckDBPyConnection, handoff: str) -> Graph:
    family = Family(db, handoff)
    if (ending := family.members[handoff]).state != "completed":
        raise Refusal("wrong_state", f"{shown(handoff)} has no result: it is {ending.state}")
    children: dict[str, list[str]] = {handoff: []}
    below = {handoff}
    for name, member in family.members.items():
        if member.parent in below and member.state == "completed":
            below.add(name)
            if len(children) <= CHILDREN_MAX:
                children[member.parent].append(name)
                children[name] = []
    recall = Recall(db, family, family.lineage(*children), ending.updated_seq)
    tracer = _Tracer(db, recall)
    tracer.result(handoff, children)
    if left_out := len(below) - len(children):
        tracer.omitted.append(f"the results of {left_out:,} more children")
    return _with_current_versions(db, family.case, tracer.graph())


def why_claim(db: DuckDBPyConnection, handoff: str, claim: str) -> Graph:
    """As it stands now. A claim belongs to the case, so any handoff of it will do."""
    family = Family(db, handoff)
    if (first := _first_holders(db, family, [claim]).get(claim)) is None:
        raise Refusal("unknown_claim", f"the case {shown(family.case)} has no claim {shown(claim)}")
    # Whoever confirmed it has pinned its new sources for all that held it, the parents included.
    *_, standing = facts(db, f.ClaimSet, '"case" = ? AND claim = ?', [family.case, claim])
    recall = Recall(db, family, family.lineage(first, handoff), _FOR_EVER, only=standing.fact)
    tracer = _Tracer(db, recall)
    tracer.claim(claim, _best_outlook(recall.state, [handoff, *family.lineage(first)], claim))
    return _with_current_versions(db, family.case, tracer.graph())


def _best_outlook(state: State, handoffs: list[str], claim: str) -> Outlook:
    """Of those that have the claim in sight, the first that sees the most of its sources."""
    ranked = []
    for name in handoffs:
        outlook = Outlook(state, state.handoffs[name])
        if standing := outlook.claim(claim):
            unseen = sum(outlook.pin(uri) is None for uri in standing.sources)
            if not unseen:
                return outlook
            ranked.append((unseen, outlook))
    return min(ranked, key=itemgetter(0))[1]


def why_event(db: DuckDBPyConnection, seq: int) -> Graph:
    """For the `seq` of an applied `effect` or `complete`, as the tables give it."""
    if runs := facts(db, f.EffectSet, "entry = ?", [seq]):
        run: f.EffectSet = runs[0].fact
        return why_effect(db, run.handoff, run.key, run.seq)
    if endings := facts(db, f.Said, "entry = ? AND kind = 'result'", [seq]):
        return why_result(db, endings[0].fact.handoff)
    raise Refusal("invalid_query", f"event {seq} is neither an effect nor a result")
