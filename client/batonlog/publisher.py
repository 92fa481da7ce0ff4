"""Gets events into the intake, in order, and keeps at it until each has a verdict.

One message at a time awaits the broker's acknowledgement. That keeps the order through
failures, and whatever piles up meanwhile shares the next message and its signature.
"""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import islice

import msgspec

from batonlog.errors import BatonlogError, Pending, Revoked, SlowDown
from batonlog.link import Link
from batonlog_events.envelope import NONCE_BYTES, Purpose, message_id
from batonlog_events.limits import MIB
from batonlog_events.parsing import heading_of
from batonlog_events.protocol import Answered
from batonlog_events.subjects import Subjects

log = logging.getLogger("batonlog")

Sign = Callable[[Purpose, list[tuple[bytes, bytes]]], bytes]

# Small enough that the stages of a busy pipeline overlap, large enough to share a signature.
_MESSAGE_EVENTS = 128
_MESSAGE_BYTES = MIB // 2
# Events awaiting a verdict. Beyond this a sender waits, so that it can't bury the others.
_WINDOW_EVENTS = 4096
_ACK_SECONDS = 2.0
_RESEND_SECONDS = 0.1
_LATE_SECONDS = 1.0
_SLOWED_SECONDS = 3.0
_ASKS_AT_ONCE = 16
_STANDSTILLS_MAX = 8
_QUOTA_FULL = 10077


class Call:
    __slots__ = ("body", "deadline", "future", "message", "nonce", "waits")

    def __init__(
        self, body: bytes, timeout: float, waits: bool, future: asyncio.Future[Answered | None]
    ) -> None:
        # It gets its nonce when it is packed, with one call for randomness for the whole message.
        self.nonce = b""
        self.body, self.waits = body, waits
        self.deadline = time.monotonic() + timeout
        # Without `waits` it resolves to None, once the broker has stored the event.
        self.future = future
        self.message: _Message | None = None


class _Message:
    __slots__ = (
        "ask_at",
        "calls",
        "data",
        "key",
        "name",
        "read_to",
        "round",
        "sequence",
        "standstills",
    )

    def __init__(self, calls: dict[str, Call], round: int = 0) -> None:
        self.calls, self.round = calls, round
        self.name = next(iter(calls))
        self.data = self.key = b""
        self.sequence = self.read_to = self.standstills = 0
        self.ask_at = 0.0


class _Error(msgspec.Struct):
    err_code: int = 0
    description: str = ""


class _Ack(msgspec.Struct):
    seq: int = 0
    duplicate: bool = False
    error: _Error | None = None


_decode_ack = msgspec.json.Decoder(_Ack).decode


