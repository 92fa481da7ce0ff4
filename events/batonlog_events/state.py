"""All that the rules know: stored tables, and indexes of open work derived from them."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from msgspec import field

from batonlog_events.facts import (
    DEFAULT_TERMS,
    OPEN,
    AgentSet,
    ApprovalSet,
    ClaimSet,
    DocumentAdded,
    EffectSet,
    GrantSet,
    Moved,
    Opened,
    Pinned,
    PointSet,
    Said,
    Stored,
    Terms,
)
from batonlog_events.limits import DOCUMENT_PREFIX
from batonlog_events.patterns import PatternIndex
from batonlog_events.schedule import Schedule
from batonlog_events.table import EmptyStore, SeenEvents, Store, Table

ADMIN = "admin"
# The built-in agent that carries routes through their steps.
ROUTER = "batonlog-router"
ROLE_PREFIX = "role:"
# Rows in memory have no order of their own: it changes with shelving and restarts.
BY_AGE = attrgetter("seq")


class Evidence(Stored):
    """What one handoff holds itself. What it inherits stays with its ancestors."""

    pins: dict[str, Pinned] = field(default_factory=dict)
    # Claim ID to the `seq` at which a child brought it, or 0.
    claims: dict[str, int] = field(default_factory=dict)
    points: dict[str, PointSet] = field(default_factory=dict)
    claims_about: dict[str, list[str]] = field(default_factory=dict)
    # Subject to the claims on it that have been reported as contradicted.
    contested: dict[str, list[str]] = field(default_factory=dict)


class Handoff(Stored):
    opened: Opened
    status: Moved
    seq: int
    # Its place in the queue: the `seq` at which it last came on offer.
    queued_seq: int = 0
    holders: tuple[str, ...] = ()
    # Senders and recipients other than the first sender and the present recipient.
    former: tuple[str, ...] = ()
    declined: tuple[str, ...] = ()
    story: tuple[Said, ...] = ()
    evidence: Evidence | None = None
    # Bytes of evidence and dialogue, for the limit.
    weight: int = 0
    changed_at: int = 0

    @property
    def id(self) -> str:
        return self.opened.handoff

    @property
    def terms(self) -> Terms:
        return self.opened.terms or DEFAULT_TERMS

    @property
    def is_open(self) -> bool:
        return self.status.state in OPEN

    @property
    def forwarders(self) -> list[str]:
        return [said.by for said in self.story if said.kind == "forward"]


class Case(Stored):
    opener: str
    aborted_seq: int = 0


class Workspace(Stored):
    name: str = ""
    service_key: str = ""
    resumed_at: int = 0


def event_key(author: str, event_id: str) -> str:
    return f"{author} {event_id}"


def case_key(case: str, name: str) -> str:
    return f"{len(case)}:{case}{name}"


def document_key(case: str, name: str, version: int) -> str:
    return case_key(case, f"{version} {name}")


def source_key(case: str, uri: str) -> str:
    """Documents are sources within their case alone."""
    return case_key(case, uri) if uri.startswith(DOCUMENT_PREFIX) else f":{uri}"


def _always(row: object) -> bool:
    return True


# Dicts stand in for sets, so that iteration is the same on every run.
Keys = dict[str, None]
GrantsByObject = PatternIndex[dict[str, GrantSet]]


class State:
    def __init__(self, store: Store | None = None) -> None:
        store = store or EmptyStore()
        self.about = Table("about", Workspace, store, _always)
        self.agents = Table("agents", AgentSet, store, _always)
        # Every public key that was ever registered, and whose it was.
        self.keys = Table("keys", str, store, _always)
        self.seen = SeenEvents(store)
        self.handoffs = Table("handoffs", Handoff, store, lambda row: row.status.state in OPEN)
        self.cases = Table("cases", Case, store)
        self.sources = Table("sources", str, store)
        self.documents = Table("documents", DocumentAdded, store)
        self.claims = Table("claims", ClaimSet, store)
        self.grants = Table("grants", GrantSet, store, lambda row: not row.revoked)
        self.approvals = Table("approvals", ApprovalSet, store, self._awaits_use)
        self.effects = Table("effects", EffectSet, store, lambda row: row.status == "started")
        self.tables: list[Table[Any]] = [t for t in vars(self).values() if isinstance(t, Table)]
        self.workspace = self.about.get("") or Workspace()

        self.open: dict[str, Handoff] = {}
        # Offers by recipient, oldest first; and those that rest between attempts.
        self.queues: defaultdict[str, OrderedDict[str, Handoff]] = defaultdict(OrderedDict)
        self.resting: defaultdict[str, OrderedDict[str, Handoff]] = defaultdict(OrderedDict)
        # What each agent holds; who is asked a question where; what has had a contradiction.
        self.held: defaultdict[str, dict[str, Handoff]] = defaultdict(dict)
        self.questions: dict[str, Keys] = {}
        self.contested: Keys = {}
        self.open_counts: defaultdict[str, int] = defaultdict(int)
        self.children: dict[str, Keys] = {}
        # Open roots that were added to a case with another ID than their own.
        self.roots: dict[str, Keys] = {}
        self.citing: dict[str, Keys] = {}
        self.members: dict[str, Keys] = {}
        self.current_keys: dict[str, bytes] = {}
        self.grants_to: defaultdict[str, PatternIndex[GrantsByObject]] = defaultdict(
            lambda: PatternIndex(lambda: PatternIndex(dict))
        )
        # Keys of effects with no result, by handoff and by case, action and object.
        self.running_in: dict[str, Keys] = {}
        self.running_on: dict[tuple[str, str, str], Keys] = {}
        self.approvals_in: dict[str, Keys] = {}
        self.schedule = Schedule()
        # Handoffs that a change elsewhere may have overtaken. No event is decided before them.
        self.unsettled: OrderedDict[str, None] = OrderedDict()

    def _awaits_use(self, approval: ApprovalSet) -> bool:
        return approval.digest in self.approvals_in.get(approval.handoff, ())

    def body(self, author: str, event_id: str) -> bytes:
        return self.seen[event_key(author, event_id)].body

    def lineage(self, handoff: Handoff) -> Iterator[Handoff]:
        """The handoff, then its parent, and so on to the root."""
        yield handoff
        while (parent := handoff.opened.parent) is not None:
            handoff = self.handoffs[parent]
            yield handoff

    def descendants(self, handoff_id: str) -> list[str]:
        found = list(self.children.get(handoff_id, ()))
        for child in found:
            found.extend(self.children.get(child, ()))
        return found

    def case(self, case_id: str) -> Case | None:
        if case := self.cases.get(case_id):
            return case
        root = self.handoffs.get(case_id)
        return Case(root.opened.author) if root and root.opened.case == case_id else None

    def is_revoked(self, name: str) -> bool:
        return name not in self.current_keys
