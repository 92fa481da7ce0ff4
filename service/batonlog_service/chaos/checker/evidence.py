"""P5 and P6: what a brief must still say on arrival, and when its evidence must stop the work.

Where a sibling's work has joined an ancestor, what a handoff sees depends on timing. Those
entries are left unjudged, so that a finding is never a matter of opinion.
"""

import msgspec

from batonlog_events.brief import ReceivedBrief
from batonlog_events.facts import Pinned
from batonlog_service.chaos.checker.custody import Work
from batonlog_service.chaos.checker.report import Report
from batonlog_service.chaos.checker.rights import Event
from batonlog_service.chaos.checker.tables import Tables, canonical

_encode, _decode = msgspec.json.encode, msgspec.json.Decoder(set[tuple[str, str]]).decode


def items_received(brief: ReceivedBrief) -> bytes:
    items = [("goal", brief.goal), ("next_step", "" if brief.forwarded_by else brief.next_step)]
    items += [("point", text) for text in brief.open_points]
    items += [("point", settled.point) for settled in brief.settled_points]
    for source in brief.sources:
        items += [("source", source.uri), *[("binding", source.uri)] * source.binding]
    for claim in brief.claims:
        items += [("claim", f"{claim.id}: {claim.text}"), *[("draft", claim.id)] * claim.draft]
    return _encode(items)


def _items_given(work: Work) -> bytes:
    items = [(name, work.offer["brief"][name]) for name in ("goal", "next_step")]
    for above in work.lineage():
        brief = above.offer["brief"]
        items += [("point", text) for text in brief.get("open_points", ())]
        for source in brief.get("sources", ()):
            items += [("source", source["uri"])]
            items += [("binding", source["uri"])] * source.get("binding", False)
        for claim in above.claims.values():
            items += [("claim", f"{claim['id']}: {claim['text']}")]
            items += [("draft", claim["id"])] * claim.get("draft", True)
    return _encode(items)


class Evidence:
    def __init__(self, report: Report, tables: Tables) -> None:
        self._require, self._tables = report.require, tables

    def mark(self, case: str, name: str, mark: str) -> None:
        self._tables.db.execute("INSERT OR IGNORE INTO marks VALUES (?, ?, ?)", (case, name, mark))

    def is_marked(self, case: str, name: str, mark: str) -> bool:
        query = "SELECT 1 FROM marks WHERE case_id = ? AND name = ? AND mark = ?"
        return self._tables.db.execute(query, (case, name, mark)).fetchone() is not None

    def set_source(self, uri: str, version: object) -> None:
        self._tables.db.execute("DELETE FROM marks WHERE case_id = '' AND name = ?", (uri,))
        self.mark("", uri, str(version))

    def _is_current(self, pin: Pinned) -> bool:
        query = "SELECT mark FROM marks WHERE case_id = '' AND name = ?"
        return self._tables.db.execute(query, (pin.uri,)).fetchone() in (None, (pin.version,))

    def gather(self, work: Work, given: Event) -> None:
        """`given` is a brief, or an event that carries evidence. Its pins have been noted."""
        for claim in given.get("claims", ()):
            work.claims.setdefault(claim["id"], claim)
        for source in given.get("sources", ()):
            uri, version = source["uri"], str(source["version"])
            pins = [pin for above in work.lineage() if (pin := above.pins.get(uri))]
            kept = any(pin.version == version for pin in pins) and (
                any(pin.decisive for pin in pins) or not source.get("decisive", True)
            )
            self._require("sources", kept, uri, "was listed, and is not pinned as listed")

    def offered(self, work: Work) -> None:
        self.gather(work, work.offer["brief"])
        self._tables.add("briefs", work.offer["handoff"], work.case, _items_given(work))

    def pin(self, work: Work, pin: Pinned, kind: str | None) -> None:
        if (before := work.pins.get(pin.uri)) and before.version != pin.version:
            allowed = kind in ("recheck", "complete")
            self._require("sources", allowed, pin.uri, "was pinned anew without a recheck")
        work.pins[pin.uri] = pin

    def completed(self, work: Work) -> None:
        if work.parent is not None:
            work.parent.joined_claims |= work.joined_claims | work.claims

    def require_sound(self, work: Work, kind: str) -> None:
        name, pins, claims = work.offer["handoff"], dict(work.pins), dict(work.joined_claims)
        for above in work.lineage():
            pins, claims = above.pins | pins, above.claims | claims
        for pin in pins.values():
            if pin.decisive and (pin.handoff == name or not pin.joined):
                self._require("sources", self._is_current(pin), kind, "on", name, "with", pin.uri)
        values: dict[str, bytes] = {}
        for claim in claims.values():
            about, value = claim.get("about"), claim.get("value")
            if about and value is not None and not self.is_marked(work.case, claim["id"], "lost"):
                agrees = values.setdefault(about, canonical(value)) == canonical(value)
                self._require("contradiction", agrees, kind, "on", name, "about", about)

    def require_confirmed(self, work: Work, claim_id: str) -> None:
        stated = [
            claim
            for above in work.lineage()
            if (claim := above.claims.get(claim_id) or above.joined_claims.get(claim_id))
        ]
        firm = self.is_marked(work.case, claim_id, "confirmed") or (
            stated and not self.is_marked(work.case, claim_id, "draft")
        )
        self._require("confirmed", firm, "an effect in", work.case, "relies on", claim_id)

    def judge_deliveries(self) -> None:
        self._tables.flush()
        for handoff, case, given, received in self._tables.db.execute("SELECT * FROM deliveries"):
            arrived = _decode(received)
            lost = [
                (kind, name)
                for kind, name in _decode(given) - arrived
                if not (kind == "next_step" and (kind, "") in arrived)
                and not (kind == "draft" and not self._stays_draft(case, name))
            ]
            self._require("brief", not lost, handoff, "arrived without", sorted(lost))

    def _stays_draft(self, case: str, claim: str) -> bool:
        return self.is_marked(case, claim, "draft") and not self.is_marked(case, claim, "confirmed")
