"""The agent that carries routes: an ordinary handler, whose steps are its children.

It keeps nothing. Each step is delegated under its name, so a router that takes a route over runs
the same code, finds the steps that exist, and goes on from there.
"""

import asyncio
import logging
from contextlib import suppress
from itertools import count, pairwise

from batonlog import (
    Agent,
    BatonlogError,
    Escalate,
    Fail,
    Lost,
    Refused,
    Result,
    Task,
    Unreachable,
)
from batonlog.encoding import new_id
from batonlog.handoff import Handoff
from batonlog.routes import Plan, Step
from batonlog.worker import Worker
from batonlog_events import events
from batonlog_events.protocol import AgentsQuery, AgentView, Change, HandoffView
from batonlog_events.state import ADMIN, ROUTER
from batonlog_service import registry
from batonlog_service.workspace import Workspace

log = logging.getLogger("batonlog")

# Long, since routes wait for days and every renewal is an entry in the ledger.
LEASE_SECONDS = 120.0
ROUTES_AT_ONCE = 100_000
_GIVE_BACK_SECONDS = _RETRY_SECONDS = 1.0


class _Run:
    def __init__(self, task: Task[Plan]) -> None:
        self._task, self._route = task, task.payload.route
        self._endings: dict[str, asyncio.Task[Change]] = {}
        self._asking = asyncio.Lock()

    async def carry(self) -> Result:
        try:
            async with asyncio.TaskGroup() as group:
                for step in self._route.steps:
                    self._endings[step.name] = group.create_task(self._take(step))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        # Only a holder who reads the source can recheck it, so another attempt would not help.
        for source in (await self._task.refresh()).brief.sources:
            if source.decisive and source.status == "changed":
                raise Escalate(f"the source {source.uri!r} has changed since the steps used it")
        endings = {name: ending.result() for name, ending in self._endings.items()}
        if self._route.result is not None:
            chosen = endings[self._route.result]
            return Result(chosen.result, chosen.draft)
        results = {name: ending.result for name, ending in endings.items()}
        return Result(results, any(ending.draft for ending in endings.values()))

    async def _take(self, step: Step) -> Change:
        earlier = {name: await self._endings[name] for name in self._route.awaited_by(step)}
        payload = step.payload | {
            "input": self._task.payload.input,
            "results": {name: ending.result for name, ending in earlier.items()},
            "drafts": [name for name, ending in earlier.items() if ending.draft],
        }
        brief = step.brief(step.goal, step.next_step, payload)
        try:
            child = await self._task.delegate(step.to, brief, key=step.name, **step.terms())
        except Lost:
            raise
        except Refused as refused:
            raise Escalate(f"the step {step.name!r} was refused: {refused}") from None
        relay = asyncio.create_task(self._relay_questions(step, child))
        try:
            ending = await child.ending()
        finally:
            relay.cancel()
        if ending.state == "completed":
            return ending
        reason = f"the step {step.name!r} ended as {ending.state}: {ending.reason}"
        raise Fail(reason) if ending.state == "failed" else Escalate(reason)

    async def _relay_questions(self, step: Step, child: Handoff) -> None:
        """The step's sender is the router, but only the route's starter can answer."""
        with suppress(BatonlogError):  # Whatever ends this also ends the wait for the step.
            async for change in child.changes():
                if change.state == "waiting":
                    await self._relay(step, child, change.text or "")

    async def _relay(self, step: Step, child: Handoff, question: str) -> None:
        passed_up = f"{step.name}: {question}"
        async with self._asking:
            root = await self._task.until(lambda view: view.state != "waiting")
            if not _is_asking(view := await child.show(), question):
                return
            # The starter may have answered a router that has since died.
            unused = _answers(root, passed_up)[len(_answers(view, question)) :]
            answer = unused[0] if unused else await self._task.ask(passed_up)
        if _is_asking(await child.show(), question):
            with suppress(Refused):  # The step has moved on just now.
                await child.answer(answer)


def _is_asking(view: HandoffView, question: str) -> bool:
    asked = [line.text for line in view.dialogue if line.kind == "ask"]
    return view.state == "waiting" and asked[-1] == question


def _answers(view: HandoffView, question: str) -> list[str]:
    lines = pairwise(line for line in view.dialogue if line.kind in ("ask", "answer"))
    return [then.text for line, then in lines if then.kind == "answer" and line.text == question]


async def _carry(task: Task[Plan]) -> Result:
    return await _Run(task).carry()


def router_agent(workspace: Workspace) -> Agent:
    return Agent(ROUTER, url=workspace.url, data=workspace.folder, exact=True)


def router_worker(agent: Agent, lease: float = LEASE_SECONDS) -> Worker:
    # It waits out any outage: the route's deadlines bound it.
    agent.timeout = float("inf")
    # No grace: a route is as well off with the next router.
    return Worker(agent, _carry, concurrency=ROUTES_AT_ONCE, lease=lease, grace=0)


async def enrol(workspace: Workspace) -> bool:
    """Sees that the router is registered and has its key here. False if admin has revoked it."""
    admin = Agent(ADMIN, url=workspace.url, data=workspace.folder, timeout=float("inf"))
    async with admin:
        agents = await admin.query(AgentsQuery(), list[AgentView])
        known = next((agent for agent in agents if agent.name == ROUTER), None)
        if known is not None and known.revoked:
            return False
        if known is None:
            await registry.add_agent(admin, workspace, ROUTER)
        elif not workspace.creds_path(ROUTER).exists():
            await registry.rotate_key(admin, workspace, ROUTER)
    return True


async def _take_back(router: Agent) -> None:
    """What a killed `serve` was carrying would otherwise wait for its lease."""
    reason = "its router was restarted"
    await asyncio.gather(
        *(
            router.publish(
                events.Release(id=new_id(), handoff=item.handoff, epoch=item.epoch, reason=reason)
            )
            for item in await router.inbox(ROUTES_AT_ONCE)
            if item.kind == "held"
        )
    )


class BuiltInRouter:
    """Runs inside `serve`. No trouble of the router's stops the service."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._agent = router_agent(workspace)
        self._worker = router_worker(self._agent)
        self.enrolled = asyncio.Event()
        self._running = asyncio.create_task(self._run())

    async def _run(self) -> None:
        for attempt in count():
            try:
                await self._enrol_and_serve()
                return
            except Unreachable as error:
                if attempt == 0:
                    log.warning("the router waits: %s", error)
            except Exception as error:
                expected = isinstance(error, BatonlogError | OSError)
                log.warning("no routes are carried here: %s", error, exc_info=not expected)
                return
            finally:
                self.enrolled.set()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _enrol_and_serve(self) -> None:
        # An operator may keep admin's key elsewhere.
        if self._workspace.creds_path(ADMIN).exists() and not await enrol(self._workspace):
            return
        self.enrolled.set()
        # In a cluster, what the router holds may be in another process's good hands.
        if not self._workspace.settings.urls:
            await _take_back(self._agent)
        await self._worker.serve()

    async def stop(self) -> None:
        self._worker.stop()
        await asyncio.wait([self._running], timeout=_GIVE_BACK_SECONDS)
        self._running.cancel()
        await asyncio.wait([self._running])
        await self._agent.close()
