"""What auditors ask of the projector, as the `request` of an `AuditQuery`."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from batonlog_events.brief import Strict
from batonlog_events.limits import Count, Id, Name, Seconds


class Request(Strict, tag_field="op", frozen=True, kw_only=True):
    # Of several projectors, the one that answered before.
    projector: Name | None = None
    # Less time than the service would allow.
    seconds: Seconds | None = None


class Sql(Request, tag="sql", frozen=True):
    """Answered by `Rows`, or with `pages` by the first `Page`."""

    sql: str
    params: dict[str, Any] | list[Any] | None = None
    pages: Literal["json", "arrow"] | None = None


class Ready(Request, tag="question", frozen=True):
    """A ready question, answered by `Rows`."""

    name: str
    params: dict[str, Any] = field(default_factory=dict)
    limit: Count | None = None


class Snapshot(Request, tag="snapshot", frozen=True):
    """Answered by the first `Page`."""


class NextPage(Request, tag="page", frozen=True):
    """The first page had the number 0. With no number, the reader wants no more."""

    cursor: str
    number: Count | None = None


class Tables(Request, tag="tables", frozen=True):
    """Answered by a list of `Table`."""


class Why(Request, tag="why", frozen=True):
    """Answered by a `Graph`: of an effect or a claim, else of the result; or of the event `seq`."""

    handoff: Id | None = None
    effect: Id | None = None
    claim: Id | None = None
    seq: Count | None = None

    def __post_init__(self) -> None:
        named = [value for value in (self.effect, self.claim, self.seq) if value is not None]
        if len(named) > 1 or (self.handoff is None) == (self.seq is None):
            raise ValueError("give a handoff, with at most one of `effect` and `claim`; or `seq`")


class ShowAt(Request, tag="show", frozen=True):
    """Answered by a `HandoffView`."""

    handoff: Id
    at: Count | Annotated[datetime, Meta(tz=True)]


class Wait(Request, tag="wait", frozen=True):
    """Answered by a `Position` once there is an event beyond `after`, or after `seconds`."""

    after: Count


class Records(Request, tag="records", frozen=True):
    """Answered by the next few of the ledger's records as they are stored, up to `last`."""

    first: Annotated[int, Meta(ge=1, le=2**53)]
    last: Count


class SignHead(Request, tag="checkpoint", frozen=True):
    """Answered by a `Checkpoint`."""


class Rebuild(Request, tag="rebuild", frozen=True):
    """Answered by a `Position`."""


class Locate(Request, tag="position", frozen=True):
    """Answered by a `Position` at once, however far behind the projections are."""


AnyRequest = (
    Sql | Ready | Snapshot | NextPage | Tables | Why | ShowAt | Wait | Records | SignHead | Rebuild
    | Locate
)  # fmt: skip
