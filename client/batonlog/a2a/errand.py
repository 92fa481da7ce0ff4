"""One handoff, seen through as one task of a remote A2A agent."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec
from a2a import types as a2a
from a2a.types import TaskState
from a2a.utils.errors import A2AError, TaskNotFoundError

from batonlog import tracing
from batonlog.a2a import parts
from batonlog.a2a.journal import Asking, Journal, Note, Sending, Started
from batonlog.a2a.remote import Remote, RemoteFailure
from batonlog.encoding import to_json
from batonlog.errors import Decline, Escalate, Retry
from batonlog.task import Result, Task
from batonlog_events.brief import Brief, Claim, Source
from batonlog_events.limits import ID_LENGTH_MAX
from batonlog_events.protocol import HandoffView
from batonlog_events.rendering import quote
from batonlog_events.values import digest_of

_MESSAGE_PREFIX = "batonlog:"
_DIGEST_LENGTH = 24
_FIRST_PAUSE_SECONDS = 0.02


def handoff_behind(message_id: str) -> str | None:
    """The handoff that an errand's first message names."""
    if not message_id.startswith(_MESSAGE_PREFIX):
        return None
    return message_id[len(_MESSAGE_PREFIX) + _DIGEST_LENGTH + 1 :] or None


class _Findings(msgspec.Struct, rename="camel"):
    """What a remote agent that is served by batonlog says about its result."""

    draft: bool = False
    open_points: list[str] = []
    sources: list[Source] = []
    claims: list[Claim] = []


