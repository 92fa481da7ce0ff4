"""One pass over the ledger, one over what was seen outside it, and then the two compared."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from batonlog_events import facts as f
from batonlog_events.envelope import Seal
from batonlog_events.keys import public_bytes
from batonlog_events.ledger import UNSEALED, Entry
from batonlog_events.protocol import Push
from batonlog_service.chaos.checker.chain import verified
from batonlog_service.chaos.checker.custody import Custody
from batonlog_service.chaos.checker.evidence import Evidence, items_received
from batonlog_service.chaos.checker.gate import Gate
from batonlog_service.chaos.checker.report import Report
from batonlog_service.chaos.checker.rights import Event, Party, Rights
from batonlog_service.chaos.checker.tables import Tables, canonical, gist, read_json

# Refused before its ID was looked at, so it is no first verdict.
_RESERVES_NO_ID = ("agent_revoked", "key_retired", "unknown_agent", "internal_error")
_WITH_EVIDENCE = ("progress", "forward", "complete")


@dataclass
class History:
    """Each iterable is read once, so it may stream from disk."""

    workspace: str
    service_key: bytes
    ledger: Iterable[bytes]
    # Who received each push.
    pushes: Iterable[tuple[str, Push]] = ()
    # Case and key, once for each time that the target was hit. None if there was no target.
    hits: Iterable[tuple[str, str]] | None = None
    # Handoffs by state and signed events by outcome, as an auditor's SQL counted them.
    audited: Mapping[str, int] | None = None
    # The faults have stopped, and every deadline has had time to pass.
    settled: bool = True
    # Author and ID of events that the broker acknowledged to one sender, in that order.
    stored: Iterable[tuple[str, str]] = ()
    # By nonce, when the broker first stored an event, where that is known on the ledger's clock.
    arrivals: Mapping[bytes, int] = field(default_factory=dict)


def judge(history: History, report: Report | None = None) -> Report:
    report = report or Report()
    with closing(Tables()) as tables:
        reading = _Reading(report, tables, history.arrivals)
        for record in verified(history.ledger, history.workspace, history.service_key, report):
            if record.resumed:
                reading.custody.resumed_at = record.time
            for report.seq, entry in enumerate(record.entries, record.first_seq):
                seal = None if entry.seal == UNSEALED else record.seals[entry.seal]
                reading.read(entry, seal, record.time)
        report.seq = 0
        if history.settled:
            still_open = list(reading.custody.open)
            report.require("progress", not still_open, len(still_open), "open:", still_open[:3])
        if history.audited is not None:
            counted = reading.totals + Counter(w.state for w in reading.custody.open.values())
            report.require("audit", counted == history.audited, history.audited, "not", counted)
        for agent, push in history.pushes:
            _note_push(tables, agent, push)
        for hit in history.hits or ():
            report.effects += 1
            tables.add("hits", *hit)
        for author, event_id in history.stored:
            tables.add("stored", hash((author, event_id)), f"{event_id} of {author}")
        tables.judge(report, without="one_effect" if history.hits is None else None)
        reading.evidence.judge_deliveries()
    return report


def _move(move: Any, result: Any) -> int:
    """Takes the ledger's `Moved`, or a client's `Change`."""
    value = result if result is None else canonical(read_json(canonical(result)))
    return hash((move.handoff, move.state, move.epoch, move.responsible, value))


def _note_push(tables: Tables, agent: str, push: Push) -> None:
    for answered in push.verdicts:
        verdict, nonce = answered.verdict, hash(bytes.fromhex(answered.nonce))
        event, who = hash((agent, verdict.id)), f"{agent}, for {verdict.id},"
        tables.add("heard", event, gist(verdict), verdict.seq, nonce, verdict.go, who)
        for task in answered.tasks:
            tables.add("received", task.handoff, items_received(task.brief))
    for change in push.changes:
        what = f"{change.handoff} {change.state} at epoch {change.epoch}"
        tables.add("told", _move(change, change.result), what)


class _Reading:
    def __init__(self, report: Report, tables: Tables, arrivals: Mapping[bytes, int]) -> None:
        self._report, self._tables = report, tables
        self._rights = Rights(report)
        self.custody = Custody(report, self._rights, arrivals)
        self.evidence = Evidence(report, tables)
        self._gate = Gate(report, self._rights, self.evidence)
        self.totals: Counter[str] = Counter()
        self._just_revoked = False

    def read(self, entry: Entry, seal: Seal | None, now: int) -> None:
        report, verdict = self._report, entry.verdict
        if seal is None:
            self._facts(entry, "", {}, now)
            return
        if self._just_revoked:
            self._just_revoked = False
            self.custody.require_all_answerable()
        report.events += 1
        self.totals[verdict.outcome] += 1
        report.require("no_crash", verdict.code != "internal_error", "a rule raised")
        event = self._note_entry(entry, seal)
        if verdict.duplicate:
            report.situations["duplicate"] += 1
            report.require("repeat", not entry.facts, "a duplicate changed something")
        elif verdict.outcome == "applied":
            report.situations[event["type"]] += 1
            self._apply(entry, seal, event, now)
        else:
            report.situations[verdict.code] += 1
            if verdict.code in ("stale_epoch", "handoff_closed"):
                self.custody.refused(seal.author, event, seal.nonce(entry.position))
            work = self.custody.open.get(entry.handoff or "")
            if work and verdict.code == "approval_required" and verdict.digest:
                self._gate.ask_approval(work, event, verdict.digest)
            self._facts(entry, seal.author, event, now)
            # A forward over the hop limit is refused, and its evidence is kept.
            if work and verdict.code == "hop_limit" and entry.type == "forward":
                self.evidence.gather(work, event)

    def _note_entry(self, entry: Entry, seal: Seal) -> Event:
        verdict = entry.verdict
        try:
            event: Event = read_json(entry.body)
            content = canonical({**event, "trace": None, "parent_epoch": None})
        except (ValueError, TypeError, RecursionError):
            event, content = {}, entry.body
        reserves = verdict.id is not None and verdict.code not in _RESERVES_NO_ID
        self._tables.add(
            "entries",
            self._report.seq,
            hash((seal.author, verdict.id)) if reserves else None,
            hash(content),
            gist(verdict),
            hash(seal.nonce(entry.position)),
            bool(verdict.go),
            verdict.duplicate,
            verdict.outcome == "conflict",
        )
        return event

    def _apply(self, entry: Entry, seal: Seal, event: Event, now: int) -> None:
        author, kind, evidence = seal.author, event["type"], self.evidence
        self._rights.apply(author, seal.key, event, now)
        work = self.custody.open.get(entry.handoff or "")
        if event.get("epoch") is not None and entry.handoff is not None:
            self.custody.held(author, entry.handoff, event["epoch"], kind)
        if kind == "offer":
            work = self.custody.offer(author, event)
        elif kind == "source":
            evidence.set_source(event["uri"], event["version"])
        elif kind == "revoke":
            self._just_revoked = True
        elif kind == "approve":
            self._gate.approve(author, event, now)
        elif kind == "effect" and work:
            used = [fact.approval for fact in entry.facts if type(fact) is f.EffectSet]
            self._gate.effect(work, author, event, next(filter(None, used), ""), now)
        elif kind == "confirm" and work:
            evidence.mark(work.case, event["claim"], "confirmed")
        self._facts(entry, author, event, now)
        if work is None:
            return
        if kind == "offer":
            evidence.offered(work)
        elif kind in _WITH_EVIDENCE:
            evidence.gather(work, event)
        if kind == "progress":
            self.custody.renew(work, now)
        elif kind == "complete":
            evidence.require_sound(work, "a completion")
            evidence.completed(work)

    def _facts(self, entry: Entry, author: str, event: Event, now: int) -> None:
        kind, custody = entry.type, self.custody
        for fact in entry.facts:
            if type(fact) is f.Moved:
                self._report.situations[fact.cause] += 1
                result = event.get("result") if fact.state == "completed" else None
                self._tables.add("moves", _move(fact, result))
                custody.move(fact, kind, author, event, now)
                if fact.handoff not in custody.open:
                    self.totals[fact.state] += 1
            elif type(fact) is f.Pinned and (work := custody.open.get(fact.handoff)):
                self.evidence.pin(work, fact, kind)
            elif type(fact) is f.EffectSet and kind != "redeem":
                run = self._report.seq, fact.status, event.get("idempotent", False)
                self._tables.add("runs", fact.case, fact.key, *run)
            elif type(fact) is f.ClaimSet and fact.cause == "stated" and fact.draft:
                self.evidence.mark(fact.case, fact.claim, "draft")
            elif type(fact) is f.Resolved and kind == "resolve":
                for claim in fact.overruled:
                    self.evidence.mark(fact.case, claim, "lost")
            elif type(fact) is f.AgentSet and kind == "founding":
                self._rights.agents[fact.name] = Party(public_bytes(fact.key), [])
