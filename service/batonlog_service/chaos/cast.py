"""The agents of the workload: the SDK's own sessions, with all that they receive written down."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol, cast

import msgspec

from batonlog.credentials import Address, Credentials
from batonlog.session import Session
from batonlog_events.protocol import Answered, Change, Push, StandingQuery

Event = dict[str, Any]
Record = Callable[[str, Push], None]
FOR_EVER = float("inf")

ROLES = {
    "sender": [],
    "first": ["crew"],
    "second": ["crew"],
    "worker": ["pool"],
    # Takes escalations and approves; it has no grant of its own.
    "chief": ["approvers"],
}
GRANTS = [
    {"to": "role:crew", "action": "send", "object": "open/*"},
    {"to": "role:crew", "action": "pay", "object": "open/*", "approval": "approvers"},
    {"to": "role:pool", "action": "send", "object": "open/*"},
    {"to": "sender", "action": "*", "object": "*", "may": "delegate"},
]


class Target(Protocol):
    """The outside world. It counts every hit, and never notices a repeat."""

    def hit(self, case: str, key: str, run: int) -> bool:
        """False if this run has been called off."""

    def call_off(self, case: str, key: str, run: int) -> bool:
        """False if this run has already hit."""


class _Whereabouts:
    def __init__(self, credentials: Credentials, urls: list[str]) -> None:
        self._credentials, self._urls = credentials, urls

    def urls(self) -> list[str]:
        return self._urls

    def ca(self) -> None:
        return None

    def credentials(self) -> Credentials:
        return self._credentials


class Actor(Session):
    def __init__(self, credentials: Credentials, urls: list[str], record: Record) -> None:
        super().__init__(cast(Address, _Whereabouts(credentials, urls)))
        self._record = record

    async def open(self) -> "Actor":
        # The broker learns of the agents' account from the aggregator, which may be down.
        await self.link.open(patience=FOR_EVER, denial_patience=FOR_EVER)
        return self

    def send(self, event: Event, timeout: float = FOR_EVER) -> asyncio.Future[Answered]:
        return self.submit(msgspec.json.encode(event), timeout)

    def store(self, event: Event) -> asyncio.Future[None]:
        return self.submit(msgspec.json.encode(event), FOR_EVER, waits=False)

    async def standing(self, handoff: str) -> Change | None:
        answer = await self.query(msgspec.json.encode(StandingQuery([handoff])), FOR_EVER)
        [change] = msgspec.json.decode(answer, type=list[Change | None])
        if change is not None:
            self._record(self.name, Push(1, changes=[change]))
        return change

    def _on_push(self, push: Push) -> None:
        if push.verdicts or push.changes:
            self._record(self.name, push)
        super()._on_push(push)


async def set_up(admin: Actor, keys: dict[str, str]) -> None:
    """Registers the agents, whose public keys are given by name, and their grants."""
    events: list[Event] = [
        {"type": "register", "id": name, "name": name, "key": keys[name], "roles": roles}
        for name, roles in ROLES.items()
    ]
    events += [
        {"type": "grant", "id": f"grant-{number}", "grant": f"grant-{number}", **grant}
        for number, grant in enumerate(GRANTS)
    ]
    await asyncio.gather(*map(admin.send, events))
