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
from batonlog.a2a.journal import Journal, MessageIds, journal_in
from batonlog.a2a.remote import Remote, RemoteFailure
from batonlog.encoding import to_json
from batonlog.errors import Decline, Escalate, Retry
from batonlog.task import Result, Task
from batonlog_events.brief import Brief, Claim, Source
from batonlog_events.protocol import HandoffView
from batonlog_events.rendering import quote
from batonlog_events.values import digest_of

_FIRST_PAUSE_SECONDS = 0.02
_REPORT_LENGTH_MAX = 2000


class _Findings(msgspec.Struct, rename="camel"):
    """What a remote agent that is served by batonlog says about its result."""

    draft: bool = False
    open_points: list[str] = []
    sources: list[Source] = []
    claims: list[Claim] = []


def _answers_in(view: HandoffView) -> list[str]:
    return [line.text for line in view.dialogue if line.kind == "answer"]


class Errand:
    def __init__(
        self, remote: Remote, task: Task[Any], view: HandoffView, ids: MessageIds, poll: float
    ) -> None:
        self._remote, self._task, self._view, self._poll = remote, task, view, poll
        self._brief: Brief = view.brief.restated()
        self.message_id = ids.first(
            task.id, msgspec.json.decode(to_json([view.recipient, self._brief]))
        )
        self._earlier = earlier = journal_in(view, task.agent.name)
        self.journal = Journal(remote.url, self.message_id, view.recipient)
        self._in_doubt = False
        if earlier and earlier.message == self.message_id:
            self.journal, self._in_doubt = earlier, True
        self._answered: set[str] = set()
        self._trace = tracing.tracer.current() or task.assignment.trace

    async def run(self) -> Any:
        if self.journal.task is not None:
            return await self._follow(await self._look())
        await self._cancel_superseded()
        started = await self._remote.patiently(self._start)
        if isinstance(started, a2a.Message):
            return parts.value_of(started.parts)
        await self._note(task=started.id)
        return await self._follow(started)

    async def _note(self, **changes: Any) -> None:
        self.journal = msgspec.structs.replace(self.journal, **changes)
        await self._task.progress(to_json(self.journal).decode())

    async def _cancel_superseded(self) -> None:
        earlier = self._earlier
        if earlier and earlier.task and earlier.a2a == self._remote.url:
            with suppress(A2AError):
                await self._remote.cancel(earlier.task)

    async def _start(self) -> a2a.Task | a2a.Message:
        await self._remote.client()
        if not self._in_doubt:
            await self._note()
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
        remote_id = self.journal.task
        try:
            return await self._remote.patiently(self._remote.get, remote_id)
        except TaskNotFoundError:
            await self._note(task=None, question=[])
            raise Retry(f"the A2A agent has lost its task {quote(remote_id)}") from None

    async def _follow(self, remote: a2a.Task) -> Any:
        pause = _FIRST_PAUSE_SECONDS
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
                case _ if said and said[:_REPORT_LENGTH_MAX] != self.journal.report:
                    await self._note(report=said[:_REPORT_LENGTH_MAX])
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
        answers = _answers_in(await self._task.refresh())
        if marks[0] not in self.journal.question:
            await self._note(question=marks, answers=len(answers))
        if len(answers) > self.journal.answers:
            answer = answers[self.journal.answers]
        else:
            answer = await self._task.ask(question or "The A2A agent needs more input.")
        self._answered.update(marks)
        message_id = digest_of(self.message_id, remote.id, self.journal.question[0])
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
