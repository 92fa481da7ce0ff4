"""What agents ask the service, and what it sends to their inboxes. All of it is JSON."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Raw, Struct, field
from msgspec.structs import force_setattr

from batonlog_events.brief import ReceivedBrief, Scope, Strict
from batonlog_events.facts import Phase
from batonlog_events.limits import DOCUMENT_BYTES_MAX, DOCUMENT_PIECE_BYTES, MIB, Digest, Id, Uri
from batonlog_events.verdict import Verdict

PieceIndex = Annotated[int, Meta(ge=0, lt=DOCUMENT_BYTES_MAX // DOCUMENT_PIECE_BYTES)]
Limit = Annotated[int, Meta(ge=1, le=100_000)]

# A push larger than this comes in parts, each marked by its first byte.
PUSH_PART_BYTES = MIB
PART_FIRST, PART_MORE, PART_LAST = b"(", b"+", b")"


class BaseQuery(Strict, tag_field="query", frozen=True):
    pass


class ShowQuery(BaseQuery, tag="show", frozen=True):
    handoff: Id


class StandingQuery(BaseQuery, tag="standing", frozen=True):
    """The latest `Change` of each, in order; null where the asker is party to no such handoff.

    With large results the answer stops early; ask again for the rest.
    """

    handoffs: Annotated[Sequence[Id], Meta(max_length=1000)]


class InboxQuery(BaseQuery, tag="inbox", frozen=True):
    limit: Limit = 1000


class ApprovalsQuery(BaseQuery, tag="approvals", frozen=True):
    limit: Limit = 1000
    handoff: Id | None = None


class DocumentQuery(BaseQuery, tag="document", frozen=True):
    """One version of a document, the latest by default; by case ID or by a handoff in it."""

    name: Id
    handoff: Id | None = None
    case: Id | None = None
    version: Annotated[int, Meta(ge=1)] | None = None


class CanQuery(BaseQuery, tag="can", frozen=True):
    action: Uri
    object: Uri
    agent: Id | None = None
    handoff: Id | None = None


class AgentsQuery(BaseQuery, tag="agents", frozen=True):
    pass


class GrantsQuery(BaseQuery, tag="grants", frozen=True):
    pass


class StatusQuery(BaseQuery, tag="status", frozen=True):
    pass


class AuditQuery(BaseQuery, tag="audit", frozen=True):
    """For auditors and admin. The projector gives `request` its meaning."""

    request: Any


class PutPiece(Strict, tag_field="op", tag="put", frozen=True):
    digest: Digest
    index: PieceIndex
    data: Annotated[bytes, Meta(max_length=DOCUMENT_PIECE_BYTES)]


class SealUpload(Strict, tag_field="op", tag="seal", frozen=True):
    digest: Digest
    size: Annotated[int, Meta(ge=0, le=DOCUMENT_BYTES_MAX)]


class GetPiece(Strict, tag_field="op", tag="get", frozen=True):
    index: PieceIndex


class BlobQuery(BaseQuery, tag="blob", frozen=True):
    """Moves a document's bytes. To read one, `document` must name it."""

    request: Any
    document: DocumentQuery | None = None


Query = (
    ShowQuery | StandingQuery | InboxQuery | ApprovalsQuery | DocumentQuery | CanQuery
    | AgentsQuery | GrantsQuery | StatusQuery | AuditQuery | BlobQuery
)  # fmt: skip


class View(Struct, gc=False):
    """In a view the service may put stored JSON, as `Raw`, where a value is declared."""


class Line(View):
    kind: Literal["ask", "answer", "note", "forward"]
    by: str
    text: str


class LateResult(View):
    by: str
    epoch: int
    result: Any


class EffectView(View):
    handoff: str
    key: str
    action: str
    object: str
    by: str
    run: int
    in_doubt: bool
    # Who must see to it while it is in doubt.
    owner: str


class HandoffView(View):
    id: str
    # Who signed the offer.
    author: str
    state: Phase
    responsible: str
    sender: str
    recipient: str
    holder: str | None
    epoch: int
    attempt: int
    hops: int
    case: str
    parent: str | None
    brief: ReceivedBrief
    result: Any
    draft: bool
    reason: str | None
    # Milliseconds since the Unix epoch: its last move, and its next unless someone acts.
    changed_at: int
    deadline: int | None
    scope: Sequence[Scope]
    escalate_to: Sequence[str]
    dialogue: Sequence[Line]
    late_results: Sequence[LateResult]
    open_children: Sequence[str]
    unsettled_effects: Sequence[EffectView]
    # The digests of its effects that nobody has approved or denied yet.
    awaiting_approval: Sequence[str]


