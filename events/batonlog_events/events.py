"""The events that agents publish. Each docstring says who may send it and what it does."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta

from batonlog_events.brief import Brief, Claim, Scope, Source, SourceVersion, Strict
from batonlog_events.limits import (
    ACCEPT_COUNT_MAX,
    DOCUMENT_BYTES_MAX,
    GO_SECONDS_MAX,
    Address,
    Attempts,
    Backoff,
    Count,
    Digest,
    Hops,
    Id,
    Name,
    Seconds,
    Text,
    Uri,
    Version,
)

Names = Annotated[Sequence[Name], Meta(max_length=256)]
Addresses = Annotated[Sequence[Address], Meta(max_length=1000)]
PublicKey = Annotated[str, Meta(pattern=r"^U[A-Z2-7]{55}\Z")]


class Base(Strict, tag_field="type", frozen=True, kw_only=True):
    id: Id
    # A W3C traceparent. It is not content: a repeat may carry another.
    trace: Annotated[str, Meta(max_length=512)] | None = None


class OnHandoff(Base, frozen=True, kw_only=True):
    handoff: Id


class ByHolder(OnHandoff, frozen=True, kw_only=True):
    epoch: Count


class WithEvidence(ByHolder, frozen=True, kw_only=True):
    open_points: Sequence[Text] = ()
    sources: Sequence[Source] = ()
    claims: Sequence[Claim] = ()


class Offer(OnHandoff, tag="offer", frozen=True, kw_only=True):
    """Offer work to an agent or to `role:NAME`. With `parent`, only by the parent's holder."""

    to: Address
    brief: Brief
    case: Id | None = None
    parent: Id | None = None
    parent_epoch: Count | None = None
    scope: Annotated[Sequence[Scope], Meta(max_length=1000)] = ()
    accept_within: Seconds | None = None
    complete_within: Seconds | None = None
    escalate_to: Names = ()
    fallback: Literal["return", "abort"] | None = None
    max_hops: Hops | None = None
    attempts: Attempts | None = None
    backoff: Backoff | None = None

    def __post_init__(self) -> None:
        if (self.parent is None) != (self.parent_epoch is None):
            raise ValueError("`parent` and `parent_epoch` go together")


class Accept(Base, tag="accept", frozen=True, kw_only=True):
    """Take one handoff offered to you, or with `max` the oldest ones. Act only on `go`."""

    handoff: Id | None = None
    max: Annotated[int, Meta(ge=1, le=ACCEPT_COUNT_MAX)] | None = None
    lease: Seconds | None = None

    def __post_init__(self) -> None:
        if (self.handoff is None) == (self.max is None):
            raise ValueError("give either `handoff` or `max`")


class Decline(OnHandoff, tag="decline", frozen=True, kw_only=True):
    """Turn down an offer. With `epoch`, the holder turns down what it has just accepted."""

    reason: str
    epoch: Count | None = None


class Progress(WithEvidence, tag="progress", frozen=True, kw_only=True):
    """The holder renews its lease, and may add a note or evidence."""

    note: str | None = None


class Ask(ByHolder, tag="ask", frozen=True, kw_only=True):
    """The holder asks the sender a question, and waits."""

    text: Text


class Answer(OnHandoff, tag="answer", frozen=True, kw_only=True):
    """The sender answers the holder's question."""

    text: Text


class Forward(WithEvidence, tag="forward", frozen=True, kw_only=True):
    """The holder offers the work onward. The result still goes to the sender."""

    to: Address
    next_step: Text


class Complete(WithEvidence, tag="complete", frozen=True, kw_only=True):
    """The holder delivers the result."""

    result: Any
    draft: bool = False


class Fail(ByHolder, tag="fail", frozen=True, kw_only=True):
    """The holder gives up: for good, for another attempt, or to the escalation party."""

    reason: str
    retry: bool = False
    escalate: bool = False


class Release(ByHolder, tag="release", frozen=True, kw_only=True):
    """The holder gives the work back to be offered again, without spending an attempt."""

    reason: str


class Cancel(OnHandoff, tag="cancel", frozen=True, kw_only=True):
    """The sender or admin calls a handoff off, and its open children with it."""

    reason: str


class SetSource(Base, tag="source", frozen=True, kw_only=True):
    """Admin, or an agent granted `source.publish` on the URI, names its current version."""

    uri: Uri
    version: Version


class Recheck(ByHolder, tag="recheck", frozen=True, kw_only=True):
    """The holder has read a source's current version, and says whether its claims hold."""

    uri: Uri
    version: Version
    holds: bool


class Confirm(ByHolder, tag="confirm", frozen=True, kw_only=True):
    """The holder lifts a draft, on the strength of sources that it has checked."""

    claim: Id
    sources: Annotated[Sequence[SourceVersion], Meta(min_length=1)]


