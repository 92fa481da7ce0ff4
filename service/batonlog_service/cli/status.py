"""How the service is."""

from typing import Any

import click
import msgspec

from batonlog import Agent, Pending
from batonlog_events.protocol import AuditQuery, StatusQuery, StatusView
from batonlog_service.cli.common import as_agent, json_option
from batonlog_service.cli.output import print_fields, print_json
from batonlog_service.supervisor import Running
from batonlog_service.workspace import Workspace


@click.command()
@json_option
@as_agent(timeout=5)
async def status(me: Agent, as_json: bool) -> None:
    """Show the ledger's head, the open work, and the service's processes."""
    report = msgspec.structs.asdict(await me.query(StatusQuery(), StatusView))
    try:
        position = await me.query(AuditQuery({"op": "position"}), dict[str, Any], repeat_seconds=0)
        report["projected"] = position["projected"]
    except Pending:
        report["projected"] = None
    if running := Running.read(Workspace(me.address.folder)):
        report |= msgspec.structs.asdict(running)
    if as_json:
        print_json(report)
    else:
        report.pop("time")
        report["projected"] = (
            report["projected"] or "the projector has nothing, or is not answering"
        )
        print_fields({name.replace("_", " "): value for name, value in report.items()})
