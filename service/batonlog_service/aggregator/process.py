"""An aggregator's life: catch up with the ledger, stand by while another leads, then lead."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from pathlib import Path

from batonlog.link import Link, NoAnswer, NoResponders
from batonlog_events.ledger import LedgerDamaged
from batonlog_service.aggregator.core import Aggregator
from batonlog_service.aggregator.integrity import check_ledger, damaged, has_record
from batonlog_service.aggregator.leader import LEADER_SUBJECT, FenceLost, Leader
from batonlog_service.aggregator.store import SqliteStore
from batonlog_service.aggregator.witness import Witness
from batonlog_service.broker.jetstream import JetStream
from batonlog_service.broker.ledger_feed import LedgerFeed
from batonlog_service.broker.streams import push_account
from batonlog_service.workspace import Fatal, Workspace

log = logging.getLogger("batonlog")

_PING_SECONDS = 0.25
_SILENCE_SECONDS = 1.5


async def run_aggregator(workspace: Workspace, name: str, on_ready: Callable[[], None]) -> None:
    """`on_ready` is called once it leads, or is a standby that has caught up."""
    async with AsyncExitStack() as stack:
        system, link = Link(workspace.login(system=True)), Link(workspace.login())
        await system.open(patience=float("inf"))
        stack.push_async_callback(system.close)
        await push_account(system, workspace.authority.service_account_jwt())
        await link.open(patience=float("inf"), denial_patience=10)
        stack.push_async_callback(link.close)
        jetstream, path = JetStream(link), workspace.state_folder / f"{name}.sqlite"
        await check_ledger(jetstream, workspace)
        witness = Witness(workspace.keys_folder, name)
        while True:
            try:
                with closing(SqliteStore(path)) as store:
                    stream, head = workspace.subjects.ledger_stream, store.head
                    if not await has_record(jetstream, stream, head.number, head.hash):
                        raise sqlite3.DatabaseError("it was made from another ledger")
                    core = Aggregator(store, workspace.id, workspace.signer)
                    await _stand_by(workspace, core, jetstream, witness, on_ready)
                    await Leader(workspace, name, core, link, system, witness).lead(on_ready)
            except FenceLost:
                log.warning("another aggregator has taken over; standing by")
                await asyncio.sleep(_PING_SECONDS)
            except LedgerDamaged as error:
                raise damaged(str(error)) from None
            except BlockingIOError:
                raise Fatal(
                    f"another aggregator has {path}; give this one its own --name"
                ) from None
            except sqlite3.DatabaseError as error:
                _discard_store(path, error)
                await check_ledger(jetstream, workspace)


def _discard_store(path: Path, error: sqlite3.DatabaseError) -> None:
    # A full or failing disk says nothing against the store.
    if isinstance(error, sqlite3.OperationalError):
        raise error
    log.warning("rebuilding %s from the ledger: %s", path, error)
    SqliteStore.delete(path)


async def _stand_by(
    workspace: Workspace,
    core: Aggregator,
    jetstream: JetStream,
    witness: Witness,
    on_ready: Callable[[], None],
) -> None:
    """Returns when no leader answers and this aggregator has the whole ledger."""
    stream = workspace.subjects.ledger_stream

    async def follow(feed: LedgerFeed) -> None:
        while True:
            for data in await feed.take():
                core.follow(data)
            witness.note(core.head)
            await asyncio.sleep(0)

    async with LedgerFeed(jetstream, stream, core.head.number) as feed:
        following = asyncio.create_task(follow(feed))
        try:
            heard_at = time.monotonic()
            while True:
                try:
                    ping = workspace.subjects.internal(LEADER_SUBJECT)
                    answer = await jetstream.link.request(ping, b"", _PING_SECONDS)
                    leaders_number = int(answer.split()[0])
                    heard_at = time.monotonic()
                    if core.head.number >= leaders_number - 1:
                        on_ready()
                except NoAnswer as silence:
                    if not jetstream.link.is_connected:
                        heard_at = time.monotonic()
                    gone = time.monotonic() - heard_at > _SILENCE_SECONDS
                    if gone or isinstance(silence, NoResponders):
                        last = await jetstream.last_sequence(stream) or 0
                        behind = core.head.number < last
                        while core.head.number < last and not following.done():
                            await asyncio.wait([following], timeout=0.005)
                        if not (behind or following.done()):
                            return
                        if not following.done():
                            continue
                await asyncio.wait([following], timeout=_PING_SECONDS)
                if following.done():
                    following.result()
        finally:
            following.cancel()
