"""Connections that lose, delay and double messages, in the place of nats-py's client."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextvars import copy_context
from itertools import count
from random import Random
from typing import Any

from batonlog.link import Listener
from batonlog_service.chaos.simulation.loop import Process, VirtualLoop, current_process

Headers = dict[str, str]
_NO_RESPONDERS = b"NATS/1.0 503\r\n\r\n"


class Network:
    """The broker's routing. `serve` sees each message first, and says if it was its own."""

    def __init__(self, loop: VirtualLoop, random: Random, faults: Counter[str]) -> None:
        self.loop, self.random, self.faults = loop, random, faults
        self.process = Process("broker")
        self.serve: Callable[[str, str, bytes, Headers], bool] = lambda *_: False
        # Called before a process sends or reads a message, so that it can die there.
        self.on_step: Callable[[Process], object] = lambda process: None
        # The share of messages that meet with a mishap.
        self.mishaps = 0.0
        self.is_up = True
        # On a slow network the work lasts long enough for timeouts to fall in the middle of it.
        self._latency = random.choice((0.002, 0.01, 0.025))
        # A subject whose subscribers the broker has lost sight of.
        self.unrouted = ""
        self.connections: dict[Connection, None] = {}
        self.subscribers: dict[str, dict[tuple[Connection, int], None]] = {}

    def arrivals(self, not_before: float) -> tuple[list[float], float]:
        """When a message arrives, if at all; and the earliest time for the one behind it."""
        draw = self.random.random
        when = max(not_before, self.loop.now + self._latency * draw())
        if not self.mishaps or draw() >= self.mishaps:
            return [when], when
        late = when + 3 * draw() ** 3
        kind, times = self.random.choice(
            [("lost_message", []), ("late_message", [late]), ("doubled_message", [when, late])]
        )
        self.faults[kind] += 1
        return times, when

    def route(self, subject: str, reply: str, data: bytes, headers: Headers | None) -> None:
        served = self.serve(subject, reply, data, headers or {})
        served = served or (subject != self.unrouted and self.deliver(subject, data, reply))
        if reply and not served:
            self.deliver(reply, b"", status=_NO_RESPONDERS)

    def deliver(
        self, to: str, data: bytes, reply: str = "", status: bytes | None = None, subject: str = ""
    ) -> bool:
        """A consumer delivers `to` an inbox under the stored message's own `subject`."""
        found = [
            *self.subscribers.get(to, ()),
            *self.subscribers.get(to.rpartition(".")[0] + ".*", ()),
        ]
        for connection, number in found:
            connection.receive(number, (subject or to).encode(), reply.encode(), data, status)
        return bool(found)


class _Subscription:
    def __init__(self, connection: "Connection", subject: str, number: int) -> None:
        self._id, self._connection, self._subject = number, connection, subject

    async def unsubscribe(self) -> None:
        self._connection.forget(self._subject, self._id)


class Connection:
    def __init__(self, network: Network) -> None:
        self._network, self._loop = network, network.loop
        self.process, self._context = current_process(), copy_context()
        self.listeners: dict[int, Listener] = {}
        self.is_connected = self.corked = False
        self.closing = asyncio.Event()
        self._subjects: dict[int, str] = {}
        self._numbers = count(1)
        self._pending: list[tuple[str, str, bytes, Headers | None]] = []
        self._out_at = self._in_at = 0.0

    async def connect(self, urls: list[str], **_: Any) -> None:
        if not (self._network.is_up and self.process.alive):
            raise ConnectionRefusedError
        self.is_connected = True
        self._network.connections[self] = None
        self.process.on_death.append(self._disconnect)

    async def close(self) -> None:
        self._disconnect()

    def cut(self) -> None:
        """What it has sent may still arrive; what is on its way to it does not."""
        if self.is_connected:
            self._disconnect()
            self._loop.start(self.process, self._tell_closed())

    async def _tell_closed(self) -> None:
        self.closing.set()

    def _disconnect(self) -> None:
        self.is_connected = False
        self._network.connections.pop(self, None)
        for number, subject in list(self._subjects.items()):
            self.forget(subject, number)

    async def subscribe(self, subject: str, **_: Any) -> _Subscription:
        self._subjects[number := next(self._numbers)] = subject
        self._network.subscribers.setdefault(subject, {})[self, number] = None
        return _Subscription(self, subject, number)

    def forget(self, subject: str, number: int) -> None:
        if self._subjects.pop(number, None):
            del self._network.subscribers[subject][self, number]

    async def publish(self, subject: str, data: bytes, reply: str, headers: Headers | None) -> None:
        self._pending.append((subject, reply, data, headers))
        if not self.corked:
            self._write()

    async def _flush_pending(self) -> None:
        # The order of pushes to different inboxes may come from a set, which no seed decides.
        self._pending.sort(key=lambda message: message[0])
        self._write()

    async def flush(self, timeout: float) -> None:
        self._write()

    def _write(self) -> None:
        network = self._network
        pending, self._pending = self._pending, []
        for message in pending:
            network.on_step(self.process)
            if not self.is_connected:
                return
            times, self._out_at = network.arrivals(self._out_at)
            for when in times:
                self._loop.call_at(when, network.route, *message, context=network.process.context)

    def receive(self, number: int, *message: Any) -> None:
        times, self._in_at = self._network.arrivals(self._in_at)
        for when in times:
            self._loop.call_at(when, self._read, number, message, context=self._context)

    def _read(self, number: int, message: tuple[Any, ...]) -> None:
        self._network.on_step(self.process)
        if self.is_connected and (listener := self.listeners.get(number)):
            listener(*message)
