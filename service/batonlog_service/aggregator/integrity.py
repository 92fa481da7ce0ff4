"""Is the broker's ledger the one that this workspace wrote, whole, and kept safely?"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

from batonlog_events.ledger import Head, LedgerDamaged, check_record, record_hash
from batonlog_service.aggregator.witness import Witness, witnessed
from batonlog_service.broker.jetstream import BrokerError, JetStream
from batonlog_service.broker.safety import require_safe_stream
from batonlog_service.broker.streams import create_ledger
from batonlog_service.workspace import Fatal, Workspace

log = logging.getLogger("batonlog")

# A node that has lost its quorum goes on answering as leader, from its own copy, for 10 s or so.
_STALE_SECONDS = 15.0
_SCRUB_WORK_SECONDS = 0.01
_SCRUB_BRISK_SECONDS = 0.5
_SCRUB_RESTS_BRISK, _SCRUB_RESTS = 9, 800


def damaged(finding: str, node: str | None = None) -> Fatal:
    way_back = (
        "Put the broker's store back from a backup, or `batonlog restore` an export "
        "(see docs/operations.md)."
    )
    if node is not None:
        way_back = (
            f"That is the copy on {node}: stop that node, move its `store` folder away, start it, "
            f"and it copies the ledger from the others. If theirs are damaged too: {way_back}"
        )
    return Fatal(f"the ledger is damaged: {finding}. Nothing more will be decided. {way_back}")


async def require_sound(
    jetstream: JetStream, workspace: Workspace, find: Callable[[], Awaitable[str | None]]
) -> None:
    """Raises what `find` finds. On a cluster, only if it goes on finding something."""
    is_replicated = workspace.settings.replicas > 1
    until = time.monotonic() + _STALE_SECONDS * is_replicated
    while (finding := await find()) is not None:
        if time.monotonic() >= until:
            info = await jetstream.stream(workspace.subjects.ledger_stream)
            node = info.get("cluster", {}).get("leader") if info and is_replicated else None
            raise damaged(finding, node)
        await asyncio.sleep(0.5)


async def has_record(jetstream: JetStream, stream: str, number: int, digest: bytes) -> bool:
    """With an empty digest, any readable record will do."""
    if number == 0:
        return True
    found = record_hash(await _stored(jetstream, stream, number))
    return found is not None and digest in (found, b"")


async def _stored(jetstream: JetStream, stream: str, number: int) -> bytes:
    try:
        return await jetstream.message(stream, number) or b""
    except BrokerError as error:
        log.warning("the broker can't read record %d: %s", number, error)
        return b""


async def check_ledger(jetstream: JetStream, workspace: Workspace) -> None:
    """Creates the ledger of a new workspace."""
    await require_sound(jetstream, workspace, partial(_find_loss, jetstream, workspace))


async def _find_loss(jetstream: JetStream, workspace: Workspace) -> str | None:
    stream, heads = workspace.subjects.ledger_stream, witnessed(workspace.keys_folder)
    if (info := await jetstream.stream(stream)) is None:
        if heads:
            return f"it had reached record {max(heads)[0]}, but the broker has none"
        info = await create_ledger(jetstream, workspace)
    require_safe_stream(info, workspace, stream)
    last, present = info["state"]["last_seq"], info["state"]["messages"]
    if present != last:
        return f"{last - present} of its {last} records are missing"
    for number, digest in heads:
        if number > last:
            return f"it ends at record {last}, but had reached {number}"
        if not await has_record(jetstream, stream, number, digest):
            return f"record {number} is not the one that was written there"
    return None


async def scrub(jetstream: JetStream, workspace: Workspace, witness: Witness, end: Head) -> None:
    """Reads every record up to `end`: the first ones briskly, the rest with little of the CPU.

    Nothing else ever reads an old record, and the broker finds a flipped bit only when asked.
    """
    stream, head = workspace.subjects.ledger_stream, Head()

    async def find_in_next() -> str | None:
        nonlocal head
        if not (data := await _stored(jetstream, stream, head.number + 1)):
            return f"the broker no longer has record {head.number + 1}"
        try:
            head = check_record(data, head, workspace.signer.public_bytes)
        except LedgerDamaged as error:
            return str(error)
        return None

    rested_at, spent = time.monotonic(), 0.0
    while head.number < end.number:
        try:
            await require_sound(jetstream, workspace, find_in_next)
        except Fatal:
            witness.suspect(head.number + 1)
            raise
        if (worked := time.monotonic() - rested_at) > _SCRUB_WORK_SECONDS:
            spent += (worked := min(worked, 10 * _SCRUB_WORK_SECONDS))
            rests = _SCRUB_RESTS_BRISK if spent < _SCRUB_BRISK_SECONDS else _SCRUB_RESTS
            await asyncio.sleep(worked * rests)
            rested_at = time.monotonic()
    if head.hash != end.hash:
        raise damaged(f"record {end.number} is not the one that was written there")
