"""The evidence that one handoff can see.

That is its own and its ancestors', by reference. The exception is what a sibling brought to an
ancestor after this branch began: work done side by side does not depend on who finishes first.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from batonlog_events.facts import ClaimSet, Pinned, PointSet
from batonlog_events.state import Evidence, Handoff, State, case_key, source_key

_NO_HORIZON = 2**63


class Layer(NamedTuple):
    handoff: str
    evidence: Evidence
    # Entries joined at this `seq` or later are out of sight.
    horizon: int


class Outlook:
    def __init__(self, state: State, handoff: Handoff) -> None:
        self.state, self.handoff, self.case = state, handoff, handoff.opened.case
        # Nearest first.
        self.layers: list[Layer] = []
        horizon = _NO_HORIZON
        for above in state.lineage(handoff):
            if above.evidence is not None:
                self.layers.append(Layer(above.id, above.evidence, horizon))
            horizon = above.seq

    def stored_claim(self, claim_id: str) -> ClaimSet | None:
        return self.state.claims.get(case_key(self.case, claim_id))

    def holders_of(self, claim_id: str) -> list[str]:
        """The handoffs in sight that hold a claim, nearest first."""
        return [
            name
            for name, evidence, horizon in self.layers
            if evidence.claims.get(claim_id, _NO_HORIZON) < horizon
        ]

    def claim(self, claim_id: str) -> ClaimSet | None:
        return self.stored_claim(claim_id) if self.holders_of(claim_id) else None

    def claims(self, about: str | None = None) -> Iterator[ClaimSet]:
        """Oldest first."""
        ids = {
            claim_id: None
            for _, evidence, horizon in reversed(self.layers)
            for claim_id in (
                evidence.claims if about is None else evidence.claims_about.get(about, ())
            )
            if evidence.claims[claim_id] < horizon
        }
        return (self.state.claims[case_key(self.case, claim_id)] for claim_id in ids)

    def pin(self, uri: str) -> Pinned | None:
        found = None
        for _, evidence, horizon in reversed(self.layers):
            if (pin := evidence.pins.get(uri)) and pin.joined < horizon:
                found = _over(pin, found)
        return found

    @cached_property
    def pins(self) -> dict[str, Pinned]:
        pins: dict[str, Pinned] = {}
        for _, evidence, horizon in reversed(self.layers):
            for uri, pin in evidence.pins.items():
                if pin.joined < horizon:
                    pins[uri] = _over(pin, pins.get(uri))
        return pins

    def current_version(self, uri: str) -> str | None:
        return self.state.sources.get(source_key(self.case, uri))

    def points(self) -> list[PointSet]:
        """A point is open while any handoff in sight has it open."""
        points: dict[str, PointSet] = {}
        for _, evidence, horizon in reversed(self.layers):
            for text, point in evidence.points.items():
                if point.joined < horizon and (text not in points or points[text].settled_by):
                    points[text] = point
        return list(points.values())

    def sides(self, about: str) -> list[ClaimSet]:
        """The standing claims on a subject, if they disagree; otherwise nothing."""
        claims = [claim for claim in self.claims(about) if not claim.overruled_by]
        valued = [claim for claim in claims if claim.value is not None]
        sides = valued if len({claim.value for claim in valued}) > 1 else []
        for dispute in claims:
            target = self.claim(dispute.disputes) if dispute.disputes else None
            if target is not None and not target.overruled_by:
                sides += [claim for claim in (target, dispute) if claim not in sides]
        return sides

    def contradictions(self) -> dict[str, list[ClaimSet]]:
        subjects = {about: None for layer in self.layers for about in layer.evidence.contested}
        return {about: sides for about in subjects if (sides := self.sides(about))}


def _over(near: Pinned, far: Pinned | None) -> Pinned:
    """The nearer pin names the version, but can't make a source count for less."""
    if far is None or (far.binding <= near.binding and far.decisive <= near.decisive):
        return near
    return replace(
        near, binding=near.binding or far.binding, decisive=near.decisive or far.decisive
    )
