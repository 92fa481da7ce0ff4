"""Durable, auditable handoffs between agents."""

from batonlog.agent import Agent
from batonlog.blocking_agent import BlockingAgent
from batonlog.blocking_task import BlockingHandoff, BlockingTask
from batonlog.effects import Call
from batonlog.errors import (
    BatonlogError,
    Conflict,
    DamagedDocument,
    Decline,
    EffectInDoubt,
    Escalate,
    Fail,
    HandoffEnded,
    Lost,
    Mismatch,
    NotDone,
    Pending,
    Refused,
    Retry,
    Revoked,
    SlowDown,
    SourceChanged,
    SourceUnavailable,
    Unreachable,
)
from batonlog.guard import Guard
from batonlog.handoff import Handoff
from batonlog.routes import Route, Step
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
    "Call",
    "Claim",
    "Conflict",
    "DamagedDocument",
    "Decline",
    "EffectInDoubt",
    "Escalate",
    "Fail",
    "Guard",
    "Handoff",
    "HandoffEnded",
    "Lost",
    "Mismatch",
    "NotDone",
    "Pending",
    "Refused",
    "Result",
    "Retry",
    "Revoked",
    "Route",
    "Scope",
    "SlowDown",
    "Source",
    "SourceChanged",
    "SourceUnavailable",
    "Step",
    "Task",
    "Unreachable",
    "Verdict",
]
