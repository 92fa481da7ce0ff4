"""A NATS connection that comes back by itself and never parses a header.

nats-py's read loop dies, while still looking connected, on a malformed header or subject, and
anyone who can publish can send one. So messages go to plain callbacks as bytes. Nothing is
queued while the connection is down: whoever needs delivery sends again.
"""

import asyncio
import logging
import os
import ssl
import time
from base64 import urlsafe_b64encode
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, Protocol

import nats.errors
from nats.aio.client import Client

from batonlog.credentials import Credentials, PathLike
from batonlog.errors import BatonlogError, Revoked, Unreachable, refusal

log = logging.getLogger("batonlog")
# nats-py upgrades to TLS by hand, which makes asyncio warn, wrongly, at every close.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received" not in str(record.msg))

# Subject, reply subject, payload, and the header block as it came.
Listener = Callable[[bytes, bytes, bytes, bytes | None], None]

_RECONNECT_SECONDS = 0.02
_RECONNECT_SECONDS_MAX = 1.0
_PING_SECONDS = 2
# A rotated key's file, or a cluster node's copy of the account, may be a moment behind.
_DENIAL_SECONDS = 3.0
_NO_RESPONDERS = b"NATS/1.0 503"


class Whereabouts(Protocol):
    def urls(self) -> list[str]: ...

    def ca(self) -> PathLike | None: ...

    def credentials(self) -> Credentials: ...


class NoAnswer(TimeoutError):
    """The request may or may not have arrived."""


class NoResponders(NoAnswer):
    """Nobody is subscribed to the request's subject."""


def login_options(where: Whereabouts, credentials: Credentials) -> dict[str, Any]:
    ca = where.ca()
    try:
        tls = ssl.create_default_context(cafile=ca) if ca else None
    except OSError as error:
        raise Unreachable(f"can't use {ca} as the broker's CA certificate: {error}") from None
    return {
        "user_jwt_cb": credentials.jwt.encode,
        "signature_cb": lambda nonce: urlsafe_b64encode(
            credentials.signer.sign(nonce.encode())
        ).rstrip(b"="),
        "tls": tls,
    }


class _RawClient(Client):
    def __init__(self) -> None:
        super().__init__()
        self.listeners: dict[int, Listener] = {}
        self.corked = False
        self.closing = asyncio.Event()

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        """`closed_cb` never comes if the last write fails, or waits for a peer that is gone."""
        self.closing.set()
        self._pending, self._pending_data_size = [], 0
        await super()._close(status, do_cbs)

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        try:
            if listener := self.listeners.get(sid):
                listener(subject, reply, data, headers)
        except Exception:
            log.exception("a message could not be handled")

    async def _flush_pending(self, force_flush: bool = False) -> None:
        """Writes now. The flusher task's turn would come only after the caller's next batch."""
        if self._pending and not self.corked and self.is_connected:
            assert self._transport is not None
            pending, self._pending, self._pending_data_size = self._pending, [], 0
            # The read loop finds out about a broken socket, and has the connection replaced.
            with suppress(OSError, RuntimeError):
                self._transport.writelines(pending)


def _at_once(call: Coroutine[Any, Any, Any]) -> Any:
    """With its buffer limit off, nats-py's publish and subscribe never wait. This saves a task."""
    try:
        call.send(None)
    except StopIteration as done:
        return done.value
    raise RuntimeError("nats-py waited where it never has")


