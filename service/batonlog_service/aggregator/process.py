"""An aggregator's life: catch up with the ledger, stand by while another leads, then lead."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, closing

import msgspec

from batonlog.errors import Revoked, Unreachable
from batonlog.link import Link, NoAnswer, NoResponders
from batonlog_events.batch import Batch
from batonlog_events.ledger import Head, LedgerDamaged
from batonlog_events.table import StoreDamaged
from batonlog_service.aggregator.core import Aggregator
from batonlog_service.aggregator.integrity import check_ledger, damaged, has_record
from batonlog_service.aggregator.leader import LEADER_SUBJECT, Leader
from batonlog_service.aggregator.report import REPORT_SUBJECT, Report
from batonlog_service.aggregator.store import SqliteStore
from batonlog_service.aggregator.witness import Witness
from batonlog_service.broker.jetstream import JetStream
from batonlog_service.broker.ledger import FenceLost
from batonlog_service.broker.ledger_feed import LedgerFeed
from batonlog_service.broker.safety import require_safe_nodes
from batonlog_service.broker.streams import push_account
from batonlog_service.workspace import Fatal, Workspace

log = logging.getLogger("batonlog")

_PING_SECONDS = 0.25
_SILENCE_SECONDS = 1.5
_CONNECT_SECONDS = 10.0
_DISK_SECONDS = 2.0
_DISK_ERRORS = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_READONLY,
)


async def run_aggregator(workspace: Workspace, name: str, on_ready: Callable[[], None]) -> None:
    """`on_ready` is called once it leads, or is a standby that has caught up."""
    async with AsyncExitStack() as stack:
        system, link = Link(workspace.login(system=True)), Link(workspace.login())
        await _open(system)
        stack.push_async_callback(system.close)
        await require_safe_nodes(system, workspace)
        await push_account(system, workspace.authority.service_account_jwt())
        await _open(link)
        stack.push_async_callback(link.close)
        await check_ledger(JetStream(link), workspace)
        await _Life(workspace, name, link, system, on_ready).run()


async def _open(link: Link) -> None:
    while True:
        try:
            return await link.open(patience=_CONNECT_SECONDS, denial_patience=_CONNECT_SECONDS)
        except Revoked:
            raise Fatal(
                "the broker refuses this workspace's keys: it was set up for others"
            ) from None
        except Unreachable as error:
            log.warning("%s; still trying", error)


class _Life:
    def __init__(
        self,
        workspace: Workspace,
        name: str,
        link: Link,
        system: Link,
        on_ready: Callable[[], None],
    ) -> None:
        self._workspace, self._name, self._on_ready = workspace, name, on_ready
        self._link, self._system, self._jetstream = link, system, JetStream(link)
        self._path = workspace.state_folder / f"{name}.sqlite"
        self._witness = Witness(workspace.keys_folder, name)
        self._core: Aggregator | None = None
        self._leader: Leader | None = None

    async def run(self) -> None:
        self._link.listen(self._workspace.subjects.internal(REPORT_SUBJECT), self._on_asked)
        while True:
            try:
                with closing(SqliteStore(self._path)) as store:
                    await self._follow_and_lead(store)
            except FenceLost:
                log.warning("another aggregator has taken over; standing by")
                await asyncio.sleep(_PING_SECONDS)
            except LedgerDamaged as error:
                raise damaged(str(error)) from None
            except BlockingIOError:
                raise Fatal(
                    f"another aggregator has {self._path}; give this one its own --name"
                ) from None
            except (sqlite3.DatabaseError, StoreDamaged, OSError) as error:
                await self._recover(error)

    async def _follow_and_lead(self, store: SqliteStore) -> None:
        workspace, head = self._workspace, store.head
        stream = workspace.subjects.ledger_stream
        if not await has_record(self._jetstream, stream, head.number, head.hash):
            # If it is the ledger that is at fault, this store must be left as it is.
            await check_ledger(self._jetstream, workspace)
            raise StoreDamaged("it was made from another ledger")
        try:
            core = self._core = Aggregator(store, workspace.id, workspace.signer)
        except Batch.BUGS as error:
            raise StoreDamaged(f"its rows can't be loaded: {error!r}") from None
        try:
            await _stand_by(workspace, core, self._jetstream, self._witness, self._on_ready)
            self._leader = Leader(
                workspace, self._name, core, self._link, self._system, self._witness
            )
            await self._leader.lead(self._on_ready)
        finally:
            self._core = self._leader = None

    async def _recover(self, error: Exception) -> None:
        # A full or failing disk says nothing against the store. Meanwhile a standby can lead.
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if isinstance(error, OSError) or code in _DISK_ERRORS:
            log.error("can't write to %s: %s. Is the disk full?", self._workspace.folder, error)
            await asyncio.sleep(_DISK_SECONDS)
        else:
            log.warning("rebuilding %s from the ledger: %s", self._path, error)
            SqliteStore.delete(self._path)
            await asyncio.sleep(_PING_SECONDS)

    def _on_asked(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        head = self._core.head if self._core else Head()
        report = self._leader.report() if self._leader else Report(self._name, head)
        self._link.send(reply.decode(), msgspec.json.encode(report))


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
