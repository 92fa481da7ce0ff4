"""How a workspace's processes are, found out over the broker, from any host."""

import asyncio
import os
from dataclasses import dataclass, field

import msgspec

from batonlog.link import Link
from batonlog_events.protocol import Delegated
from batonlog_events.state import ADMIN
from batonlog_service.aggregator.asks import AUDIT_SERVICE
from batonlog_service.aggregator.report import Report, reports
from batonlog_service.broker.nodes import ask_all
from batonlog_service.workspace import Workspace

_STALLED_MS = 2000


@dataclass
class Health:
    broker: bool = False
    aggregators: list[Report] = field(default_factory=list)
    # The last `seq` in the projections of whichever projector answered.
    projected: int | None = None

    @property
    def leader(self) -> Report | None:
        leaders = (report for report in self.aggregators if report.leads)
        return max(leaders, key=lambda report: report.head.number, default=None)

    @property
    def checks(self) -> dict[str, bool]:
        leader = self.leader
        return {
            "broker": self.broker,
            "aggregator": leader is not None,
            "intake": leader is not None and leader.intake_is_open,
            "ledger": leader is not None and leader.appending_ms < _STALLED_MS,
        }

    @property
    def is_ready(self) -> bool:
        """Without a projector there is no SQL, but agents' work goes on."""
        return all(self.checks.values())


async def examine(link: Link, workspace: Workspace) -> Health:
    if not link.is_connected:
        return Health()
    return Health(
        True, *await asyncio.gather(reports(link, workspace), _projected(link, workspace))
    )


async def _projected(link: Link, workspace: Workspace) -> int | None:
    def question(inbox: str) -> bytes:
        asked = Delegated(ADMIN, inbox, os.urandom(16).hex(), 0, {"op": "position"})
        return msgspec.json.encode(asked)

    subject = workspace.subjects.internal(AUDIT_SERVICE)
    for push in await ask_all(link, subject, question, alone=True):
        if value := push["replies"][0].get("value"):
            return int(value["projected"])
    return None