class Link:
    def __init__(self, where: Whereabouts, reply_prefix: str = "_INBOX") -> None:
        self.where = where
        self.credentials = where.credentials()
        # Counts connections, so that a reader can tell that it may have missed messages.
        self.connections = 0
        self.on_connect: list[Callable[[], None]] = []
        self.on_revoked: list[Callable[[Revoked], None]] = []
        self.reply_prefix = f"{reply_prefix}.{os.urandom(12).hex()}"
        self._client: _RawClient | None = None
        self._closed = asyncio.Event()
        self._keeper: asyncio.Task[None] | None = None
        self._listeners: dict[str, Listener] = {f"{self.reply_prefix}.*": self._on_reply}
        self._subscriptions: dict[str, Any] = {}
        self._requests: dict[bytes, asyncio.Future[bytes]] = {}
        self._request_numbers = count()

    @property
    def is_connected(self) -> bool:
        return self._client is not None and self._client.is_connected

    async def open(self, patience: float, denial_patience: float = 0) -> None:
        """Tries for `patience` seconds. Once it has connected, it reconnects without limit."""
        await self._connect(patience, denial_patience)
        self._keeper = asyncio.create_task(self._keep())

    async def close(self) -> None:
        if self._keeper is not None:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])
        await self._drop()

    def listen(self, subject: str, listener: Listener) -> None:
        self._listeners[subject] = listener
        if self.is_connected:
            self._subscribe(subject)

    def stop_listening(self, subject: str) -> None:
        self._listeners.pop(subject, None)
        if (subscription := self._subscriptions.pop(subject, None)) and self.is_connected:
            assert self._client is not None
            del self._client.listeners[subscription._id]
            _at_once(subscription.unsubscribe())

    def send(
        self, subject: str, data: bytes, reply: str = "", headers: dict[str, str] | None = None
    ) -> None:
        if (client := self._client) is not None and client.is_connected:
            _at_once(client.publish(subject, data, reply, headers))

    def send_all(self, messages: Iterable[tuple[str, bytes]]) -> None:
        """In one write."""
        if (client := self._client) is not None:
            client.corked = True
            try:
                for subject, data in messages:
                    self.send(subject, data)
            finally:
                client.corked = False
            _at_once(client._flush_pending())

    def start_request(
        self, subject: str, data: bytes, timeout: float, headers: dict[str, str] | None = None
    ) -> asyncio.Future[bytes]:
        """Its future fails with `NoAnswer` after the timeout, or when the connection drops."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[bytes] = loop.create_future()
        reply = f"{self.reply_prefix}.{next(self._request_numbers)}"
        self._requests[key := reply.encode()] = future
        timer = loop.call_later(
            timeout if self.is_connected else min(timeout, 0.1),
            self._give_up,
            key,
            f"no answer on {subject}",
        )

        def forget(_: object) -> None:
            timer.cancel()
            del self._requests[key]

        future.add_done_callback(forget)
        self.send(subject, data, reply, headers)
        return future

    async def request(
        self, subject: str, data: bytes, timeout: float, headers: dict[str, str] | None = None
    ) -> bytes:
        return await self.start_request(subject, data, timeout, headers)

    async def flush(self) -> None:
        """Returns once the broker has all that was sent, or can't be reached."""
        if self._client is not None:
            with _keeping_cancellation(), suppress(nats.errors.Error, TimeoutError):
                await self._client.flush(timeout=2)

    def _give_up(self, key: bytes, reason: str) -> None:
        if (future := self._requests.get(key)) and not future.done():
            future.set_exception(NoAnswer(reason))

    def _on_reply(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        if (future := self._requests.get(subject)) and not future.done():
            if not data and headers and headers.startswith(_NO_RESPONDERS):
                future.set_exception(NoResponders("nobody is listening"))
            else:
                future.set_result(data)

    def _subscribe(self, subject: str) -> None:
        assert self._client is not None
        subscription = self._subscriptions[subject] = _at_once(self._client.subscribe(subject))
        self._client.listeners[subscription._id] = self._listeners[subject]

    async def _keep(self) -> None:
        while True:
            await self._closed.wait()
            log.info("the connection to the broker is lost; reconnecting")
            await self._drop()
            try:
                await self._connect(float("inf"), _DENIAL_SECONDS)
            except Revoked as error:
                for callback in self.on_revoked:
                    callback(error)
                return

    async def _drop(self) -> None:
        client, self._client = self._client, None
        for key in list(self._requests):
            self._give_up(key, "the connection to the broker was lost")
        if client is not None:
            await _close_quietly(client)

    async def _connect(self, patience: float, denial_patience: float) -> None:
        started, denied_since, pause = time.monotonic(), None, _RECONNECT_SECONDS
        while True:
            try:
                await self._connect_once()
                return
            except Revoked:
                denied_since = denied_since or time.monotonic()
                if time.monotonic() - denied_since >= denial_patience:
                    raise
            except Unreachable:
                denied_since = None
                if time.monotonic() - started >= patience:
                    raise
            await asyncio.sleep(pause)
            pause = min(pause * 1.3, _RECONNECT_SECONDS_MAX)

    async def _connect_once(self) -> None:
        client, causes = _RawClient(), []
        urls, self.credentials = self.where.urls(), self.where.credentials()
        login = login_options(self.where, self.credentials)

        async def on_error(error: Exception) -> None:
            causes.append(error)
            del causes[:-1]
            log.debug("the broker connection reports: %r", error)

        try:
            with _keeping_cancellation():
                await client.connect(
                    urls,
                    name=f"batonlog {self.credentials.name}",
                    error_cb=on_error,
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    ping_interval=_PING_SECONDS,
                    pending_size=0,
                    skip_subject_validation=True,
                    **login,
                )
        except BaseException as error:
            await _close_quietly(client)
            if isinstance(error, nats.errors.Error | OSError | ValueError):
                raise self._explain(causes[-1] if causes else error, urls) from None
            raise
        self._client, self._closed = client, client.closing
        self.connections += 1
        if client.is_connected:
            for subject in self._listeners:
                self._subscribe(subject)
        for callback in self.on_connect:
            callback()

    def _explain(self, error: BaseException, urls: list[str]) -> BatonlogError:
        if "authorization violation" in str(error).lower():
            return refusal(
                "agent_revoked",
                f"the broker refuses the key of {self.credentials.name}: it was revoked or "
                "replaced, or belongs to another workspace",
            )
        if not urls or "connect url" in str(error):
            return Unreachable(f"{' '.join(urls)!r} is not a broker's URL: nats://HOST:PORT")
        cause = "it refuses connections" if isinstance(error, ConnectionRefusedError) else error
        return Unreachable(
            f"can't reach the broker at {', '.join(urls)}: {str(cause) or 'it does not answer'}. "
            "Nothing was sent. Is `batonlog serve` running?"
        )


@contextmanager
def _keeping_cancellation() -> Iterator[None]:
    """For each call in which nats-py waits with `asyncio.wait_for`.

    On Python 3.11 that drops a cancellation that comes together with its result or error.
    """
    task = asyncio.current_task()
    assert task is not None
    before = task.cancelling()
    try:
        yield
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


async def _close_quietly(client: Client) -> None:
    # A dead peer never drains what is left to write.
    with suppress(Exception):
        async with asyncio.timeout(1):
            await client.close()
