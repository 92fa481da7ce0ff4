"""What can go wrong, by what the caller should do about it."""

from collections.abc import Sequence

from batonlog_events.protocol import Change
from batonlog_events.verdict import Verdict


class BatonlogError(Exception):
    """The base of every error that batonlog raises."""


class Unreachable(BatonlogError):
    """No workspace was found, or its broker did not answer. Nothing was sent."""


class Pending(BatonlogError, TimeoutError):
    """No answer came in time. This is no refusal: the event may still be applied.

    Send the same event under the same ID to learn its verdict.
    """

    def __init__(self, message: str, id: str | None = None) -> None:
        super().__init__(message)
        self.id = id

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.id, "pending", False, "pending", str(self), None)


class SlowDown(Pending):
    """The agent's intake quota was full for as long as the call waited."""

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.id, "pending", False, "slow_down", str(self), None)


class Refused(BatonlogError):
    """The service said no. `code` says why."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(f"{verdict.code}: {verdict.message}")
        self.verdict, self.code = verdict, verdict.code

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.verdict,), vars(self)


class Conflict(Refused):
    """The ID is already used for other content."""

    @property
    def differs(self) -> Sequence[str]:
        return self.verdict.differs or ()


class Revoked(Refused):
    """The agent was revoked, or its key is no longer valid."""


class Lost(Refused):
    """The handoff has ended or gone to someone else. Stop working on it."""


class SourceChanged(Refused):
    """A decisive source is no longer at the version that the handoff rests on. Recheck it."""


class EffectInDoubt(Refused):
    """An effect may or may not have happened. Left uncaught, it escalates the handoff."""

    # The next attempt can find out, or repeat it safely.
    can_retry = False


class SourceUnavailable(BatonlogError):
    """A source's real version can't be found out."""


class DamagedDocument(BatonlogError):
    """A document's bytes are not those that the ledger names."""


class HandoffEnded(BatonlogError):
    """A handoff ended as failed, returned, cancelled or aborted."""

    def __init__(self, change: Change) -> None:
        reason = f": {change.reason}" if change.reason else ""
        super().__init__(f"the handoff {change.handoff!r} ended as {change.state}{reason}")
        self.handoff, self.state, self.reason = change.handoff, change.state, change.reason
        self._change = change

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._change,), vars(self)


class Mismatch(BatonlogError, ValueError):
    """A payload or result does not fit the type that was asked for."""


class Fail(Exception):
    """Raise this in a handler to fail the handoff for good, with just this reason."""


class Retry(Exception):
    """Raise this in a handler to fail the attempt and have the handoff offered again."""


class Escalate(Exception):
    """Raise this in a handler to pass the handoff to its next escalation party."""


class Decline(Exception):
    """Raise this in a handler to turn the handoff down."""


class NotDone(Exception):
    """Raise this in an effect's `run` or `check` when it is certain that nothing happened."""


_BY_CODE: dict[str, type[Refused]] = {
    "agent_revoked": Revoked,
    "key_retired": Revoked,
    "source_changed": SourceChanged,
    "effect_in_doubt": EffectInDoubt,
    "stale_epoch": Lost,
    "handoff_closed": Lost,
}


def error_for(verdict: Verdict) -> Refused:
    kind = Conflict if verdict.outcome == "conflict" else _BY_CODE.get(verdict.code, Refused)
    return kind(verdict)


def refusal(code: str, message: str, event_id: str | None = None) -> Refused:
    """A refusal that has no place in the ledger."""
    return error_for(Verdict(event_id, "rejected", False, code, message, None))
