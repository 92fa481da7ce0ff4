"""JetStream in memory: the streams, fence, deduplication and pull consumers that we use."""

from base64 import b64encode
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import msgspec

from batonlog_events.limits import BROKER_PAYLOAD_BYTES_MAX
from batonlog_service.broker.jetstream import (
    MESSAGE_NOT_FOUND,
    STREAM_NOT_FOUND,
    WRONG_LAST_SEQUENCE,
)
from batonlog_service.chaos.simulation.network import Headers, Network

Json = dict[str, Any]
_API = "$JS.API."
_VARZ = {
    "server": {"name": "simulated", "ver": "2.15.1"},
    "data": {
        "max_payload": BROKER_PAYLOAD_BYTES_MAX,
        "jetstream": {"config": {"sync_always": True}},
    },
}


def _error(status: int, code: int, description: str) -> Json:
    return {"error": {"code": status, "err_code": code, "description": description}}


@dataclass
class _Pull:
    inbox: str
    wanted: int


@dataclass
class _Consumer:
    name: str
    next: int
    subject: str | None
    delivered: int = 0
    pulls: list[_Pull] = field(default_factory=list)


class Stream:
    def __init__(self, config: Json, created: float) -> None:
        self.config, self.created = config, created
        self.last: int = config.get("first_seq", 1) - 1
        # Subject and payload, by sequence.
        self.messages: dict[int, tuple[str, bytes]] = {}
        self.ids: dict[str, int] = {}
        self.consumers: dict[str, _Consumer] = {}

    @property
    def first(self) -> int:
        return next(iter(self.messages), self.last + 1)

    def info(self) -> Json:
        state: Json = {"first_seq": self.first, "last_seq": self.last}
        state["messages"] = len(self.messages)
        state["subjects"] = Counter(subject for subject, _ in self.messages.values())
        return {"config": self.config, "created": str(self.created), "state": state}

    def find(self, start: int, subject: str | None) -> int | None:
        """The first message from `start` on, on that subject if one is given."""
        for sequence in range(max(start, self.first), self.last + 1):
            if (found := self.messages.get(sequence)) and subject in (None, found[0]):
                return sequence
        return None

    def purge(self, before: int, subject: str | None) -> None:
        while (sequence := self.find(0, subject)) and sequence < before:
            del self.messages[sequence]

    def append(self, subject: str, data: bytes, headers: Headers) -> Json:
        if (expected := headers.get("Nats-Expected-Last-Sequence")) and int(expected) != self.last:
            return _error(400, WRONG_LAST_SEQUENCE, f"wrong last sequence: {self.last}")
        if (name := headers.get("Nats-Msg-Id")) in self.ids:
            return {"seq": self.ids[name], "duplicate": True}
        self.last += 1
        self.messages[self.last] = subject, data
        if name:
            self.ids[name] = self.last
        return {"seq": self.last}


class Broker:
    def __init__(self, network: Network) -> None:
        self._network, network.serve = network, self._serve
        self.streams: dict[str, Stream] = {}
        self.is_full = False
        # Each message that an agent has had stored, and when.
        self.arrivals: list[tuple[bytes, float]] = []

    def forget_consumers(self) -> None:
        for stream in self.streams.values():
            stream.consumers.clear()

    def _serve(self, subject: str, reply: str, data: bytes, headers: Headers) -> bool:
        if not self._network.is_up:
            return True
        if subject.startswith(_API):
            answer = self._api(subject.removeprefix(_API), data, reply)
        elif subject == "$SYS.REQ.CLAIMS.UPDATE":
            answer = {"data": {"code": 200}}
        elif subject == "$SYS.REQ.SERVER.PING.VARZ":
            answer = _VARZ
        elif stream := self._stream_of(subject):
            # A broker with a full disk says nothing at all.
            answer = None if self.is_full else stream.append(subject, data, headers)
            if answer and "Nats-Msg-Id" in headers:
                self.arrivals.append((data, self._network.loop.now))
            for consumer in stream.consumers.values():
                self._feed(stream, consumer)
        else:
            return False
        if answer is not None and reply:
            self._network.deliver(reply, msgspec.json.encode(answer))
        return True

    def _stream_of(self, subject: str) -> Stream | None:
        patterns = subject, subject.rpartition(".")[0] + ".*"
        return next((s for s in self.streams.values() if s.config["subjects"][0] in patterns), None)

    def _api(self, path: str, data: bytes, reply: str) -> Json | None:
        tokens = path.split(".")
        length = 3 if tokens[1] == "MSG" else 2
        action, (name, *consumer) = ".".join(tokens[:length]), tokens[length:]
        request = msgspec.json.decode(data) if data else {}
        if action == "STREAM.CREATE":
            return self.streams.setdefault(name, Stream(request, self._network.loop.now)).info()
        if (stream := self.streams.get(name)) is None:
            return None if length == 3 and consumer else _error(404, STREAM_NOT_FOUND, "not found")
        match action:
            case "STREAM.INFO":
                return stream.info()
            case "STREAM.UPDATE":
                stream.config = request
                return stream.info()
            case "STREAM.DELETE":
                del self.streams[name]
            case "STREAM.PURGE":
                stream.purge(request["seq"], request.get("filter"))
            case "STREAM.MSG.GET":
                wanted = request.get("next_by_subj")
                found = stream.find(request["seq"], wanted) if wanted else request["seq"]
                if found not in stream.messages:
                    return _error(404, MESSAGE_NOT_FOUND, "no message found")
                subject, stored = stream.messages[found]
                return {"message": {"subject": subject, "data": b64encode(stored).decode()}}
            case "CONSUMER.CREATE":
                config = request["config"]
                made = _Consumer(consumer[0], config["opt_start_seq"], config.get("filter_subject"))
                stream.consumers.setdefault(made.name, made)
            case "CONSUMER.DELETE":
                stream.consumers.pop(consumer[0], None)
            case "CONSUMER.MSG.NEXT":
                if reader := stream.consumers.get(consumer[0]):
                    self._pull(stream, reader, request, reply)
                return None
            case _:
                raise NotImplementedError(f"the simulated broker has no {action}")
        return {"success": True}

    def _pull(self, stream: Stream, consumer: _Consumer, request: Json, inbox: str) -> None:
        consumer.pulls.append(pull := _Pull(inbox, request["batch"]))
        self._feed(stream, consumer)
        self._network.loop.call_later(request.get("expires", 0) / 1e9, self._expire, consumer, pull)

    def _expire(self, consumer: _Consumer, pull: _Pull) -> None:
        if pull in consumer.pulls:
            consumer.pulls.remove(pull)
            status = b"NATS/1.0 408 Request Timeout\r\nNats-Pending-Messages: %d\r\n" % pull.wanted
            self._network.deliver(pull.inbox, b"", status=status)

    def _feed(self, stream: Stream, consumer: _Consumer) -> None:
        while consumer.pulls and (sequence := stream.find(consumer.next, consumer.subject)):
            pull, (subject, data) = consumer.pulls[0], stream.messages[sequence]
            consumer.delivered += 1
            place = f"{sequence}.{consumer.delivered}.0.{stream.last - sequence}"
            ack = f"$JS.ACK.{stream.config['name']}.{consumer.name}.1.{place}"
            self._network.deliver(pull.inbox, data, ack, subject=subject)
            consumer.next = sequence + 1
            pull.wanted -= 1
            if not pull.wanted:
                consumer.pulls.pop(0)
