"""What decisions leave behind. Replay and the projections read these, and decide nothing.

Facts are stored as arrays, so a field may only be added at the end, with a default.
Times are milliseconds since the Unix epoch, on the ledger's clock.
"""

from typing import Literal

from msgspec import Struct

from batonlog_events.brief import ClaimKind

Phase = Literal[
    "offered", "accepted", "waiting", "completed", "failed", "returned", "cancelled", "aborted"
]
HELD = frozenset({"accepted", "waiting"})
OPEN = HELD | {"offered"}


class Stored(Struct, array_like=True, gc=False):
    """Anything written to the ledger or the local store. It never takes part in a cycle."""


class Founded(Stored, tag="founded"):
    workspace: str
    service_key: str


class Conflicted(Stored, tag="conflicted"):
    kind: Literal["event", "handoff", "effect", "document", "grant"]
    key: str
    original_seq: int
    differs: list[str]


class AgentSet(Stored, tag="agent"):
    """An agent as it stands after a change."""

    name: str
    cause: Literal["registered", "configured", "rotated", "revoked"]
    key: str
    roles: tuple[str, ...] = ()
    accepts_from: tuple[str, ...] = ()

    @property
    def revoked(self) -> bool:
        return self.cause == "revoked"


class Terms(Stored):
    accept_within_ms: int
    complete_within_ms: int
    escalate_to: tuple[str, ...]
    fallback: Literal["return", "abort"]
    max_hops: int
    attempts: int
    backoff_ms: int
    scope: tuple[tuple[str, str], ...]


class Opened(Stored, tag="opened"):
    """A handoff begins. Its brief stays in the offer, which `author` and `event` name."""

    handoff: str
    case: str
    parent: str | None
    author: str
    event: str
    # None stands for the defaults of this ledger format, `DEFAULT_TERMS`.
    terms: Terms | None


DEFAULT_TERMS = Terms(86_400_000, 86_400_000, (), "return", 32, 3, 500, ())


class Moved(Stored, tag="moved"):
    """A handoff's whole standing after a step of its life."""

    handoff: str
    cause: str
    state: Phase
    responsible: str
    # Who gets the result: the offer's author, the parent's later holder, or admin.
    sender: str
    recipient: str
    # Who is responsible whenever it is on offer.
    offerer: str
    hops: int
    accept_by: int
    # The holder at this epoch, also after it has stopped holding.
    holder: str | None = None
    epoch: int = 0
    attempt: int = 0
    escalations: int = 0
    complete_by: int = 0
    lease_ms: int = 0
    lease_until: int = 0
    not_before: int = 0
    reason: str | None = None


class Declined(Stored, tag="declined"):
    handoff: str
    by: str


class Said(Stored, tag="said"):
    """An event whose text belongs to the handoff's story. The text stays in the event."""

    handoff: str
    kind: Literal["ask", "answer", "note", "forward", "result", "late_result"]
    by: str
    event: str


class CaseOpened(Stored, tag="case_opened"):
    """A case with an ID of its own. Otherwise a root handoff stands for its case."""

    case: str
    opener: str


class CaseAborted(Stored, tag="case_aborted"):
    case: str
    opener: str


class SourceSet(Stored, tag="source"):
    uri: str
    version: str


class DocumentAdded(Stored, tag="document"):
    case: str
    name: str
    version: int
    digest: str
    size: int
    media_type: str | None
    by: str
    seq: int


class Pinned(Stored, tag="pinned"):
    """The version of a source that a handoff rests on."""

    handoff: str
    cause: Literal["listed", "rechecked", "confirmed", "joined"]
    uri: str
    version: str
    checked: bool
    binding: bool
    decisive: bool
    by: str
    seq: int
    # Here and below: the `seq` at which a child brought this entry, or 0.
    joined: int = 0
    other_versions: tuple[str, ...] = ()


class ClaimSet(Stored, tag="claim"):
    """A case's claim as it stands after a change."""

    case: str
    claim: str
    cause: Literal["stated", "confirmed", "redrafted", "overruled"]
    kind: ClaimKind
    text: str
    sources: tuple[str, ...]
    draft: bool
    about: str | None
    # Canonical JSON.
    value: str | None
    by: str
    # Digest of the claim as first stated, by which a repetition is known.
    stated: str
    confirmed_by: str | None = None
    overruled_by: str | None = None
    disputes: str | None = None


class ClaimHeld(Stored, tag="claim_held"):
    handoff: str
    claim: str
    joined: int = 0


class PointSet(Stored, tag="point"):
    handoff: str
    text: str
    by: str
    joined: int = 0
    settled_by: str | None = None
    reason: str | None = None


class Contradicted(Stored, tag="contradicted"):
    handoff: str
    case: str
    about: str
    claim: str
    rival: str


class Resolved(Stored, tag="resolved"):
    handoff: str
    case: str
    about: str
    keep: str
    overruled: tuple[str, ...]


class GrantSet(Stored, tag="grant"):
    grant: str
    to: str
    action: str
    object: str
    may: Literal["do", "delegate"]
    approval: str | None
    expires_at: int | None
    event: str
    seq: int
    revoked: bool = False


class Consent(Stored):
    by: str
    roles: tuple[str, ...]
    expires_at: int
    seq: int


class ApprovalSet(Stored, tag="approval"):
    """A request for approval as it stands. The arguments stay in the effect event."""

    digest: str
    status: Literal["pending", "approved", "denied", "used"]
    handoff: str
    case: str
    key: str
    action: str
    object: str
    sources: tuple[tuple[str, str], ...]
    roles: tuple[str, ...]
    by: str
    event: str
    seq: int
    consents: tuple[Consent, ...] = ()
    denied_by: str | None = None


class EffectSet(Stored, tag="effect"):
    """One run of an effect as it stands, and all that allowed it. `seq` names the run."""

    case: str
    key: str
    status: Literal["started", "done", "not_done"]
    handoff: str
    epoch: int
    action: str
    object: str
    by: str
    event: str
    seq: int
    go_until: int
    grants: tuple[str, ...]
    approval: str | None
    sources: tuple[tuple[str, str], ...]
    relies_on: tuple[str, ...]
    redeemed_by: str | None = None
    settled_by: str | None = None
    settled_event: str | None = None


Fact = (
    Founded | Conflicted | AgentSet | Opened | Moved | Declined | Said | CaseOpened
    | CaseAborted | SourceSet | DocumentAdded | Pinned | ClaimSet | ClaimHeld | PointSet
    | Contradicted | Resolved | GrantSet | ApprovalSet | EffectSet
)  # fmt: skip
