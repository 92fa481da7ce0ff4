"""Making a workspace again from an export and its keys."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec
import nats

from batonlog.link import Link, NoAnswer, login_options
from batonlog.spawning import spawn
from batonlog_events.facts import DocumentAdded
from batonlog_events.ledger import Head, LedgerDamaged, record_hash
from batonlog_events.limits import DOCUMENT_PIECE_BYTES
from batonlog_projections import export
from batonlog_projections.verification import Verifier
from batonlog_service.aggregator.integrity import has_record
from batonlog_service.aggregator.witness import Witness, forget_witnesses, witnessed
from batonlog_service.blobs import Blobs
from batonlog_service.broker import streams
from batonlog_service.broker.embedded import configure_broker, require_server
from batonlog_service.broker.jetstream import WRONG_LAST_SEQUENCE, BrokerError, JetStream, checked
from batonlog_service.broker.safety import require_safe_nodes
from batonlog_service.endpoints import LOOPBACK
from batonlog_service.workspace import Fatal, Seeds, Workspace, write_private

_CONNECT_SECONDS = 20.0
_APPEND_SECONDS, _RETRY_SECONDS = 5.0, 1.0
# Enough to outlast the election of a new leader.
_APPEND_ATTEMPTS = 20
# Under this name `serve` runs its aggregator, which takes the witness over.
_WITNESS = "aggregator"


class Restoration:
    """`backup` has the keys. It may be the very folder that is being restored."""

    def __init__(self, workspace: Workspace, backup: Workspace) -> None:
        self._workspace, self._backup = workspace, backup
        self._in_place = workspace.folder.resolve() == backup.folder.resolve()
        # While this file exists, the folder holds part of the export that it names.
        self._marker = workspace.folder / "restoring"
        if not backup.seeds_path.exists():
            raise Fatal(
                f"there is no {backup.seeds_path}; an export holds no private keys, so give "
                "--keys with a folder that has the old workspace's `keys` and `agents` folders"
            )
        self._heads = {digest: number for number, digest in witnessed(backup.keys_folder) if digest}
        self.verifier = Verifier(backup.signer.public, frozenset(self._heads))
        workspace.seeds = backup.seeds if self._in_place else self._merged_seeds()
        if workspace.broker_folder.exists() and not workspace.settings.urls:
            self._require_unfinished(
                f"{workspace.broker_folder} exists; if it is damaged, move it away"
            )

    def _merged_seeds(self) -> Seeds:
        """A workspace that `cluster init` has just made keeps the keys that its nodes trust."""
        workspace, seeds = self._workspace, self._backup.seeds
        if not workspace.seeds_path.exists():
            return seeds
        present = workspace.seeds
        if present.workspace != seeds.workspace and witnessed(workspace.keys_folder):
            raise Fatal(f"{workspace.folder} holds another workspace; restore into a new folder")
        broker_keys = {"operator": present.operator, "system_account": present.system_account}
        return msgspec.structs.replace(seeds, **broker_keys)

    def _require_unfinished(self, finding: str) -> None:
        if not self._marker.exists():
            raise Fatal(f"a restore needs an empty workspace, but {finding}")

    def known_beyond(self) -> int | None:
        """After the check: a record that the keys' folder has seen, and the export lacks."""
        lacking = self._heads.keys() - self.verifier.anchors.keys()
        return max((self._heads[digest] for digest in lacking), default=None)

    async def write(self, path: Path, report: Callable[[int], None]) -> None:
        """After the check. If it is interrupted, the service won't start, and a rerun goes on."""
        workspace, end = self._workspace, self.verifier.head
        async with AsyncExitStack() as stack:
            if not workspace.settings.urls:
                self._claim(end)
                stack.enter_context(_embedded_broker(workspace))
            jetstream = await stack.enter_async_context(_connected(workspace))
            stream = workspace.subjects.ledger_stream
            present = await jetstream.last_sequence(stream)
            if present:
                self._require_unfinished(f"the broker has {present:,} records in {stream}")
            if workspace.settings.urls:
                self._claim(end)
            if present is None:
                await streams.create_ledger(jetstream, workspace)
            blobs = await stack.enter_async_context(_blobs(workspace))
            verifier = Verifier(workspace.signer.public)
            with path.open("rb") as file:
                for record, data in export.read_export(file, verifier):
                    # Before their record, so that a ledger that is whole has them all.
                    for document in export.documents_in(record):
                        await _upload(blobs, document, export.attachment_path(path, document))
                    if record.number > (present or 0):
                        await _append(jetstream, workspace, record.number, data)
                    report(verifier.head.seq)
            if not await has_record(jetstream, stream, end.number, end.hash):
                raise LedgerDamaged("the export changed while it was being restored")
        self._marker.unlink()

    def _claim(self, end: Head) -> None:
        workspace, backup = self._workspace, self._backup
        if self._marker.exists() and self._marker.read_text() != end.hash.hex():
            raise Fatal(f"{workspace.folder} holds part of another export; use a new folder")
        workspace.folder.chmod(0o700)
        write_private(self._marker, end.hash.hex().encode())
        if not self._in_place:
            agents = backup.creds_path("any").parent
            for source in (*backup.keys_folder.rglob("*"), *agents.rglob("*")):
                if source.is_file() and source != backup.seeds_path:
                    target = workspace.folder / source.relative_to(backup.folder)
                    write_private(target, source.read_bytes())
            seeds = msgspec.json.format(msgspec.json.encode(workspace.seeds))
            write_private(workspace.seeds_path, seeds)
        forget_witnesses(workspace.keys_folder)
        witness = Witness(workspace.keys_folder, _WITNESS)
        witness.note(end)
        witness.sync()