class Publisher:
    def __init__(self, link: Link, sign: Sign) -> None:
        self._link, self._sign = link, sign
        name, subjects = link.credentials.name, Subjects(link.credentials.workspace)
        self._intake, self._ask = subjects.intake(name), subjects.ask(name)
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[Call] = deque()
        self._sent: dict[str, Call] = {}
        self._to_store: deque[_Message] = deque()
        self._stored: dict[str, _Message] = {}
        self._busy = False
        self._broker_error: _Error | None = None
        self._slowed_until = 0.0

    @property
    def is_idle(self) -> bool:
        return not (self._waiting or self._sent)

    def submit(self, body: bytes, timeout: float, waits: bool = True) -> Call:
        self._waiting.append(call := Call(body, timeout, waits, self._loop.create_future()))
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._send_next)
        return call

    def on_verdict(self, answered: Answered) -> bool:
        if (call := self._sent.get(answered.nonce)) is None:
            return False
        self._forget(answered.nonce, call)
        if not call.future.done():
            call.future.set_result(answered)
        if self._waiting and not self._busy:
            self._busy = True
            self._loop.call_soon(self._send_next)
        return True

    def on_intake_read(self, name: str, next_sequence: int) -> None:
        """The aggregator has sent the verdicts that it has for a message."""
        if (message := self._stored.get(name)) is None:
            return
        # An intake that was replaced, or lost its end, may never reach that sequence again.
        message.standstills = message.standstills + 1 if message.read_to == next_sequence else 0
        message.read_to = next_sequence
        if message.sequence < next_sequence or message.standstills >= _STANDSTILLS_MAX:
            del self._stored[name]
            again = _Message(message.calls, message.round + 1)
            for call in again.calls.values():
                call.message = again
            self._to_store.append(again)
            self._nudge()

    def slow_down(self, message: str) -> None:
        """The service lets other agents go first for now. It says so once a second."""
        if (now := time.monotonic()) > self._slowed_until:
            log.warning("%s", message)
        self._slowed_until = now + _SLOWED_SECONDS

    def tick(self, now: float, reconnected: bool = False) -> None:
        for name, call in list(self._sent.items()):
            if call.future.done() or now >= call.deadline:
                self._forget(name, call)
                self._fail(call, self._pending(call))
        if any(now >= call.deadline for call in self._waiting):
            for call in self._waiting:
                if now >= call.deadline:
                    self._fail(call, self._pending(call))
            self._waiting = deque(call for call in self._waiting if not call.future.done())
        late = (m for m in self._stored.values() if reconnected or now >= m.ask_at)
        for message in list(islice(late, _ASKS_AT_ONCE)):
            self._ask_for_verdicts(message)
        self._nudge()

    def fail_all(self, error: BatonlogError) -> None:
        """Those that may have been stored are pending, whatever has happened since."""
        for name, call in list(self._sent.items()):
            stored = call.message is not None and call.message.sequence > 0
            self._forget(name, call)
            may_apply = stored or not isinstance(error, Revoked)
            self._fail(call, self._pending(call) if may_apply else error)
        while self._waiting:
            self._fail(self._waiting.popleft(), error)

    def _nudge(self) -> None:
        if not self._busy:
            self._send_next()

    def _forget(self, name: str, call: Call) -> None:
        del self._sent[name]
        message, call.message = call.message, None
        assert message is not None
        del message.calls[name]
        if not message.calls:
            self._stored.pop(message.name, None)

    def _pending(self, call: Call) -> Pending:
        event_id, error = heading_of(call.body).id, self._broker_error
        advice = "send it again under the same ID to learn its verdict"
        if error is not None and error.err_code == _QUOTA_FULL:
            return SlowDown(f"slow down: your intake quota is full; {advice}", event_id)
        if time.monotonic() < self._slowed_until:
            return SlowDown(f"slow down: your earlier events are still waiting; {advice}", event_id)
        cause = f" (the broker says: {error.description})" if error else ""
        return Pending(f"the event {event_id!r} has no verdict yet{cause}; {advice}", event_id)

    def _fail(self, call: Call, error: Exception) -> None:
        if not call.future.done():
            call.future.set_exception(error)
            # Marks it as seen: a caller that has gone must not get a traceback for each event.
            call.future.exception()

    def _pack(self) -> _Message | None:
        calls: dict[str, Call] = {}
        waiting, size = self._waiting, 0
        nonces = os.urandom(NONCE_BYTES * min(len(waiting), _MESSAGE_EVENTS))
        while waiting and len(calls) < _MESSAGE_EVENTS and size < _MESSAGE_BYTES:
            call = waiting.popleft()
            if not call.future.done():
                start = NONCE_BYTES * len(calls)
                call.nonce = nonce = nonces[start : start + NONCE_BYTES]
                calls[nonce.hex()] = call
                size += len(call.body)
        if not calls:
            return None
        message = _Message(calls)
        for call in calls.values():
            call.message = message
        self._sent.update(calls)
        return message

    def _signed(self, message: _Message) -> bytes:
        key = self._link.credentials.signer.public_bytes
        if message.key != key:
            events = [(call.nonce, call.body) for call in message.calls.values()]
            message.data, message.key = self._sign("publish", events), key
            stored = self._stored.pop(message.name, None)
            message.name = next(iter(message.calls))
            if stored is not None:
                self._stored[message.name] = message
        return message.data

    def _send_next(self) -> None:
        while self._to_store and not self._to_store[0].calls:
            self._to_store.popleft()
        has_room = not self._to_store and len(self._sent) < _WINDOW_EVENTS
        if has_room and self._waiting and (packed := self._pack()):
            self._to_store.append(packed)
        self._busy = bool(self._to_store)
        if self._busy:
            message = self._to_store[0]
            data = self._signed(message)
            # A message that the intake lost must get past the broker's deduplication.
            suffix = f"-{message.round}" if message.round else ""
            headers = {"Nats-Msg-Id": message_id(data) + suffix}
            request = self._link.start_request(self._intake, data, _ACK_SECONDS, headers)
            request.add_done_callback(partial(self._on_ack, message))

    def _on_ack(self, message: _Message, request: asyncio.Future[bytes]) -> None:
        ack = None if request.cancelled() or request.exception() else _decode_ack(request.result())
        self._broker_error = ack.error if ack else None
        if ack is None or ack.error is not None:
            self._loop.call_later(_RESEND_SECONDS, self._send_next)
            return
        self._to_store.popleft()
        message.sequence = ack.seq
        for name, call in [item for item in message.calls.items() if not item[1].waits]:
            self._forget(name, call)
            if not call.future.done():
                call.future.set_result(None)
        if message.calls:
            self._stored[message.name] = message
            message.ask_at = time.monotonic() + _LATE_SECONDS
            if ack.duplicate:
                self._ask_for_verdicts(message)
        self._send_next()

    def _ask_for_verdicts(self, message: _Message) -> None:
        message.ask_at = time.monotonic() + _LATE_SECONDS
        self._link.send(self._ask, self._signed(message))