class Dispute(OnHandoff, tag="dispute", frozen=True, kw_only=True):
    """The holder (with `epoch`) or the sender contests a claim until it is resolved."""

    claim: Id
    reason: Text
    epoch: Count | None = None


class Resolve(OnHandoff, tag="resolve", frozen=True, kw_only=True):
    """The case's opener, an escalation party or admin decides a contradiction."""

    about: Id
    keep: Id
    reason: Text


class Settle(OnHandoff, tag="settle", frozen=True, kw_only=True):
    """The holder (with `epoch`) or the sender closes an open point, with a reason."""

    point: Text
    reason: Text
    epoch: Count | None = None


class Document(Base, tag="document", frozen=True, kw_only=True):
    """Add a version of a case's document: its opener by `case`, others by `handoff`."""

    name: Id
    version: Annotated[int, Meta(ge=1, le=2**53)]
    digest: Digest
    size: Annotated[int, Meta(ge=0, le=DOCUMENT_BYTES_MAX)]
    media_type: Id | None = None
    case: Id | None = None
    handoff: Id | None = None
    epoch: Count | None = None

    def __post_init__(self) -> None:
        if (self.case is None) == (self.handoff is None):
            raise ValueError("give either `case` or `handoff`")


class Grant(Base, tag="grant", frozen=True, kw_only=True):
    """Admin lets an agent or role do an action on objects, or only delegate it."""

    grant: Id
    to: Address
    action: Uri
    object: Uri
    may: Literal["do", "delegate"] = "do"
    approval: Name | None = None
    expires_in: Seconds | None = None


class RevokeGrant(Base, tag="revoke_grant", frozen=True, kw_only=True):
    """Admin withdraws a grant."""

    grant: Id


class Effect(ByHolder, tag="effect", frozen=True, kw_only=True):
    """The holder asks leave for one outside action. Act only on `go`, within `within` seconds."""

    key: Id
    action: Uri
    object: Uri
    args: Any
    relies_on: Sequence[Id] = ()
    # The target ignores a second call with the same idempotency key, so a doubt may be run again.
    idempotent: bool = False
    within: Annotated[float, Meta(gt=0, le=GO_SECONDS_MAX)] = GO_SECONDS_MAX


class Approve(OnHandoff, tag="approve", frozen=True, kw_only=True):
    """A member of the approval role, outside the handoff's chain, allows one exact effect."""

    key: Id
    digest: Id
    expires_in: Seconds = 3600.0


class Deny(OnHandoff, tag="deny", frozen=True, kw_only=True):
    """A member of the approval role refuses one exact effect, for good."""

    key: Id
    digest: Id
    reason: str | None = None


class EffectResult(OnHandoff, tag="effect_result", frozen=True, kw_only=True):
    """Who ran an effect, the sender, an escalation party or admin records whether it happened."""

    key: Id
    status: Literal["done", "not_done"]
    result: Any = None
    # The `seq` of the effect, so that a late report can't settle a later run of the key.
    run: Count | None = None


class Redeem(Base, tag="redeem", frozen=True, kw_only=True):
    """A tool host with the role `guard` uses up a permit for the call that it was shown."""

    permit: Annotated[str, Meta(max_length=8192)]
    action: Uri
    object: Uri
    args: Any


class Register(Base, tag="register", frozen=True, kw_only=True):
    """Admin adds an agent. With `accepts_from` it takes offers only from those."""

    name: Name
    key: PublicKey
    roles: Names = ()
    accepts_from: Addresses = ()


class Configure(Base, tag="configure", frozen=True, kw_only=True):
    """Admin replaces an agent's roles, or whom it takes offers from."""

    name: Name
    roles: Names | None = None
    accepts_from: Addresses | None = None


class Rotate(Base, tag="rotate", frozen=True, kw_only=True):
    """Admin gives an agent a new key. The old one stops working."""

    name: Name
    key: PublicKey


class Revoke(Base, tag="revoke", frozen=True, kw_only=True):
    """Admin removes an agent for good."""

    name: Name


Event = (
    Offer | Accept | Decline | Progress | Ask | Answer | Forward | Complete | Fail | Release
    | Cancel | SetSource | Recheck | Confirm | Dispute | Resolve | Settle | Document | Grant
    | RevokeGrant | Effect | Approve | Deny | EffectResult | Redeem | Register | Configure
    | Rotate | Revoke
)  # fmt: skip

EVENT_TYPES: dict[str, type[Base]] = {cls.__struct_config__.tag: cls for cls in get_args(Event)}
TYPE_NAMES: dict[type[Base], str] = {cls: name for name, cls in EVENT_TYPES.items()}
