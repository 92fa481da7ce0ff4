"""Adding evidence to a handoff, passing it up to the parent, and the gate that it keeps."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from batonlog_events.brief import Claim, Source
from batonlog_events.evolve import ENTRY_WEIGHT, claim_weight
from batonlog_events.facts import ClaimHeld, ClaimSet, Contradicted, Pinned, PointSet
from batonlog_events.limits import EVIDENCE_BYTES_MAX
from batonlog_events.rules.outlook import Outlook
from batonlog_events.rules.turn import Turn
from batonlog_events.state import Evidence, Handoff, State
from batonlog_events.values import canonical, digest_of
from batonlog_events.verdict import Refusal, shown

# In one entry, so that it fits a record. The rest follow in further entries.
_REPORTS_MAX = 2000


def require_room(state: State, handoff: Handoff, added_bytes: int) -> None:
    if added_bytes and (
        added_bytes + sum(above.weight for above in state.lineage(handoff)) > EVIDENCE_BYTES_MAX
    ):
        raise Refusal(
            "too_much_evidence",
            f"a handoff's evidence and dialogue, inherited included, are limited to "
            f"{EVIDENCE_BYTES_MAX:,} bytes; put long content in a document",
        )


class Gathering:
    """One event's additions to one handoff, laid over what that handoff already sees."""

    def __init__(self, turn: Turn, handoff: Handoff) -> None:
        self.turn, self.handoff = turn, handoff
        self.outlook = Outlook(turn.state, handoff)
        self.own = handoff.evidence or Evidence()
        self.pins: dict[str, Pinned] = {}
        self.claims: dict[str, ClaimSet] = {}
        self.points: dict[str, PointSet] = {}
        self.contradicted: list[Contradicted] = []
        # By subject: one standing claim for each of up to two values, enough to name a rival.
        self._positions: dict[str, dict[str, str]] = {}

    def add(
        self, sources: Sequence[Source], claims: Sequence[Claim], points: Sequence[str]
    ) -> None:
        for source in sources:
            self._list(source)
        for claim in claims:
            self._state(claim)
        for text in points:
            if (known := self.own.points.get(text)) is None or known.settled_by:
                self.points[text] = PointSet(self.handoff.id, text, self.turn.author)
        self._commit()

    def _commit(self, joined: int = 0) -> None:
        added = sum(map(claim_weight, self.claims.values()))
        added += sum(ENTRY_WEIGHT + len(text) for text in self.points)
        added += sum(
            ENTRY_WEIGHT + len(uri) + len(pin.version)
            for uri, pin in self.pins.items()
            if uri not in self.own.pins
        )
        require_room(self.turn.state, self.handoff, added)
        self.turn.facts += (
            *self.pins.values(),
            *(ClaimHeld(self.handoff.id, claim_id, joined) for claim_id in self.claims),
            *self.points.values(),
            *self.contradicted,
        )

    def _pin(self, uri: str) -> Pinned | None:
        return self.pins.get(uri) or self.outlook.pin(uri)

    def _list(self, source: Source) -> None:
        uri, version, turn = source.uri, str(source.version), self.turn
        known = self._pin(uri)
        if known is None:
            flags = source.checked, source.binding, source.decisive
            self.pins[uri] = Pinned(
                self.handoff.id, "listed", uri, version, *flags, turn.author, turn.seq
            )
            return
        if (version, source.binding, source.decisive) != (
            known.version,
            known.binding,
            known.decisive,
        ):
            raise Refusal(
                "evidence_redefined",
                f"the source {shown(uri)} is already listed at version {shown(known.version)}, "
                f"with binding {canonical(known.binding)} and decisive "
                f"{canonical(known.decisive)}; a new version takes a recheck",
            )
        self._rest_on(known, source.checked)

    def _rest_on(self, pin: Pinned, checked: bool) -> None:
        """An inherited pin becomes this handoff's own, so only its holder can move it on."""
        if pin.handoff != self.handoff.id:
            pin = replace(pin, handoff=self.handoff.id, cause="listed", joined=0, seq=self.turn.seq)
            self.pins[pin.uri] = pin
        if checked and not pin.checked:
            self.pins[pin.uri] = replace(pin, checked=True, by=self.turn.author)

    def _state(self, claim: Claim) -> None:
        name = shown(claim.id)
        stated = digest_of(claim.kind, claim.text, sorted(claim.sources), claim.about, claim.value)
        known = self.claims.get(claim.id) or self.outlook.stored_claim(claim.id)
        if known is not None:
            _require_same(claim, stated, known)
            if claim.id in self.claims or self.outlook.holders_of(claim.id):
                return
        elif not claim.draft and claim.kind == "assumption":
            raise Refusal("assumption_is_draft", f"{name} is an assumption, so it is a draft")
        elif not claim.draft and not claim.sources:
            raise Refusal(
                "claim_unsourced", f"{name} is not a draft, so it must cite a listed source"
            )
        for uri in claim.sources if known is None else known.sources:
            if (pin := self._pin(uri)) is None:
                raise Refusal("claim_unsourced", f"{name} cites {shown(uri)}, which is not listed")
            self._rest_on(pin, checked=not claim.draft)
        if known is None:
            known = ClaimSet(
                self.outlook.case,
                claim.id,
                "stated",
                claim.kind,
                claim.text,
                tuple(claim.sources),
                claim.draft,
                claim.about,
                None if claim.value is None else canonical(claim.value),
                self.turn.author,
                stated,
            )
            self.turn.facts.append(known)
        self._hold(known)

    def _hold(self, claim: ClaimSet) -> None:
        self.claims[claim.claim] = claim
        self._look_for_rival(claim)

    def _look_for_rival(self, claim: ClaimSet) -> None:
        about = claim.about
        if about is None or claim.overruled_by:
            return
        rival = claim.disputes
        if claim.value is not None:
            if (positions := self._positions.get(about)) is None:
                positions = self._positions[about] = _two_positions(self.outlook.claims(about))
            rival = next((name for value, name in positions.items() if value != claim.value), None)
            if len(positions) < 2:
                positions.setdefault(claim.value, claim.claim)
        if rival is not None:
            self.contradicted.append(
                Contradicted(self.handoff.id, claim.case, about, claim.claim, rival)
            )

    def add_dispute(self, dispute: ClaimSet) -> None:
        self.turn.facts.append(dispute)
        self._hold(dispute)
        self._commit()

    def report_contradictions(self) -> None:
        """Those that an ancestor's new claim has opened with this handoff's own."""
        for about, claim_ids in self.own.claims_about.items():
            reported = set(self.own.contested.get(about, ()))
            for claim_id in claim_ids:
                if claim_id not in reported and (claim := self.outlook.stored_claim(claim_id)):
                    self._look_for_rival(claim)
            self.contradicted = [c for c in self.contradicted if c.rival not in reported]
            self.turn.facts += self.contradicted[:_REPORTS_MAX]
            self.contradicted = []
            if len(self.turn.facts) >= _REPORTS_MAX:
                return

    def require_sound(self) -> None:
        """Refuses while a decisive source has changed, or a contradiction is open."""
        for uri, pin in (self.outlook.pins | self.pins).items():
            if pin.decisive and (now := self.outlook.current_version(uri)) not in (
                None,
                pin.version,
            ):
                raise Refusal(
                    "source_changed",
                    f"the source {shown(uri)} has changed from version {shown(pin.version)} "
                    f"to {shown(now)}; read it again and send a recheck",
                )
        for about, sides in self.outlook.contradictions().items():
            names = ", ".join(shown(claim.claim) for claim in sides[:5])
            raise Refusal(
                "contradiction",
                f"the claims {names} disagree about {shown(about)}; the case's opener, "
                "an escalation party or admin must resolve it",
            )
        for new in self.contradicted:
            raise Refusal(
                "contradiction",
                f"your claim {shown(new.claim)} disagrees with {shown(new.rival)} about "
                f"{shown(new.about)}; send it in a progress event, so that it can be resolved",
            )

    def join_parent(self) -> None:
        if (parent_id := self.handoff.opened.parent) is None:
            return
        parent, seq = Gathering(self.turn, self.turn.state.handoffs[parent_id]), self.turn.seq
        for pin in (self.own.pins | self.pins).values():
            parent._join_pin(pin, self.handoff)
        for claim_id in (*self.own.claims, *self.claims):
            if not parent.outlook.holders_of(claim_id):
                claim = self.claims.get(claim_id) or self.outlook.stored_claim(claim_id)
                assert claim is not None
                parent._hold(claim)
        for text, point in (self.own.points | self.points).items():
            known = parent.own.points.get(text)
            if known is None or (known.settled_by and not point.settled_by):
                # A point that is opened again stays in sight of all who saw it settled.
                joined = seq if known is None else known.joined
                parent.points[text] = replace(point, handoff=parent_id, joined=joined)
        parent._commit(joined=seq)

    def _join_pin(self, pin: Pinned, child: Handoff) -> None:
        seq, known = self.turn.seq, self.outlook.pin(pin.uri)
        if known is None:
            self.pins[pin.uri] = replace(pin, handoff=self.handoff.id, cause="joined", joined=seq)
            return
        # The child's recheck stands for the parent only if it saw what the parent rests on.
        newer = pin.cause == "rechecked" and known.joined < child.seq and known.seq < pin.seq
        kept = pin if newer else known
        versions = (*known.other_versions, *pin.other_versions, *(() if newer else (pin.version,)))
        merged = replace(
            known,
            version=kept.version,
            by=kept.by,
            seq=kept.seq,
            checked=kept.checked or (pin.checked and pin.version == kept.version),
            binding=known.binding or pin.binding,
            decisive=known.decisive or pin.decisive,
            other_versions=tuple(v for v in dict.fromkeys(versions) if v != kept.version)[-16:],
        )
        if merged != known or known.handoff != self.handoff.id:
            self.pins[pin.uri] = replace(
                merged,
                handoff=self.handoff.id,
                cause="rechecked" if newer else "joined",
                joined=known.joined if known.handoff == self.handoff.id else seq,
            )


def _require_same(claim: Claim, stated: str, known: ClaimSet) -> None:
    name = shown(claim.id)
    as_it_stands = (known.kind, known.text, sorted(known.sources), known.about, known.value)
    as_sent = (
        claim.kind,
        claim.text,
        sorted(claim.sources),
        claim.about,
        None if claim.value is None else canonical(claim.value),
    )
    if stated != known.stated and as_sent != as_it_stands:
        raise Refusal(
            "evidence_redefined", f"the case already has a claim {name} with other content"
        )
    if known.draft and not claim.draft:
        raise Refusal("evidence_redefined", f"the claim {name} is a draft; only confirm lifts it")


def _two_positions(claims: Iterable[ClaimSet]) -> dict[str, str]:
    positions: dict[str, str] = {}
    for claim in claims:
        if claim.value is not None and not claim.overruled_by:
            positions.setdefault(claim.value, claim.claim)
            if len(positions) == 2:
                break
    return positions