class Errand:
    def __init__(
        self, remote: Remote, task: Task[Any], view: HandoffView, workspace: str, poll: float
    ) -> None:
        self._remote, self._task, self._view, self._poll = remote, task, view, poll
        self._journal = Journal(view, task.agent.name)
        self._brief: Brief = view.brief.restated()
        # Every attempt finds the same remote task, unless the brief has changed under it.
        brief = msgspec.json.decode(to_json(self._brief))
        digest = digest_of(workspace, task.agent.name, remote.url, task.id, brief)[:_DIGEST_LENGTH]
        self.message_id = f"{_MESSAGE_PREFIX}{digest}:{task.id}"[:ID_LENGTH_MAX]
        self.remote_id = self._journal.tasks.get(self.message_id)
        self._in_doubt = self.message_id in self._journal.sent
        self._answered: set[str] = set()
        self._trace = tracing.tracer.current() or task.assignment.trace

    async def run(self) -> Any:
        await self._cancel_superseded()
        if self.remote_id is None:
            started = await self._remote.patiently(self._start)
            if isinstance(started, a2a.Message):
                return parts.value_of(started.parts)
            self.remote_id = started.id
            await self._note(Started(self.message_id, started.id))
        else:
            started = await self._look()
        return await self._follow(started)

    async def _note(self, note: Note) -> None:
        await self._task.progress(to_json(note).decode())

    async def _cancel_superseded(self) -> None:
        for message_id, remote_id in self._journal.tasks.items():
            same_agent = self._journal.sent[message_id].url == self._remote.url
            if remote_id and same_agent and message_id != self.message_id:
                with suppress(A2AError):
                    await self._remote.cancel(remote_id)

    async def _start(self) -> a2a.Task | a2a.Message:
        await self._remote.client()
        if not self._in_doubt:
            await self._note(Sending(self.message_id, self._remote.url, self._view.recipient))
        # An earlier message may have arrived, and A2A does not promise to drop a repeat.
        elif found := await self._remote.started_by(self.message_id):
            return found
        self._in_doubt = True
        return await self._remote.send(self._first_message(), self._trace)

    def _first_message(self) -> a2a.Message:
        payload = self._brief.payload
        as_received, as_offered = (
            msgspec.structs.replace(brief, payload=None)
            for brief in (self._view.brief, self._brief)
        )
        return a2a.Message(
            message_id=self.message_id,
            role=a2a.Role.ROLE_USER,
            parts=[
                a2a.Part(text=as_received.render()),
                *(() if payload is None else parts.data_parts(payload)),
            ],
            metadata=parts.metadata_with({"handoff": self.message_id, "brief": as_offered}),
        )

    async def _look(self) -> a2a.Task:
        assert self.remote_id is not None
        try:
            return await self._remote.patiently(self._remote.get, self.remote_id)
        except TaskNotFoundError:
            await self._note(Started(self.message_id, None))
            raise Retry(f"the A2A agent has lost its task {quote(self.remote_id)}") from None

    async def _follow(self, remote: a2a.Task) -> Any:
        pause, reported = _FIRST_PAUSE_SECONDS, ""
        while True:
            said = parts.text_of(remote.status.message)
            because = f": {said}" if said else ""
            match remote.status.state:
                case TaskState.TASK_STATE_COMPLETED:
                    return self._result(remote)
                case TaskState.TASK_STATE_REJECTED:
                    raise Decline(f"the A2A agent rejected the task{because}")
                case TaskState.TASK_STATE_FAILED:
                    raise RemoteFailure(f"the A2A agent failed{because}")
                case TaskState.TASK_STATE_CANCELED:
                    raise RemoteFailure(f"the task was cancelled at the A2A agent{because}")
                case TaskState.TASK_STATE_AUTH_REQUIRED:
                    with suppress(A2AError):
                        await self._remote.cancel(remote.id)
                    raise Escalate(f"the A2A agent needs an authorization{because}")
                case TaskState.TASK_STATE_INPUT_REQUIRED:
                    if await self._relay_question(remote, said):
                        pause = _FIRST_PAUSE_SECONDS
                case _ if said and said != reported:
                    # Quoted, so that the remote agent can't write into the journal.
                    await self._task.progress(f"the A2A agent reports {quote(reported := said)}")
            await asyncio.sleep(pause := min(pause * 1.5, self._poll))
            remote = await self._look()

    async def _relay_question(self, remote: a2a.Task, question: str) -> bool:
        """False if this question has had its answer, and the remote agent has yet to move on."""
        status = remote.status
        # An agent may take the question out of its status while it reads the answer.
        when = status.timestamp.ToJsonString()
        marks = [f"{status.message.message_id} {when}", when] if question else [when]
        if marks[0] in self._answered:
            return False
        if known := self._journal.answers.get((self.message_id, marks[0])):
            first_mark, answer = known
        else:
            await self._note(Asking(self.message_id, marks))
            first_mark = marks[0]
            answer = await self._task.ask(question or "The A2A agent needs more input.")
        self._answered.update(marks)
        message_id = digest_of(self.message_id, remote.id, first_mark)
        await self._remote.patiently(self._deliver, remote, message_id, answer)
        return True

    async def _deliver(self, remote: a2a.Task, message_id: str, answer: str) -> None:
        now = await self._look()
        if now.status.state != TaskState.TASK_STATE_INPUT_REQUIRED or any(
            message.message_id == message_id for message in now.history
        ):
            return
        message = a2a.Message(
            message_id=message_id,
            task_id=remote.id,
            context_id=remote.context_id,
            role=a2a.Role.ROLE_USER,
            parts=[a2a.Part(text=answer)],
            metadata=parts.metadata_with({"id": message_id}),
        )
        await self._remote.send(message, self._trace)

    def _result(self, remote: a2a.Task) -> Result:
        if remote.artifacts:
            value = parts.result_of(remote.artifacts)
        else:
            value = parts.value_of(remote.status.message.parts)
        found, brief = (
            msgspec.convert(parts.fields_in(remote.metadata), _Findings),
            self._view.brief,
        )
        # What we sent stays as we know it; only what is new comes back.
        uris, claim_ids = {source.uri for source in brief.sources}, {c.id for c in brief.claims}
        return Result(
            value,
            found.draft,
            [point for point in found.open_points if point not in brief.open_points],
            [source for source in found.sources if source.uri not in uris],
            [claim for claim in found.claims if claim.id not in claim_ids],
        )
