"""P1 and P4: who has each open handoff, and whether each move was one that the promises allow."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from batonlog_events.facts import Moved, Pinned
from batonlog_service.chaos.checker.report import Report
from batonlog_service.chaos.checker.rights import Event, Rights

_HELD = ("accepted", "waiting")
_GIVEN_UP = {"returned", "aborted", "cancelled"}
_NEXT = {
    "new": {"offered"},
    "offered": {"offered", "accepted"} | _GIVEN_UP,
    **{state: {"offered", *_HELD, "completed", "failed"} | _GIVEN_UP for state in _HELD},
}
_DAY_SECONDS, _GRACE_MS_MAX = 86_400, 30_000


@dataclass(slots=True)
class Work:
    """An open handoff."""

    offer: Event
    case: str
    parent: "Work | None"
    # Its author and its forwarders.
    chain: list[str]
    recipient: str
    responsible: str
    state: str = "new"
    epoch: int = 0
    holder: str | None = None
    escalations: int = 0
    # By kind: since when it has been running, and for how many seconds.
    deadlines: dict[str, tuple[int, float]] = field(default_factory=dict)
    pins: dict[str, Pinned] = field(default_factory=dict)
    claims: dict[str, Event] = field(default_factory=dict)
    joined_claims: dict[str, Event] = field(default_factory=dict)

    def lineage(self) -> Iterator["Work"]:
        work: Work | None = self
        while work is not None:
            yield work
            work = work.parent


class Custody:
    def __init__(self, report: Report, rights: Rights, arrivals: Mapping[bytes, int]) -> None:
        self._arrivals = arrivals
        # By handoff, holder and epoch: the deadline that ended the hold. Only with `arrivals`.
        self._lapsed: dict[tuple[str, str | None, int], int] = {}
        self._require, self._rights = report.require, rights
        self.open: dict[str, Work] = {}
        self.resumed_at = 0

    def held(self, author: str, handoff: str, epoch: int, kind: str) -> Work | None:
        work = self.open.get(handoff)
        holds = work and work.state in _HELD and (work.holder, work.epoch) == (author, epoch)
        self._require("fenced", holds, "applied:", kind, "by", author, "on", handoff, "at", epoch)
        return work

    def offer(self, author: str, event: Event) -> Work:
        name, parent = event["handoff"], None
        if event.get("parent") is not None:
            parent = self.held(author, event["parent"], event["parent_epoch"], "a child's offer")
        self._require("lifecycle", name not in self.open, name, "was opened twice")
        case = parent.case if parent else event.get("case") or name
        work = self.open[name] = Work(event, case, parent, [author], event["to"], author)
        return work

    def renew(self, work: Work, now: int) -> None:
        if lease := work.deadlines.get("lease"):
            work.deadlines["lease"] = now, lease[1]

    def refused(self, author: str, event: Event, nonce: bytes) -> None:
        if (arrived := self._arrivals.get(nonce)) and (
            due := self._lapsed.get((event.get("handoff", ""), author, event.get("epoch", 0)))
        ):
            self._require("in_time", arrived >= due, event["id"], "was", due - arrived, "ms early")

    def require_all_answerable(self) -> None:
        for name, work in self.open.items():
            alive = work.responsible in self._rights.agents
            self._require("responsible", alive, "the revoked", work.responsible, "has", name)

    def move(self, move: Moved, kind: str | None, author: str, event: Event, now: int) -> None:
        name, state, require = move.handoff, move.state, self._require
        work = self.open.get(name)
        require("lifecycle", work and state in _NEXT[work.state], name, "became", state)
        if work is None:
            return
        if kind == "timer" and move.cause != "rested":
            due = self._due(work)
            require("deadline", now >= due, name, "was", move.cause, due - now, "ms early")
            if self._arrivals and work.state in _HELD:
                self._lapsed[name, work.holder, work.epoch] = due
        if state in ("completed", "failed"):
            asked = "complete" if state == "completed" else "fail"
            by_holder = (kind, author, event.get("handoff")) == (asked, work.holder, name)
            require("lifecycle", by_holder, name, "became", state, "without its holder")
        if kind == "accept":
            self._accept(work, move, author, event, now)
        else:
            stays = move.epoch == work.epoch and (work.state in _HELD or state not in _HELD)
            require("one_holder", stays, name, "changed hands without an accept")
        if move.cause in ("escalated", "returned", "aborted"):
            self._escalate(work, move)
        elif move.cause == "forwarded":
            work.recipient = event["to"]
            work.chain.append(author)
            work.deadlines.clear()
        if state == "offered" and (work.state != "offered" or move.cause == "escalated"):
            work.deadlines.pop("lease", None)
            work.deadlines["accept"] = now, work.offer.get("accept_within") or _DAY_SECONDS
        self._name_responsible(work, move, author)
        work.state = state
        if state not in _NEXT:
            del self.open[name]

    def _accept(self, work: Work, move: Moved, author: str, event: Event, now: int) -> None:
        fair = work.state == "offered" and self._rights.answers_to(author, work.recipient)
        fair = fair and move.epoch == work.epoch + 1
        self._require("one_holder", fair, author, "took", move.handoff, "while", work.state)
        work.holder, work.epoch = author, move.epoch
        work.deadlines.pop("accept", None)
        within = work.offer.get("complete_within") or _DAY_SECONDS
        work.deadlines.setdefault("complete", (now, within))
        if lease := event.get("lease"):
            work.deadlines["lease"] = now, lease

    def _escalate(self, work: Work, move: Moved) -> None:
        parties = work.offer.get("escalate_to", [])
        while work.escalations < len(parties) and (
            parties[work.escalations] not in self._rights.agents
        ):
            work.escalations += 1
        if work.escalations < len(parties):
            work.recipient = parties[work.escalations]
            work.escalations += 1
            right = (move.state, move.recipient) == ("offered", work.recipient)
        else:
            right = move.state == (
                "aborted" if work.offer.get("fallback") == "abort" else "returned"
            )
        work.deadlines.clear()
        self._require("next_owner", right, move.handoff, "was", move.cause, "to", move.recipient)

    def _name_responsible(self, work: Work, move: Moved, author: str) -> None:
        if move.state in _HELD:
            wanted = work.holder
        elif move.state != "offered":
            wanted = move.sender
        elif move.cause in ("offered", "forwarded"):
            wanted = author
        else:
            wanted = work.recipient if move.cause == "escalated" else move.offerer
        named = work.responsible = move.responsible
        self._require("responsible", named == wanted, named, "has", move.handoff, "not", wanted)

    def _due(self, work: Work) -> int:
        lengths = ((since, int(seconds * 1000)) for since, seconds in work.deadlines.values())
        return min(
            max(since + length, self.resumed_at + min(length, _GRACE_MS_MAX))
            for since, length in lengths
        )