class Assignment(View, omit_defaults=True):
    """All that the new holder needs, sent along with an accept's `go`."""

    handoff: str
    epoch: int
    attempt: int
    author: str
    case: str
    brief: ReceivedBrief
    parent: str | None = None
    scope: Sequence[Scope] = ()
    dialogue: Sequence[Line] = ()
    # Why it was offered again or escalated, if it was.
    reason: str | None = None
    trace: str | None = None


WithBrief = TypeVar("WithBrief", Assignment, HandoffView)


def attributed(view: WithBrief) -> WithBrief:
    """A brief travels as it was offered, so its receiver tells it whose it is."""
    force_setattr(view.brief, "author", view.author)
    return view


class Change(View, omit_defaults=True):
    """A handoff has moved. Its sender is told, and a holder who did not cause it."""

    handoff: str
    cause: str
    state: Phase
    responsible: str
    recipient: str
    epoch: int
    reason: str | None = None
    result: Any = None
    draft: bool = False
    # The question while it waits, or the answer that it has just got.
    text: str | None = None


class Alert(View, omit_defaults=True):
    """Something that a holder's work depends on has changed."""

    kind: Literal["source_changed", "contradiction", "resolved", "approved", "denied"]
    handoffs: Sequence[str]
    # The source's URI, what the contradiction is about, or the effect's key.
    subject: str
    version: str | None = None


class ApprovalView(View):
    handoff: str
    case: str
    key: str
    digest: str
    action: str
    object: str
    args: Any
    sources: dict[str, str]
    requested_by: str
    roles: Sequence[str]


class InboxItem(View):
    kind: Literal["offer", "held", "question", "contradiction", "doubt", "approval"]
    handoff: str
    sender: str
    state: Phase
    epoch: int
    # The start of the goal, question or subject.
    text: str


class DocumentView(View):
    case: str
    name: str
    version: int
    digest: str
    size: int
    media_type: str | None
    by: str


class Check(View):
    check: str
    passed: bool
    code: str
    message: str
    grants: Sequence[str] = ()


class Permission(View):
    allowed: bool
    approval_roles: Sequence[str]
    checks: Sequence[Check]


class AgentView(View):
    name: str
    key: str
    roles: Sequence[str]
    accepts_from: Sequence[str]
    revoked: bool


class GrantView(View):
    grant: str
    to: str
    action: str
    object: str
    may: Literal["do", "delegate"]
    approval: str | None
    expires_at: int | None


class StatusView(View):
    workspace: str
    records: int
    seq: int
    head: str
    time: int
    agents: int
    open_handoffs: int
    overdue: int
    effects_in_doubt: int
    pending_approvals: int


class Rows(View):
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Answered(View, omit_defaults=True):
    """A verdict, for the call with this nonce (in hex)."""

    nonce: str
    verdict: Verdict
    tasks: Sequence[Assignment] = ()


class Reply(View, omit_defaults=True):
    """A value, or a refusal's code and message.

    A take that found nothing gets null. A message sent again to ask for its verdicts gets, under
    its first nonce, the intake sequence that the aggregator will read next.
    """

    nonce: str
    value: Raw = Raw(b"null")
    code: str = "ok"
    message: str = ""


class Push(View, omit_defaults=True):
    # Tells it from anything else that the broker can be made to drop into an inbox.
    batonlog: Literal[1]
    verdicts: list[Answered] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    # Something is on offer, or otherwise new in this agent's inbox.
    hint: bool = False
    # Why messages on this agent's subjects were passed over. They have no verified session.
    unreadable: list[Verdict] = field(default_factory=list)


class Delegated(Struct):
    """A query that the aggregator has authenticated and allowed, for another process to serve."""

    author: str
    # Where the answer goes, and the nonce that it must carry.
    inbox: str
    nonce: str
    # The answer must take in the ledger at least up to here.
    seq: int
    request: Any
    document: DocumentView | None = None


def push_parts(push: bytes) -> list[bytes]:
    if len(push) <= PUSH_PART_BYTES:
        return [push]
    parts = [push[at : at + PUSH_PART_BYTES] for at in range(0, len(push), PUSH_PART_BYTES)]
    marks = [PART_FIRST, *[PART_MORE] * (len(parts) - 2), PART_LAST]
    return [mark + part for mark, part in zip(marks, parts, strict=True)]
