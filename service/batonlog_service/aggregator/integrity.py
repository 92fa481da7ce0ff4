"""Before anything is decided: is the broker's ledger the one that this workspace wrote?"""

from batonlog_events.ledger import record_hash
from batonlog_service.aggregator.witness import witnessed
from batonlog_service.broker.jetstream import JetStream
from batonlog_service.broker.streams import create_ledger
from batonlog_service.workspace import Fatal, Workspace


def damaged(finding: str) -> Fatal:
    return Fatal(
        f"the ledger is damaged: {finding}. Nothing more will be decided. "
        "Put the broker's store back from a backup, or `batonlog restore` an export "
        "into an empty workspace."
    )


async def has_record(jetstream: JetStream, stream: str, number: int, digest: bytes) -> bool:
    if number == 0:
        return True
    stored = await jetstream.message(stream, number)
    return stored is not None and record_hash(stored) == digest


async def check_ledger(jetstream: JetStream, workspace: Workspace) -> None:
    """Creates the ledger of a new workspace."""
    stream, heads = workspace.subjects.ledger_stream, witnessed(workspace.keys_folder)
    if (info := await jetstream.stream(stream)) is None:
        if heads:
            raise damaged(f"it had reached record {max(heads)[0]}, but the broker has none")
        info = await create_ledger(jetstream, workspace)
    last, present = info["state"]["last_seq"], info["state"]["messages"]
    if present != last:
        raise damaged(f"{last - present} of its {last} records are missing")
    for number, digest in heads:
        if number > last:
            raise damaged(f"it ends at record {last}, but had reached {number}")
        if not await has_record(jetstream, stream, number, digest):
            raise damaged(f"record {number} is not the one that was written there")
