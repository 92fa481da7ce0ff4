"""One case from its offer to its end, with every party played by a seeded script.

The parties misbehave as real ones do: they repeat themselves, reuse IDs, race each other, fall
silent, and act on what they have lost. The script judges nothing. It goes on from any verdict,
and whatever it leaves open must be ended by a deadline.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import Any

import msgspec

from batonlog.errors import BatonlogError
from batonlog_events.envelope import NONCE_BYTES
from batonlog_events.facts import OPEN
from batonlog_events.protocol import Answered
from batonlog_events.verdict import Verdict
from batonlog_service.chaos.cast import Actor, Event, Target

_SCOPE = [{"action": "*", "object": "open/a*"}, {"action": "send", "object": "lent/*"}]
_HOLDERS_MAX = 4
# The share of events that are sent twice, and of those whose ID is used again for other content.
_REPEATS, _CONFLICTS = 0.08, 0.03


@dataclass
class Stage:
    actors: dict[str, Actor]
    # Makes a key and an unopened session for a new agent.
    recruit: Callable[[str], Actor]
    target: Target
    # The length of a lease; the other deadlines are a few of these.
    lease: float


@dataclass
class Hold:
    actor: Actor
    handoff: str
    epoch: int
    depth: int


class Case:
    def __init__(self, stage: Stage, name: str, seed: int) -> None:
        self._stage, self._name, self._random = stage, name, Random(seed)
        self._admin, self._sender = stage.actors["admin"], stage.actors["sender"]
        self._chief = stage.actors["chief"]
        self._crew = [stage.actors["first"], stage.actors["second"]]
        self._source, self._version = f"source/{name}", 1
        self._has_evidence = self._chance(0.5)
        self._count = 0

    async def play(self, revokes: bool) -> None:
        """If it `revokes`, its first holder is a new agent, who is revoked in the middle."""
        name, evidence = self._name, self._evidence() if self._has_evidence else {}
        if self._chance(0.15) and not revokes:
            await self._offer(self._sender, name, "role:pool", evidence)
            return
        await self._offer(self._sender, name, "role:crew", evidence)
        if revokes:
            await self._revoke_a_holder()
        await self._work(name, depth=0)
        if self._chance(0.2):
            await self._sender.standing(name)

    def _chance(self, share: float) -> bool:
        return self._random.random() < share

    def _fresh(self) -> str:
        self._count += 1
        return f"{self._name}.{self._count}"

    def _event(self, kind: str, **fields: Any) -> Event:
        return {"type": kind, "id": self._fresh(), **fields}

    async def _send(self, actor: Actor, kind: str, /, **fields: Any) -> Verdict:
        verdict = (await actor.send(event := self._event(kind, **fields))).verdict
        draw = self._random.random()
        if draw < _REPEATS:
            await actor.send(dict(reversed(event.items())))
        elif draw < _REPEATS + _CONFLICTS:
            await actor.send(event | {"type": "cancel", "reason": "other content"})
        return verdict

    def _act(self, hold: Hold, kind: str, **fields: Any) -> Awaitable[Verdict]:
        return self._send(hold.actor, kind, handoff=hold.handoff, epoch=hold.epoch, **fields)

    async def _race(self, event: Event, *actors: Actor) -> list[Verdict]:
        """The same event from several calls at once. Each that is told to go will act."""
        return [answer.verdict for answer in await asyncio.gather(*(a.send(event) for a in actors))]

    def _claim(self, name: str, value: int) -> Event:
        return {
            "id": name,
            "kind": "inference",
            "text": "A price",
            "about": "price",
            "value": value,
        }

    def _evidence(self) -> Event:
        return {
            "sources": [{"uri": self._source, "version": 1, "binding": True}],
            "claims": [self._claim("guess", 1)],
            "open_points": ["Is it final?"],
        }

    async def _offer(self, by: Actor, handoff: str, to: str, brief: Event, **terms: Any) -> None:
        lease = self._stage.lease
        terms |= {"accept_within": 2 * lease, "complete_within": 5 * lease, "backoff": lease / 20}
        if self._chance(0.5):
            terms["escalate_to"] = ["chief"]
        if self._chance(0.2):
            terms["fallback"] = "abort"
        brief = {"goal": f"Finish {handoff}", "next_step": "Begin", **brief}
        # Now and then under a second event ID, as a restarted sender would.
        for _ in range(1 + self._chance(0.05)):
            await self._send(
                by, "offer", handoff=handoff, to=to, brief=brief, scope=_SCOPE, **terms
            )

    async def _accept(self, handoff: str, depth: int, *actors: Actor) -> list[Hold]:
        event = self._event("accept", handoff=handoff, lease=self._stage.lease)
        verdicts = await self._race(event, *actors)
        return [
            Hold(actor, handoff, verdict.epoch or 0, depth)
            for actor, verdict in zip(actors, verdicts, strict=True)
            if verdict.go
        ]

    async def _work(self, handoff: str, depth: int) -> None:
        """Plays one holder after another, until the handoff ends or nobody takes it."""
        former: Hold | None = None
        takers = self._random.choices(self._crew, k=1 + self._chance(0.2))
        for _ in range(_HOLDERS_MAX):
            for hold in await self._accept(handoff, depth, *takers):
                if former is not None:
                    # It wakes, and knows nothing of its successor.
                    await self._act(former, "progress")
                    await self._act(former, "complete", result="late")
                former = hold
                if await self._hold(hold):
                    return
            standing = await self._sender.standing(handoff)
            if standing is None or standing.state not in OPEN:
                return
            escalated = standing.recipient == "chief"
            takers = [self._chief if escalated else self._random.choice(self._crew)]

    async def _hold(self, hold: Hold) -> bool:
        """Returns whether the handoff has ended."""
        steps = [self._progress, self._progress, self._effect, self._effect, self._ask]
        steps += [self._delegate] * (hold.depth < 2) + [self._overreach]
        if self._has_evidence:
            steps += [self._change_source, self._contradict, self._rely]
        for step in self._random.choices(steps, k=self._random.randrange(4)):
            await step(hold)
        draw = self._random.random()
        if draw < 0.12:
            await asyncio.sleep(self._stage.lease * 1.2)
        elif draw < 0.18:
            await self._act(hold, "forward", to="role:crew", next_step="Carry on")
        elif draw < 0.26:
            await self._act(hold, "fail", reason="no luck", retry=True, escalate=draw < 0.22)
        elif draw < 0.28:
            await self._send(self._sender, "cancel", handoff=hold.handoff, reason="not needed")
        else:
            if draw < 0.36:
                # Just in time, or just too late.
                await asyncio.sleep(self._stage.lease * self._random.uniform(0.95, 1))
            return await self._complete(hold)
        return False

    async def _complete(self, hold: Hold) -> bool:
        for _ in range(3):
            verdict = await self._act(hold, "complete", result=[hold.handoff, hold.epoch])
            if verdict.applied or not await self._clear_the_way(hold, verdict):
                break
        return verdict.applied

    async def _clear_the_way(self, hold: Hold, refusal: Verdict) -> bool:
        if refusal.code == "source_changed":
            await self._act(hold, "recheck", uri=self._source, version=self._version, holds=True)
        elif refusal.code == "contradiction":
            resolution = {"about": "price", "keep": "guess", "reason": "it was first"}
            await self._send(self._sender, "resolve", handoff=hold.handoff, **resolution)
        else:
            return False
        return True

    async def _progress(self, hold: Hold) -> None:
        await self._act(hold, "progress", note="under way")

    async def _ask(self, hold: Hold) -> None:
        await self._act(hold, "ask", text="Which one?")
        await self._send(self._admin, "answer", handoff=hold.handoff, text="That one")

    async def _delegate(self, hold: Hold) -> None:
        child, parent = self._fresh(), {"parent": hold.handoff, "parent_epoch": hold.epoch}
        await self._offer(hold.actor, child, "role:crew", {}, **parent)
        await self._work(child, hold.depth + 1)

    async def _change_source(self, hold: Hold) -> None:
        self._version += 1
        await self._send(self._admin, "source", uri=self._source, version=self._version)

    async def _contradict(self, hold: Hold) -> None:
        await self._act(hold, "progress", claims=[self._claim(self._fresh(), 2)])

    async def _rely(self, hold: Hold) -> None:
        if self._chance(0.6):
            cited = [{"uri": self._source, "version": self._version}]
            await self._act(hold, "confirm", claim="guess", sources=cited)
        await self._run(hold, "relying", "send", "open/a", relies_on=["guess"])

    async def _effect(self, hold: Hold) -> None:
        action = "pay" if self._chance(0.3) else "send"
        for _ in range(1 + self._chance(0.3)):
            await self._run(hold, action, action, "open/a")

    async def _overreach(self, hold: Hold) -> None:
        """Beyond the scope, or on a grant that is withdrawn at that very moment."""
        if self._chance(0.5):
            await self._run(hold, "beyond", "send", "open/b")
            return
        grant = self._fresh()
        terms = {"to": hold.actor.name, "action": "send", "object": f"lent/{grant}"}
        await self._send(self._admin, "grant", grant=grant, **terms)
        withdrawal = self._admin.send(self._event("revoke_grant", grant=grant))
        if self._chance(0.5):
            await withdrawal
        await self._run(hold, grant, "send", f"lent/{grant}")
        await withdrawal

    async def _run(self, hold: Hold, key: str, action: str, target: str, **more: Any) -> None:
        about = {"handoff": hold.handoff, "key": key}
        call = about | {"epoch": hold.epoch, "action": action, "object": target, "args": {"n": 1}}
        for _ in range(3):
            callers = [hold.actor] * (1 + self._chance(0.2))
            verdicts = await self._race(self._event("effect", **call, **more), *callers)
            for verdict in verdicts:
                if verdict.go:
                    await self._go(hold, key, verdict.seq or 0)
            if verdict.code == "approval_required":
                await self._send(self._chief, "approve", digest=verdict.digest, **about)
            elif verdict.code == "effect_in_doubt" and verdict.run:
                called_off = self._stage.target.call_off(self._name, key, verdict.run)
                status = "not_done" if called_off else "done"
                await self._send(
                    self._admin, "effect_result", status=status, run=verdict.run, **about
                )
            elif not await self._clear_the_way(hold, verdict):
                return

    async def _go(self, hold: Hold, key: str, run: int) -> None:
        """Now and then it breaks off, before the hit or after it, and leaves the run in doubt."""
        if (
            self._chance(0.95)
            and self._stage.target.hit(self._name, key, run)
            and self._chance(0.9)
        ):
            result = {"handoff": hold.handoff, "key": key, "status": "done", "run": run}
            await self._send(hold.actor, "effect_result", **result)

    async def _revoke_a_holder(self) -> None:
        name = f"temp-{self._name}"
        actor = self._stage.recruit(name)
        key = actor.link.credentials.signer.public
        await self._send(self._admin, "register", name=name, key=key, roles=["crew"])
        await actor.open()
        try:
            holds = await self._accept(self._name, 0, actor)
            # Stored, and perhaps not yet decided: the broker still lets the agent in.
            await self._admin.store(self._event("revoke", name=name))
            for hold in holds:
                with suppress(BatonlogError):
                    last = self._event("complete", handoff=hold.handoff, epoch=hold.epoch, result=0)
                    await actor.send(last, timeout=self._stage.lease)
        finally:
            await actor.close()


async def take_from_pool(actor: Actor, lease: float) -> None:
    """One round of a worker that asks for the oldest offers, as the SDK's workers do."""
    take = {"type": "accept", "id": "take", "max": 4, "lease": lease}
    answer = await actor.ask("take", os.urandom(NONCE_BYTES), msgspec.json.encode(take))
    for task in answer.tasks if isinstance(answer, Answered) else ():
        done = {"handoff": task.handoff, "epoch": task.epoch, "result": "taken"}
        await actor.send({"type": "complete", "id": f"{task.handoff}@{task.epoch}", **done})
