"""Durable, auditable handoffs between agents."""

from batonlog.agent import Agent
from batonlog.blocking_agent import BlockingAgent
from batonlog.blocking_task import BlockingHandoff, BlockingTask
from batonlog.errors import (
    BatonlogError,
    Conflict,
    Decline,
    Escalate,
    HandoffEnded,
    Lost,
    Mismatch,
    Pending,
    Refused,
    Retry,
    Revoked,
    SlowDown,
    Unreachable,
)
from batonlog.handoff import Handoff
from batonlog.task import Result, Task
from batonlog_events.brief import Brief, Claim, Scope, Source
from batonlog_events.verdict import Verdict

__all__ = [
    "Agent",
    "BatonlogError",
    "BlockingAgent",
    "BlockingHandoff",
    "BlockingTask",
    "Brief",
    "Claim",
    "Conflict",
    "Decline",
    "Escalate",
    "Handoff",
    "HandoffEnded",
    "Lost",
    "Mismatch",
    "Pending",
    "Refused",
    "Result",
    "Retry",
    "Revoked",
    "Scope",
    "SlowDown",
    "Source",
    "Task",
    "Unreachable",
    "Verdict",
]
