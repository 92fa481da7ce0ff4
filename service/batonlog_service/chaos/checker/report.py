"""The named checks, how often each had something to judge, and what broke them."""

from collections import Counter
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

CHECKS = {
    "lifecycle": "P1: a handoff is offered, accepted, then completed, and its end is final",
    "one_holder": "P1: only a recipient takes an offer, and each accept raises the epoch by one",
    "responsible": "P1: one named, unrevoked party is responsible, as the state says",
    "one_go": "P1: only the call that was applied is told to go",
    "repeat": "P2: an identical repeat changes nothing and gets the first verdict",
    "conflict": "P2: other content under a used ID is a conflict",
    "verdict_kept": "P3: every verdict that a client got is in the ledger, unchanged",
    "intake_kept": "P3: what the broker has acknowledged is decided, in its sender's order",
    "news_kept": "P3: every move and result that a client was told of is in the ledger",
    "no_crash": "P3: the service never fails by itself",
    "fenced": "P4: only the holder, at its epoch, acts on a handoff",
    "deadline": "P4: no timer fires before its deadline, or in the grace after an outage",
    "in_time": "P4: what the broker had stored before a deadline still counts after it",
    "next_owner": "P4: escalation goes to the next unrevoked party, and then to the fallback",
    "progress": "P4: once the faults stop, every call is answered and every handoff ends",
    "brief": "P5: a holder gets the goal, sources, claims, drafts and open points as given",
    "sources": "P6: no effect or completion rests on a changed decisive source",
    "contradiction": "P6: no effect or completion passes an open contradiction",
    "identity": "P7: an applied event is signed with the current key of an unrevoked agent",
    "rights": "P7: an action rests on the agent's own grant, and on one for all the chain",
    "scope": "P8: an effect lies within its handoff's scope",
    "confirmed": "P8: an effect relies on no draft",
    "approval": "P8: an effect that needs approval uses up one for exactly that call",
    "one_start": "P8: a key starts again only after it was recorded as not done",
    "one_effect": "P8: the target is hit at most once for a key, and only after a go",
    "record": "P9: records form one signed chain, and each event is provably its author's",
    "audit": "P9: SQL agrees with the ledger, and an export verifies offline",
}
# A run in which one of these never happened has not put the promises to the test.
SITUATIONS = (
    "completed", "lease_lapsed", "escalated", "forwarded", "duplicate", "id_conflict", "revoke",
    "stale_epoch", "source_changed", "contradiction", "not_granted", "approval_required",
    "effect_done", "effect",
)  # fmt: skip
_EXAMPLES_MAX = 20


@dataclass
class Report:
    events: int = 0
    effects: int = 0
    judged: Counter[str] = field(default_factory=Counter)
    broken: Counter[str] = field(default_factory=Counter)
    # Applied events by type, refusals by code, and the service's moves by cause.
    situations: Counter[str] = field(default_factory=Counter)
    examples: list[str] = field(default_factory=list)
    # The entry that is being judged.
    seq: int = 0

    @property
    def violations(self) -> int:
        return self.broken.total()

    def require(self, check: str, holds: object, *about: object) -> None:
        self.judged[check] += 1
        if not holds:
            self.fail(check, " ".join(map(str, about)) + f" (seq {self.seq})" * bool(self.seq))

    def fail(self, check: str, finding: str) -> None:
        self.broken[check] += 1
        if len(self.examples) < _EXAMPLES_MAX and self.broken[check] <= 3:
            self.examples.append(f"{CHECKS.get(check, check)}. But: {finding}")

    def add(self, other: "Report") -> None:
        self.events += other.events
        self.effects += other.effects
        self.judged += other.judged
        self.broken += other.broken
        self.situations += other.situations
        self.examples += other.examples[: _EXAMPLES_MAX - len(self.examples)]

    def require_traffic(self, events_min: int) -> None:
        if self.events < events_min:
            self.fail("too little traffic", f"{self.events} events, of {events_min} needed")

    def require_coverage(self, without: tuple[str, ...] = ()) -> None:
        """A check that had nothing to judge has not passed."""
        if skipped := [name for name in CHECKS if not self.judged[name] and name not in without]:
            self.fail("skipped checks", ", ".join(skipped))
        if missing := [name for name in SITUATIONS if not self.situations[name]]:
            self.fail("too little traffic", f"the run never saw {', '.join(missing)}")

    def summary(self, faults: Counter[str]) -> dict[str, Any]:
        """A real fault is named with what it struck, as in "kill nats"."""
        targets = Counter(target for kind in faults.elements() for target in kind.split()[1:])
        return {
            "faults": faults.total(),
            "faults_by_kind": dict(sorted(faults.items())),
            **({"faults_by_target": dict(targets.most_common())} if targets else {}),
            "events": self.events,
            "effects": self.effects,
            "judged": {name: self.judged[name] for name in CHECKS},
            "violations_by_check": dict(self.broken),
            "violations": self.violations,
        }


@dataclass
class Outcome:
    """Of one seed."""

    report: Report
    ledger: list[bytes]
    faults: Counter[str] = field(default_factory=Counter)
    steps: int = 0

    @property
    def fingerprint(self) -> int:
        return int.from_bytes(sha256(b"".join(self.ledger)).digest()[:8])
