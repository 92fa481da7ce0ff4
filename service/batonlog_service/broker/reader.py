"""Reads a stream in order, missing nothing, with a bound on what it holds.

It pulls through a throwaway consumer. At any anomaly (a gap, silence, a lost connection, a
deleted consumer) it drops that one and makes another at its own position.
"""

import asyncio
import logging
import os
import re
from collections.abc import Awaitable, Callable
from itertools import count

import msgspec

from batonlog.link import NoAnswer
from batonlog_events.limits import BROKER_PAYLOAD_BYTES_MAX
from batonlog_service.broker.jetstream import BrokerError, JetStream, patience

log = logging.getLogger("batonlog")

# Sequence, subject and payload.
Deliver = Callable[[int, bytes, bytes], None]

_PULL_MESSAGES = 1024
_PULL_SECONDS = 1.0
_PENDING = re.compile(rb"Nats-Pending-Messages: (\d+)")
_NOTHING_MORE = (b"NATS/1.0 404", b"NATS/1.0 408")
_PULL_ENDED = re.compile(rb"NATS/1.0 (404|408|409 Message Size Exceeds|409 Batch Completed)")


class StreamReader:
    """`position` is asked, before each new consumer, for the sequence to go on from.

    `room` is awaited before each pull, which brings up to `pull_bytes`: more than any message.
    Unless it `waits`, a pull ends as soon as it has all there is, and `is_drained` turns true.
    """

    def __init__(
        self,
        jetstream: JetStream,
        stream: str,
        position: Callable[[], Awaitable[int]],
        deliver: Deliver,
        room: Callable[[], Awaitable[None]],
        waits: bool = True,
        pull_bytes: int = BROKER_PAYLOAD_BYTES_MAX,
        subject: str | None = None,
    ) -> None:
        self._waits, self.is_drained = waits, False
        self._jetstream, self._link, self._stream = jetstream, jetstream.link, stream
        self._position, self._deliver, self._room = position, deliver, room
        self._consumer = self._inbox = b""
        self._delivered = self._wanted = 0
        # Resolves when the pull is over: to whether the consumer can be trusted with another.
        self._pull: asyncio.Future[bool] | None = None
        self._filter = {"filter_subject": subject} if subject else {}
        self._pull_bytes = pull_bytes
        self._failures = 0

    def restart(self) -> None:
        """Goes on through a new consumer, which may be on another node."""
        self._consumer = b""
        if self._pull is not None and not self._pull.done():
            self._pull.set_result(False)

    async def run(self) -> None:
        self._link.on_connect.append(self.restart)
        try:
            while True:
                name = os.urandom(8).hex()
                inbox = f"{self._link.reply_prefix}.{name}"
                self._link.listen(f"{inbox}.*", self._on_message)
                try:
                    await self._read_through(name, inbox)
                except (NoAnswer, BrokerError) as error:
                    self._failures += 1
                    level = logging.DEBUG if self._failures % 50 else logging.WARNING
                    log.log(level, "no consumer on %s yet: %s", self._stream, error)
                    await asyncio.sleep(0.1)
                finally:
                    self._link.stop_listening(f"{inbox}.*")
                    self._link.send(f"$JS.API.CONSUMER.DELETE.{self._stream}.{name}", b"")
        finally:
            self._link.on_connect.remove(self.restart)

    async def _read_through(self, name: str, inbox: str) -> None:
        config = {
            "name": name,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": await self._position(),
            "ack_policy": "none",
            "mem_storage": True,
            "num_replicas": 1,
            "inactive_threshold": 30 * 10**9,
            **self._filter,
        }
        request = {"stream_name": self._stream, "config": config}
        connections = self._link.connections
        action = f"CONSUMER.CREATE.{self._stream}.{name}"
        await self._jetstream.try_call(action, request, patience(self._failures))
        self._consumer, self._delivered, self._failures = name.encode(), 0, 0
        ending = {"expires": int(_PULL_SECONDS * 1e9)} if self._waits else {"no_wait": True}
        pull = msgspec.json.encode(
            {"batch": _PULL_MESSAGES, "max_bytes": self._pull_bytes, **ending}
        )
        for number in count():
            await self._room()
            self.is_drained = False
            if connections != self._link.connections or not self._consumer:
                return
            self._pull, self._wanted = asyncio.get_running_loop().create_future(), _PULL_MESSAGES
            self._inbox = (reply := f"{inbox}.{number}").encode()
            self._link.send(f"$JS.API.CONSUMER.MSG.NEXT.{self._stream}.{name}", pull, reply)
            while not self._pull.done():
                before = self._delivered
                await asyncio.wait([self._pull], timeout=2 * _PULL_SECONDS)
                if self._delivered == before and not self._pull.done():
                    self.restart()
            if not self._pull.result():
                return

    def _end_pull(self, trusted: bool) -> None:
        if self._pull is not None and not self._pull.done():
            self._pull.set_result(trusted)
            if not trusted:
                self._consumer = b""

    def _on_message(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        # Only the server's own status has no reply subject; a stored `Status` header is not read.
        if not reply:
            if subject == self._inbox and headers:
                pending = _PENDING.search(headers)
                all_arrived = self._wanted == (int(pending[1]) if pending else _PULL_MESSAGES)
                self.is_drained = headers.startswith(_NOTHING_MORE)
                self._end_pull(trusted=all_arrived and bool(_PULL_ENDED.match(headers)))
            return
        tokens = reply.split(b".")
        consumer, _, sequence, number = tokens[3:7] if len(tokens) == 9 else tokens[5:9]
        if consumer != self._consumer:
            return
        if int(number) != self._delivered + 1:
            self.restart()
            return
        self._delivered += 1
        self._wanted -= 1
        self._deliver(int(sequence), subject, data)
        if not self._wanted:
            self._end_pull(trusted=True)
