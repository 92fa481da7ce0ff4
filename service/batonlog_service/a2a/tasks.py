"""A handoff as an A2A task, and its changes as A2A's stream events."""

from collections.abc import Iterator
from typing import Any

from a2a import types as a2a
from a2a.types import Role, TaskState
from a2a.utils.task import HistoryLengthConfig, apply_history_length

from batonlog import Verdict
from batonlog.a2a import parts
from batonlog_events.facts import OPEN
from batonlog_events.protocol import HandoffView
from batonlog_events.values import digest_of

STATES = {
    "offered": TaskState.TASK_STATE_SUBMITTED,
    "accepted": TaskState.TASK_STATE_WORKING,
    "waiting": TaskState.TASK_STATE_INPUT_REQUIRED,
    "completed": TaskState.TASK_STATE_COMPLETED,
    "failed": TaskState.TASK_STATE_FAILED,
    "aborted": TaskState.TASK_STATE_FAILED,
    "returned": TaskState.TASK_STATE_REJECTED,
    "cancelled": TaskState.TASK_STATE_CANCELED,
}

Update = a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent


def _message(view: HandoffView, suffix: str, role: Role, content: Any) -> a2a.Message:
    return a2a.Message(
        message_id=view.id + suffix, task_id=view.id, context_id=view.case, role=role, parts=content
    )


def _said(view: HandoffView, suffix: str, text: str, role: Role = Role.ROLE_AGENT) -> a2a.Message:
    return _message(view, suffix, role, [a2a.Part(text=text)])


def _talk(view: HandoffView) -> list[tuple[str, a2a.Message]]:
    """Questions, answers and forwards, by kind. Unlike notes, they all stay, in their places."""
    lines = (line for line in view.dialogue if line.kind != "note")
    roles = {"answer": Role.ROLE_USER}
    return [
        (line.kind, _said(view, f"#{number}", line.text, roles.get(line.kind, Role.ROLE_AGENT)))
        for number, line in enumerate(lines, 1)
    ]


def _history(view: HandoffView) -> list[a2a.Message]:
    goal, payload = a2a.Part(text=view.brief.goal), view.brief.payload
    content = [goal] if payload is None else [goal, *parts.data_parts(payload)]
    return [_message(view, "", Role.ROLE_USER, content), *(said for _, said in _talk(view))]


def reply_of(view: HandoffView) -> a2a.Message | None:
    reply = parts.reply_in(view.result)
    return reply and _message(view, "#reply", Role.ROLE_AGENT, reply.parts)


def _status(view: HandoffView) -> a2a.TaskStatus:
    state, lines, message = STATES[view.state], view.dialogue, None
    if view.state == "offered" and view.epoch:
        # On its way to another holder: for the caller the work has long begun.
        state = TaskState.TASK_STATE_WORKING
    if view.state == "waiting":
        message = [said for kind, said in _talk(view) if kind == "ask"][-1]
    elif view.state == "completed":
        message = reply_of(view)
    elif view.state not in OPEN and view.reason:
        message = _said(view, "#reason", view.reason)
    elif view.state == "accepted" and lines and lines[-1].kind == "note":
        message = _said(view, f"#note-{digest_of(lines[-1].text)[:16]}", lines[-1].text)
    status = a2a.TaskStatus(state=state, message=message)
    status.timestamp.FromMilliseconds(view.changed_at)
    return status


def _metadata(view: HandoffView, verdict: Verdict | None = None) -> Any:
    brief = view.brief.restated()
    fields: dict[str, Any] = {"state": view.state, "responsible": view.responsible}
    fields |= {"epoch": view.epoch, "draft": view.draft, "openPoints": brief.open_points}
    fields |= {"sources": brief.sources, "claims": brief.claims}
    return parts.metadata_with(fields | ({"verdict": verdict} if verdict else {}))


def task_of(
    view: HandoffView, asked: HistoryLengthConfig | None = None, verdict: Verdict | None = None
) -> a2a.Task:
    # The history begins with the whole brief, which is costly to convert.
    wants_none = asked is not None and asked.HasField("history_length") and not asked.history_length
    task = a2a.Task(
        id=view.id,
        context_id=view.case,
        status=_status(view),
        artifacts=parts.artifacts_of(view.result),
        history=() if wants_none else _history(view),
        metadata=_metadata(view, verdict),
    )
    return apply_history_length(task, asked)


def updates(before: HandoffView, after: HandoffView) -> Iterator[Update]:
    """Each question and answer is told, however much happened between the two looks."""
    task: dict[str, Any] = {"task_id": after.id, "context_id": after.case}
    statuses, now = [_status(before)], _status(after)
    if after.epoch and not before.epoch:
        statuses.append(a2a.TaskStatus(state=TaskState.TASK_STATE_WORKING))
    for kind, said in _talk(after)[len(_talk(before)) :]:
        state = STATES["waiting" if kind == "ask" else "accepted"]
        statuses.append(a2a.TaskStatus(state=state, message=None if kind == "answer" else said))
    for status in statuses[1:]:
        status.timestamp.CopyFrom(now.timestamp)
        yield a2a.TaskStatusUpdateEvent(status=status, **task)
    for artifact in parts.artifacts_of(after.result):
        yield a2a.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **task)
    told = statuses[-1]
    if now.state != told.state or (now.HasField("message") and now.message != told.message):
        yield a2a.TaskStatusUpdateEvent(status=now, metadata=_metadata(after), **task)
