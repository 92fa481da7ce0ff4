"""Who is told what about an entry. Nothing in an outbox leaves before its record is on disk."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from batonlog_events import facts as f
from batonlog_events import views
from batonlog_events.envelope import Seal
from batonlog_events.ledger import Entry
from batonlog_events.limits import DOCUMENT_PREFIX
from batonlog_events.protocol import Alert, Answered, Push, Reply
from batonlog_events.rules import access
from batonlog_events.rules.effects import make_permit
from batonlog_events.state import ROLE_PREFIX, State, case_key, source_key
from batonlog_events.subjects import EVERY_SESSION
from batonlog_events.verdict import Verdict

# The holder knows of these: it caused them, or they leave its work as it was.
_NO_NEWS_TO_HOLDER = frozenset(
    {
        "accepted", "asked", "completed", "failed", "forwarded", "retried", "released",
        "declined", "adopted", "sender_revoked", "offerer_revoked",
    }
)  # fmt: skip


class _Target(msgspec.Struct):
    handoff: str | None = None
    key: str = ""


class Outbox:
    def __init__(self, state: State) -> None:
        self.state = state
        self._pushes: defaultdict[tuple[str, str], Push] = defaultdict(lambda: Push(1))
        # Addresses with something newly on offer.
        self.offered: set[str] = set()

    def pushes(self) -> Iterator[tuple[str, str, Push]]:
        for (agent, session), push in self._pushes.items():
            # A revoked agent still hears why it is refused, but no more news.
            if session != EVERY_SESSION or not self.state.is_revoked(agent):
                yield agent, session, push

    def reply(self, seal: Seal, reply: Reply) -> None:
        self._pushes[seal.author, seal.session].replies.append(reply)

    def unreadable(self, agent: str, verdict: Verdict) -> None:
        self._pushes[agent, EVERY_SESSION].unreadable.append(verdict)

    def hint(self, address: str) -> None:
        for name in self.state.members.get(address) or (address,):
            if not name.startswith(ROLE_PREFIX):
                self._pushes[name, EVERY_SESSION].hint = True

    def verdict(self, seal: Seal, nonce: bytes, verdict: Verdict) -> None:
        answered = Answered(nonce.hex(), verdict)
        self._pushes[seal.author, seal.session].verdicts.append(answered)
        if verdict.go or verdict.code == "effect_done":
            self._enrich(answered, seal.author, nonce)

    def _enrich(self, answered: Answered, author: str, nonce: bytes) -> None:
        state, verdict = self.state, answered.verdict
        # As first sent: a repeat has the same content, but need not be a valid event.
        assert verdict.id is not None
        target = msgspec.json.decode(state.body(author, verdict.id), type=_Target)
        if verdict.handoffs is not None or verdict.epoch is not None:
            taken = [(t.handoff, t.epoch) for t in verdict.handoffs or ()] or [
                (target.handoff or "", verdict.epoch or 0)
            ]
            answered.tasks = [
                views.assignment(state, handoff)
                for name, epoch in taken
                if (handoff := state.open.get(name)) and access.holds(handoff, author, epoch)
            ]
        elif target.handoff is not None and verdict.go:
            permit = make_permit(target.handoff, target.key, nonce)
            answered.verdict = replace(verdict, permit=permit)
        elif target.handoff is not None:
            run = state.effects[case_key(state.handoffs[target.handoff].opened.case, target.key)]
            assert run.settled_by is not None and run.settled_event is not None
            result = views.content(state, run.settled_by, run.settled_event).result
            answered.verdict = replace(verdict, result=result)

    def news(self, entry: Entry) -> None:
        """Call this once the entry's facts are in the state."""
        for fact in entry.facts:
            if type(fact) is f.Moved:
                self._moved(fact)
            elif type(fact) in _OF_INTEREST:
                self._other(fact)

    def _moved(self, status: f.Moved) -> None:
        cause = status.cause
        if status.state == "offered" and not status.not_before:
            self.offered.add(status.recipient)
        if cause == "offered" or cause == "renewed" or cause == "rested":
            return
        change = views.change(self.state, self.state.handoffs[status.handoff], status)
        self._pushes[status.sender, EVERY_SESSION].changes.append(change)
        if cause not in _NO_NEWS_TO_HOLDER and status.holder not in (None, status.sender):
            assert status.holder is not None
            self._pushes[status.holder, EVERY_SESSION].changes.append(change)

    def _other(self, fact: f.Fact) -> None:
        state = self.state
        match fact:
            case f.SourceSet():
                self._source_changed("", fact.uri, fact.version)
            case f.DocumentAdded():
                self._source_changed(fact.case, DOCUMENT_PREFIX + fact.name, str(fact.version))
            case f.Contradicted():
                self._alert("contradiction", self._with_descendants(fact.handoff), fact.about)
                if case := state.case(fact.case):
                    self.hint(case.opener)
            case f.Resolved():
                *_, root = state.lineage(state.handoffs[fact.handoff])
                self._alert("resolved", self._with_descendants(root.id), fact.about)
            case f.ApprovalSet(status="pending"):
                for role in fact.roles:
                    self.hint(ROLE_PREFIX + role)
            case f.ApprovalSet(status="approved" | "denied"):
                self._alert(fact.status, [fact.handoff], fact.key)

    def _with_descendants(self, handoff_id: str) -> list[str]:
        return [handoff_id, *self.state.descendants(handoff_id)]

    def _source_changed(self, case: str, uri: str, version: str) -> None:
        state, behind = self.state, []
        for name in state.citing.get(source_key(case, uri), ()):
            evidence = state.open[name].evidence
            if evidence and evidence.pins[uri].version != version:
                behind.append(name)
        behind.sort(key=lambda name: state.open[name].seq)
        # Descendants with a pin of their own are listed above, or not affected.
        for name in behind:
            for child in state.children.get(name, ()):
                evidence = state.open[child].evidence
                if not (evidence and uri in evidence.pins):
                    behind.append(child)
        self._alert("source_changed", behind, uri, version)

    def _alert(
        self, kind: Any, handoff_ids: Iterable[str], subject: str, version: str | None = None
    ) -> None:
        by_holder: defaultdict[str, list[str]] = defaultdict(list)
        for name in handoff_ids:
            handoff = self.state.open.get(name)
            if handoff and handoff.status.state in f.HELD and handoff.status.holder:
                by_holder[handoff.status.holder].append(name)
        for holder, names in by_holder.items():
            self._pushes[holder, EVERY_SESSION].alerts.append(Alert(kind, names, subject, version))


_OF_INTEREST = {f.SourceSet, f.DocumentAdded, f.Contradicted, f.Resolved, f.ApprovalSet}
