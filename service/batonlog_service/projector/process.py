"""The projector: follows the ledger, and answers what the aggregator passes on to it."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
from faststream.nats import NatsBroker, NatsJWT, NatsMessage

from batonlog.link import Link, NoAnswer, NoResponders, login_options
from batonlog_events.limits import MIB
from batonlog_events.protocol import Delegated, Push, Reply, push_parts
from batonlog_events.verdict import Refusal
from batonlog_service.aggregator.asks import AUDIT_SERVICE, BLOB_SERVICE
from batonlog_service.blobs import Blobs
from batonlog_service.broker.jetstream import JetStream
from batonlog_service.projector.audit import Auditing
from batonlog_service.projector.follower import Follower
from batonlog_service.projector.requests import AnyRequest
from batonlog_service.workspace import Workspace

log = logging.getLogger("batonlog")

Serve = Callable[[Delegated], Awaitable[Any]]
_REQUESTS_AT_ONCE = 256
_PASS_ON_SECONDS = 0.5
_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


async def run_projector(workspace: Workspace, name: str, on_ready: Callable[[], None]) -> None:
    # Arrow's own pool gives each commit's memory back, and has it cleared again for the next.
    pa.set_memory_pool(pa.system_memory_pool())
    link = Link(login := workspace.login())
    await link.open(patience=float("inf"), denial_patience=float("inf"))
    path = workspace.projections_folder / f"{name}.duckdb"
    memory_bytes = workspace.settings.query_memory_mib * MIB
    follower = Follower(JetStream(link), workspace.subjects.ledger_stream, path, memory_bytes)
    options = login_options(login, login.credentials())
    broker = NatsBroker(
        login.urls(),
        security=NatsJWT(
            options["user_jwt_cb"], options["signature_cb"], ssl_context=options["tls"]
        ),
        max_reconnect_attempts=-1,
        reconnect_time_wait=0.1,  # type: ignore[arg-type]
        ping_interval=2,
        error_cb=_note_error,
        logger=None,
    )
    auditing, audits = Auditing(follower, workspace), workspace.subjects.internal(AUDIT_SERVICE)
    _subscribe(broker, link, audits, partial(_serve_or_pass_on, auditing, link, audits))
    _subscribe(broker, link, f"{audits}.{auditing.id}", auditing.serve)
    blobs = Blobs((await broker.connect()).jetstream(), workspace)
    _subscribe(broker, link, workspace.subjects.internal(BLOB_SERVICE), blobs.serve)
    await broker.start()
    on_ready()
    following = asyncio.create_task(follower.run())
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, following.cancel)
    try:
        await asyncio.wait([following])
        if not following.cancelled():
            following.result()
    finally:
        following.cancel()
        await follower.close()


class _PassedOn(Exception):
    """Another projector will answer."""


async def _serve_or_pass_on(auditing: Auditing, link: Link, subject: str, asked: Delegated) -> Any:
    wanted = msgspec.convert(asked.request, AnyRequest).projector
    if wanted not in (None, auditing.id):
        try:
            # A request, only because the broker then says when nobody listens.
            await link.request(f"{subject}.{wanted}", _encode(asked), _PASS_ON_SECONDS)
        except NoResponders:
            pass
        except NoAnswer:
            raise _PassedOn from None
    return await auditing.serve(asked)


async def _note_error(error: Exception) -> None:
    log.debug("the broker connection reports: %r", error)


async def _undecoded(message: Any) -> bytes:
    body: bytes = message.body
    return body


def _subscribe(broker: NatsBroker, link: Link, subject: str, serve: Serve) -> None:
    # A client asks again each second until it has its answer.
    in_progress: set[str] = set()

    # Without `no_reply`, FastStream publishes to whatever subject a message names.
    @broker.subscriber(
        subject,
        queue="projectors",
        no_reply=True,
        max_workers=_REQUESTS_AT_ONCE,
        decoder=_undecoded,
    )
    async def handle(message: NatsMessage) -> None:
        asked = msgspec.json.decode(message.body, type=Delegated)
        if asked.nonce in in_progress:
            return
        in_progress.add(asked.nonce)
        try:
            reply = Reply(asked.nonce, msgspec.Raw(_encode(await serve(asked))))
        except _PassedOn:
            return
        except Refusal as refusal:
            reply = Reply(asked.nonce, code=refusal.code, message=refusal.message)
        except msgspec.ValidationError as error:
            reply = Reply(asked.nonce, code="invalid_query", message=str(error))
        except Exception as error:
            log.exception("a request failed")
            reply = Reply(asked.nonce, code="internal_error", message=repr(error))
        finally:
            asyncio.get_running_loop().call_later(0.5, in_progress.discard, asked.nonce)
        for part in push_parts(_encode(Push(1, replies=[reply]))):
            link.send(asked.inbox, part)
