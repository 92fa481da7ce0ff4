"""The HTTP API's parameters, bodies and limits. Its handlers and its OpenAPI both use these."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta

from batonlog_events import protocol as p
from batonlog_events.brief import Strict
from batonlog_events.limits import MESSAGE_EVENTS_MAX, MIB, Id
from batonlog_events.verdict import Verdict
from batonlog_service.doors.calls import WAIT_SECONDS_MAX

PREFIX = "/v1"
BATCH_BYTES_MAX = 8 * MIB
BATCH_EVENTS_MAX = MESSAGE_EVENTS_MAX
STREAMS_PER_AGENT_MAX = 64

Wait = Annotated[
    float, Meta(ge=0, le=WAIT_SECONDS_MAX, description="Seconds to hold the request, at most.")
]
Place = Annotated[
    str,
    Meta(
        pattern=r"^(0|[1-9][0-9]{0,14}\.[0-9]{1,9})\Z",
        description="The ID of the last event that you got; 0 for the ledger's beginning.",
    ),
]


class NoParameters(Strict, frozen=True):
    pass


class InboxParameters(Strict, frozen=True):
    limit: p.Limit = 1000
    wait: Wait = 0


class HandoffParameters(Strict, frozen=True):
    wait: Wait = 0


class StreamParameters(Strict, frozen=True):
    after: Place | None = None
    handoff: Annotated[Id, Meta(description="Follow only this one.")] | None = None


class Published(Verdict, omit_defaults=True, gc=False):
    """A verdict, and the work that an accept has won."""

    tasks: Sequence[p.Assignment] = ()


class Problem(Published, omit_defaults=True, kw_only=True, gc=False):
    """RFC 9457, with a verdict's fields as extensions. `code` says what went wrong."""

    type: Literal["about:blank"]
    title: str
    status: int
    detail: str


class Move(p.Change, omit_defaults=True, kw_only=True):
    """The data of a `change` event. Results and questions are not in it: get the handoff."""

    seq: int
    # Milliseconds since the Unix epoch.
    time: int
