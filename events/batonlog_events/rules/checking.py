"""The events that check evidence: new versions, rechecks, confirmations and resolutions."""

from msgspec.structs import replace

from batonlog_events import events as e
from batonlog_events.facts import (
    ClaimSet,
    Conflicted,
    DocumentAdded,
    Pinned,
    Resolved,
    SourceSet,
)
from batonlog_events.limits import DOCUMENT_PREFIX
from batonlog_events.rules import access
from batonlog_events.rules.evidence import Gathering, require_room
from batonlog_events.rules.grants import covering, require_plain_object
from batonlog_events.rules.offering import enter_case
from batonlog_events.rules.outlook import Outlook
from batonlog_events.rules.turn import Repeated, Turn
from batonlog_events.state import ADMIN, Handoff, document_key, source_key
from batonlog_events.verdict import Refusal, Verdict, shown

PUBLISH_ACTION = "source.publish"


def set_source(turn: Turn, event: e.SetSource) -> None:
    if event.uri.startswith(DOCUMENT_PREFIX):
        raise Refusal("bad_object", "a document's version changes with a `document` event")
    if turn.author != ADMIN:
        require_plain_object(event.uri)
        grants = covering(turn, turn.author, PUBLISH_ACTION, event.uri)
        if not any(grant.may == "do" and grant.approval is None for grant in grants):
            raise Refusal(
                "not_granted", f"you have no grant of {PUBLISH_ACTION} on {shown(event.uri)}"
            )
    turn.facts.append(SourceSet(event.uri, str(event.version)))


def document(turn: Turn, event: e.Document) -> None:
    state = turn.state
    if event.handoff is not None:
        case = access.held_or_sent(turn, event.handoff, event.epoch).opened.case
    else:
        assert event.case is not None
        enter_case(turn, case := event.case)
    name, version = shown(event.name), event.version
    if first := state.documents.get(document_key(case, event.name, version)):
        if first.digest == event.digest:
            raise Repeated(Verdict(event.id, "applied", False, "ok", "", first.seq))
        raise Refusal(
            "document_conflict",
            f"{first.by} has already written version {version} of {name}; read it, "
            "and write the next",
            [Conflicted("document", event.name, first.seq, ["digest"])],
            differs=["digest"],
        )
    latest = int(state.sources.get(source_key(case, DOCUMENT_PREFIX + event.name)) or 0)
    if version != latest + 1:
        raise Refusal("version_gap", f"the next version of {name} is {latest + 1}")
    content = event.digest, event.size, event.media_type
    turn.facts.append(DocumentAdded(case, event.name, version, *content, turn.author, turn.seq))


def _require_current(outlook: Outlook, uri: str, version: str) -> None:
    if (current := outlook.current_version(uri)) not in (None, version):
        raise Refusal(
            "version_not_current", f"the current version of {shown(uri)} is {shown(current)}"
        )


def _visible_claim(outlook: Outlook, claim_id: str) -> ClaimSet:
    if (claim := outlook.claim(claim_id)) is None:
        raise Refusal("unknown_claim", f"this handoff has no claim {shown(claim_id)}")
    if claim.overruled_by:
        raise Refusal("claim_overruled", f"{claim.overruled_by} has overruled {shown(claim_id)}")
    return claim


def recheck(turn: Turn, event: e.Recheck) -> None:
    handoff = access.held(turn, event.handoff, event.epoch)
    outlook, version = Outlook(turn.state, handoff), str(event.version)
    if (pin := outlook.pin(event.uri)) is None:
        raise Refusal("unknown_source", f"this handoff lists no source {shown(event.uri)}")
    _require_current(outlook, event.uri, version)
    turn.facts.append(
        replace(
            pin,
            handoff=handoff.id,
            cause="rechecked",
            version=version,
            checked=True,
            by=turn.author,
            seq=turn.seq,
            joined=pin.joined if pin.handoff == handoff.id else 0,
            other_versions=(),
        )
    )
    if not event.holds:
        turn.facts += (
            replace(claim, cause="redrafted", draft=True, confirmed_by=None)
            for claim in outlook.claims()
            if event.uri in claim.sources and not claim.draft
        )


