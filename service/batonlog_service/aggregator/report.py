"""What each aggregator tells whoever asks how it is. Counts only: nothing that an agent wrote."""

import msgspec

from batonlog.link import Link
from batonlog_events.ledger import Head
from batonlog_events.protocol import StatusView
from batonlog_service.broker.nodes import ask_all
from batonlog_service.workspace import Workspace

REPORT_SUBJECT = "aggregators"


class Report(msgspec.Struct):
    name: str
    # As far as it knows the ledger to be on disk.
    head: Head
    leads: bool = False
    # The rest is the leader's.
    status: StatusView | None = None
    appending_ms: int = 0
    intake_is_open: bool = False
    intake_waiting: int = 0
    intake_replacements: int = 0
    flooding_agents: int = 0
    scrubbed_at: float = 0


async def reports(link: Link, workspace: Workspace) -> list[Report]:
    answers = await ask_all(link, workspace.subjects.internal(REPORT_SUBJECT), lambda _: b"")
    return sorted(msgspec.convert(answers, list[Report]), key=lambda report: report.name)
