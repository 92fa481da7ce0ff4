"""P7 and P8: all that must have held at the moment when an effect was allowed."""

from batonlog_service.chaos.checker.custody import Work
from batonlog_service.chaos.checker.evidence import Evidence
from batonlog_service.chaos.checker.report import Report
from batonlog_service.chaos.checker.rights import Event, Rights, covers
from batonlog_service.chaos.checker.tables import canonical


def _call(work: Work, effect: Event) -> bytes:
    return canonical([work.case, *(effect[name] for name in ("key", "action", "object", "args"))])


class Gate:
    def __init__(self, report: Report, rights: Rights, evidence: Evidence) -> None:
        self._require, self._rights, self._evidence = report.require, rights, evidence
        # By digest, the call that was refused for want of approval, and who has consented.
        self._asked: dict[str, bytes] = {}
        self._consents: dict[str, list[tuple[str, float]]] = {}

    def ask_approval(self, work: Work, effect: Event, digest: str) -> None:
        self._asked[digest] = _call(work, effect)

    def approve(self, author: str, event: Event, now: int) -> None:
        call, until = self._asked.get(event["digest"]), now + event.get("expires_in", 3600) * 1000
        self._require("approval", call, author, "approved what nobody asked for")
        self._consents.setdefault(event["digest"], []).append((author, until))

    def effect(self, work: Work, author: str, event: Event, digest: str, now: int) -> None:
        """`digest` names the approval that the ledger says was used, if any."""
        rights, require = self._rights, self._require
        name, action, target = event["handoff"], event["action"], event["object"]
        require("rights", rights.may_do(author, action, target, now), author, "did", action, target)
        grants = [
            g for g in rights.grants(author, action, target, now) if g.get("may") != "delegate"
        ]
        chain = {party for above in work.lineage() for party in above.chain}
        for party in sorted(chain):
            grants += (theirs := rights.grants(party, action, target, now))
            require("rights", theirs, party, "passed on", name, "with no grant for", target)
        for above in work.lineage():
            inside = any(covers(scope, action, target) for scope in above.offer.get("scope", ()))
            require("scope", inside, action, target, "on", name)
        self._evidence.require_sound(work, "an effect")
        for claim_id in event.get("relies_on", ()):
            self._evidence.require_confirmed(work, claim_id)
        if roles := {grant["approval"] for grant in grants if grant.get("approval")}:
            self._use_approval(digest, _call(work, event), roles, chain | {author}, now)

    def _use_approval(
        self, digest: str, call: bytes, roles: set[str], insiders: set[str], now: int
    ) -> None:
        consents = self._consents.pop(digest, []) if self._asked.pop(digest, None) == call else []
        for role in sorted(roles):
            given = any(
                now <= until and by not in insiders and self._rights.answers_to(by, f"role:{role}")
                for by, until in consents
            )
            self._require("approval", given, call.decode(), "ran without", role)