@contextmanager
def _embedded_broker(workspace: Workspace) -> Iterator[None]:
    server = require_server()
    with socket.create_server((LOOPBACK, 0)) as probe:
        address = "{}:{}".format(*probe.getsockname())
    workspace.url = f"nats://{address}"
    with spawn(configure_broker(server, workspace, address)) as process:
        try:
            yield
        finally:
            process.terminate()


@asynccontextmanager
async def _connected(workspace: Workspace) -> AsyncIterator[JetStream]:
    system, link = Link(workspace.login(system=True)), Link(workspace.login())
    try:
        await system.open(_CONNECT_SECONDS)
        await require_safe_nodes(system, workspace)
        await streams.push_account(system, workspace.authority.service_account_jwt())
        await link.open(_CONNECT_SECONDS, denial_patience=_CONNECT_SECONDS)
        yield JetStream(link)
    finally:
        await link.close()
        await system.close()


@asynccontextmanager
async def _blobs(workspace: Workspace) -> AsyncIterator[Blobs]:
    login = workspace.login()
    async with await nats.connect(login.urls(), **login_options(login, login.credentials())) as nc:
        yield Blobs(nc.jetstream(timeout=_CONNECT_SECONDS), workspace)


async def _upload(blobs: Blobs, document: DocumentAdded, path: Path) -> None:
    if not path.is_file():
        return
    with path.open("rb") as file:
        for index, piece in enumerate(iter(partial(file.read, DOCUMENT_PIECE_BYTES), b"")):
            await blobs.put(document.by, document.digest, index, piece)
    await blobs.seal(document.by, document.digest, document.size)


async def _append(jetstream: JetStream, workspace: Workspace, number: int, data: bytes) -> None:
    subjects, fence = workspace.subjects, {"Nats-Expected-Last-Sequence": str(number - 1)}
    for _ in range(_APPEND_ATTEMPTS):
        try:
            checked(await jetstream.link.request(subjects.ledger, data, _APPEND_SECONDS, fence))
            return
        except NoAnswer:
            pass
        except BrokerError as error:
            if error.code != WRONG_LAST_SEQUENCE:
                raise Fatal(f"the broker does not take record {number}: {error}") from None
        await asyncio.sleep(_RETRY_SECONDS)
        # It may have landed all the same.
        with suppress(TimeoutError):
            async with asyncio.timeout(_APPEND_SECONDS):
                stored = await jetstream.message(subjects.ledger_stream, number)
            if stored is not None:
                if record_hash(stored) != record_hash(data):
                    raise Fatal(f"someone else has written record {number}; is a service running?")
                return
    # A broker whose disk is full gives no error, only silence.
    raise Fatal(
        f"the broker does not store record {number}; is its disk full? Run this again to go on"
    )