def confirm(turn: Turn, event: e.Confirm) -> None:
    handoff = access.held(turn, event.handoff, event.epoch)
    outlook = Outlook(turn.state, handoff)
    claim = _visible_claim(outlook, event.claim)
    if not claim.draft:
        raise Refusal("wrong_state", f"the claim {shown(event.claim)} is not a draft")
    holders = dict.fromkeys((handoff.id, *outlook.holders_of(event.claim)))
    require_room(turn.state, handoff, len(turn.body) * len(holders))
    cited = {source.uri: str(source.version) for source in event.sources}
    # The claim is lifted for all who hold it, so each of them now rests on these sources.
    for name in holders:
        theirs = Outlook(turn.state, turn.state.handoffs[name])
        for uri, version in cited.items():
            _require_current(outlook, uri, version)
            known = theirs.pin(uri)
            if known is not None and known.version != version:
                if name == handoff.id:
                    raise Refusal(
                        "source_changed",
                        f"this handoff rests on version {shown(known.version)} of {shown(uri)}; "
                        "recheck it first",
                    )
            elif known is None or not known.checked or known.handoff != name:
                flags = (known.binding, known.decisive) if known else (False, True)
                turn.facts.append(
                    Pinned(name, "confirmed", uri, version, True, *flags, turn.author, turn.seq)
                )
    turn.facts.append(
        replace(
            claim,
            cause="confirmed",
            kind="inference" if claim.kind == "assumption" else claim.kind,
            sources=tuple(dict.fromkeys((*claim.sources, *cited))),
            draft=False,
            confirmed_by=turn.author,
        )
    )


def dispute(turn: Turn, event: e.Dispute) -> None:
    """The objection is itself a draft claim, with the event's ID, about the disputed claim."""
    gathering = Gathering(turn, access.held_or_sent(turn, event.handoff, event.epoch))
    target = _visible_claim(gathering.outlook, event.claim)
    if gathering.outlook.stored_claim(event.id):
        raise Refusal("evidence_redefined", f"the case already has a claim {shown(event.id)}")
    objection = event.reason, (), True, target.claim, None
    gathering.add_dispute(
        ClaimSet(
            target.case,
            event.id,
            "stated",
            "inference",
            *objection,
            turn.author,
            "",
            disputes=target.claim,
        )
    )


def _require_resolver(turn: Turn, handoff: Handoff, about: str) -> None:
    """Also for each ancestor with the same contradiction: a holder can't appoint its own judge."""
    state, author = turn.state, turn.author
    for above in state.lineage(handoff):
        if above is not handoff and not Outlook(state, above).sides(about):
            return
        if access.holds(above, author, above.status.epoch):
            raise Refusal("not_resolver", "the holder may not resolve its own contradiction")
        if not (access.oversees(state, author, above) or access.opened_case(state, author, above)):
            raise Refusal(
                "not_resolver", "only the case's opener, an escalation party or admin may resolve"
            )


def resolve(turn: Turn, event: e.Resolve) -> None:
    state, author = turn.state, turn.author
    handoff = access.still_open(access.known(turn, event.handoff))
    _require_resolver(turn, handoff, event.about)
    sides = Outlook(state, handoff).sides(event.about)
    if not sides:
        raise Refusal("no_contradiction", f"no contradiction about {shown(event.about)} is open")
    kept = next((claim for claim in sides if claim.claim == event.keep), None)
    if kept is None:
        raise Refusal("unknown_claim", f"{shown(event.keep)} is not one of the claims at odds")
    losers = [c for c in sides if (c.value, c.disputes) != (kept.value, kept.disputes)]
    turn.facts += (replace(c, cause="overruled", overruled_by=author) for c in losers)
    overruled = tuple(claim.claim for claim in losers)
    turn.facts.append(Resolved(handoff.id, kept.case, event.about, kept.claim, overruled))


def settle(turn: Turn, event: e.Settle) -> None:
    handoff = access.held_or_sent(turn, event.handoff, event.epoch)
    points = [
        point
        for _, evidence, horizon in Outlook(turn.state, handoff).layers
        if (point := evidence.points.get(event.point))
        and point.joined < horizon
        and not point.settled_by
    ]
    if not points:
        raise Refusal("unknown_point", f"this handoff has no open point {shown(event.point)}")
    require_room(turn.state, handoff, len(event.reason) * len(points))
    turn.facts += (replace(p, settled_by=turn.author, reason=event.reason) for p in points)
