"""What a rule is given, and where it leaves its answer."""

from typing import Any

from batonlog_events.facts import Fact
from batonlog_events.state import State
from batonlog_events.verdict import Verdict


class Turn:
    __slots__ = ("author", "body", "details", "facts", "now", "seq", "share", "state")

    def __init__(
        self,
        state: State,
        author: str,
        now: int,
        seq: int = 0,
        body: bytes = b"",
        share: int | None = None,
    ) -> None:
        self.state, self.author, self.now, self.seq, self.body = state, author, now, seq, body
        # For a worker's take: the most that it gets, so that others waiting get some too.
        self.share = share
        self.facts: list[Fact] = []
        # Further fields of the verdict.
        self.details: dict[str, Any] = {}


class Repeated(Exception):
    """Raised by a rule that finds the same thing already done under another event ID."""

    def __init__(self, first: Verdict) -> None:
        self.first = first


def milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))
