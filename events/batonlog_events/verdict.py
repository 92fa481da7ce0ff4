"""The answer to an event, and the reasons for which one can be refused."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import UNSET, Struct

Outcome = Literal["applied", "rejected", "conflict", "pending"]

Code = Literal[
    "ok", "pending", "stored", "slow_down", "internal_error",
    # The message and its author
    "unreadable_message", "bad_signature", "unknown_agent", "agent_revoked", "key_retired",
    # The event's form
    "too_large", "invalid_json", "too_deep", "duplicate_key", "invalid_event",
    # Other content under a used ID
    "id_conflict", "handoff_conflict", "effect_conflict", "document_conflict", "grant_conflict",
    # Identity
    "not_admin", "name_taken", "key_taken", "no_such_agent",
    # Handoffs
    "unknown_handoff", "unknown_recipient", "recipient_revoked", "sender_not_allowed",
    "not_recipient", "not_holder", "not_sender", "not_opener", "stale_epoch", "handoff_closed",
    "already_accepted", "wrong_state", "wrong_case", "hop_limit", "open_children",
    "too_many_open",
    # Evidence
    "evidence_redefined", "claim_unsourced", "assumption_is_draft", "unknown_claim",
    "unknown_source", "unknown_point", "version_not_current", "source_changed", "contradiction",
    "no_contradiction", "not_resolver", "claim_unconfirmed", "claim_overruled",
    "too_much_evidence", "version_gap", "unknown_document",
    # Rights and effects
    "bad_object", "not_granted", "out_of_scope", "chain_not_granted", "unknown_grant",
    "approval_required", "approval_denied", "unknown_approval", "not_approver",
    "effect_done", "effect_in_doubt", "effect_settled", "unknown_effect", "not_settler",
    "not_guard", "bad_permit", "permit_expired", "permit_used", "no_answer",
    # Queries
    "not_auditor", "invalid_query", "behind", "query_failed",
]  # fmt: skip


class Taken(Struct, frozen=True, gc=False):
    handoff: str
    epoch: int


class Verdict(Struct, omit_defaults=True, gc=False):
    id: str | None
    outcome: Outcome
    duplicate: bool
    # A `Code`, left open so that a client reads verdicts from a newer service.
    code: str
    message: str
    # The place in the ledger of the event that earned this verdict; none if it never got there.
    seq: int | None
    epoch: int | None = None
    go: bool | None = None
    handoffs: Sequence[Taken] | None = None
    differs: Sequence[str] | None = None
    digest: str | None = None
    permit: str | None = None
    idempotency_key: str | None = None
    # For `redeem`: the effect that the permit was for.
    handoff: str | None = None
    key: str | None = None
    # For `effect_in_doubt`: that run's `seq`, and the seconds until its `go` lapses.
    run: int | None = None
    lapses_in: float | None = None
    # For `effect_done`. Added on delivery: the ledger holds each result once.
    result: Any = UNSET

    @property
    def applied(self) -> bool:
        return self.outcome == "applied"


class Refusal(Exception):
    """Raised inside the rules. Keywords beyond these become fields of the verdict."""

    def __init__(self, code: Code, message: str, facts: Sequence[Any] = (), **details: Any):
        super().__init__(message)
        self.code, self.message, self.facts, self.details = code, message, facts, details

    def verdict(self, event_id: str | None, seq: int | None) -> Verdict:
        outcome: Outcome = "conflict" if self.code.endswith("_conflict") else "rejected"
        return Verdict(event_id, outcome, False, self.code, self.message, seq, **self.details)


def shown(text: object) -> str:
    """Someone's text as a message may quote it: short, and with no control characters."""
    quoted = repr(text)
    return quoted if len(quoted) <= 120 else f"{quoted[:117]}..."
