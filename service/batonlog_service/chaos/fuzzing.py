"""Seeded fuzzing of the decoders, and of the rules inside the real aggregator's core.

A rule that raises costs one event. A failure in evolve or the outbox comes back at every restart,
and so stops the service for good: that is what this looks for above all.
"""

import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from batonlog_events import batch
from batonlog_events.envelope import NONCE_BYTES, Purpose, open_message, sign_message
from batonlog_events.keys import Signer
from batonlog_events.ledger import Head, LedgerDamaged, pack, read_record, unpack
from batonlog_events.protocol import Push
from batonlog_events.state import ADMIN
from batonlog_events.verdict import Refusal
from batonlog_service.aggregator import core
from batonlog_service.chaos.checker.judging import History, judge
from batonlog_service.chaos.checker.report import Outcome, Report
from batonlog_service.chaos.hostile import AGENTS, Hostile
from batonlog_service.chaos.simulation.disk import Disk, MemoryStore
from batonlog_service.chaos.simulation.world import replaced

WORKSPACE = "fuzz"
_EVENTS = 200
_SPLINTERS = (
    b"[" * 2000, b'{"a":' * 70, b"\x91" * 2000, b"\xdd\xff\xff\xff\xff", b"\xc6\xff\xff\xff\xff",
    b"\xd4\xff\x00", b"\xff", b"\xef\xbb\xbf", b"\\ud800", b"1e999", b"9" * 5000, b"NaN", b"null",
    b'"id":"x",', b'"handoff":7,', b"\x00", b"e-99999999999999999999",
)  # fmt: skip
SERVICE_KEY = Signer(bytes(32))
_SIGNERS = {name: Signer(name.encode().ljust(32)) for name in AGENTS}
_SPARE_KEYS = [Signer(bytes([number]) * 32) for number in range(1, 4)]
_decode_push = msgspec.json.Decoder(Push).decode


def mangled(random: Random, data: bytes) -> bytes:
    start = random.randrange(len(data))
    end = start + random.choice((0, 1, 1, 4, len(data)))
    flipped = bytes([data[start] ^ 1 << random.randrange(8)])
    copied = data[(place := random.randrange(len(data))) : place + 12]
    middle = random.choice((b"", flipped, flipped, copied, random.choice(_SPLINTERS)))
    return data[:start] + middle + data[end:]


def respelled(random: Random, body: bytes) -> bytes:
    """With a member put in front that a lenient reader overlooks: not content, or said again."""
    name = random.choice(("trace", "parent_epoch", "handoff", "key", "type", "id"))
    value = random.choice((b"7", b"null", b"[]", b'"x"', b'"\xff"', b"[" * 900 + b"]" * 900))
    return b'{"%s":%s,' % (name.encode(), value) + body[1:]


def _where(error: Exception) -> str:
    places = traceback.extract_tb(error.__traceback__)[-3:]
    return f"{error!r:.200} at {' > '.join(f'{Path(p.filename).name}:{p.lineno}' for p in places)}"


class _Bench:
    """The core, fed by hand, and restarted from its snapshot and the ledger now and then."""

    def __init__(self, random: Random, report: Report) -> None:
        self._random, self._report, self._disk = random, report, Disk()
        self.ledger: list[bytes] = []
        self.messages: list[bytes] = []
        self.pushes: list[tuple[str, Push]] = []
        self.now = 1_800_000_000_000
        self.restart()

    def restart(self) -> None:
        self.core = core.Aggregator(MemoryStore(self._disk), WORKSPACE, SERVICE_KEY)
        for data in self.ledger[self.core.head.number :]:
            self.core.follow(data)
        self.core.resume(self.now, _SIGNERS[ADMIN].public)
        self.turn()

    def sign(self, author: str, purpose: Purpose, body: bytes, nonce: bytes = b"") -> bytes:
        # After a rotation its author has the new key.
        current = self.core.state.current_keys.get(author)
        signer = next((s for s in _SPARE_KEYS if s.public_bytes == current), _SIGNERS[author])
        events = [(nonce or self._random.randbytes(NONCE_BYTES), body)]
        return sign_message(signer, purpose, WORKSPACE, author, "s", events)

    def publish(self, author: str, data: bytes) -> None:
        self.messages.append(data)
        self.core.receive(core.IntakeMessage("", len(self.messages), author, data))
        self.turn()

    def turn(self) -> None:
        while True:
            self.core.work(self.now, self.now)
            commit = self.core.seal()
            assert commit is not None
            self.ledger += filter(None, [commit.record])
            for subject, data in commit.pushes:
                if ".box." in subject:
                    self.pushes.append((subject.split(".")[3], _decode_push(data)))
            if not self.core.has_work:
                return

    def require_same_on_replay(self) -> None:
        rebuilt = core.Aggregator(MemoryStore(disk := Disk()), WORKSPACE, SERVICE_KEY)
        for data in self.ledger:
            rebuilt.follow(data)
        rebuilt.save()
        self.core.save()
        kept, replayed = MemoryStore(self._disk).rows, MemoryStore(disk).rows
        differing = [table for table in kept | replayed if kept[table] != replayed[table]]
        self._report.require("verdict_kept", not differing, "replay gives other", differing)


def _attack_rules(random: Random, bench: _Bench) -> None:
    def send(author: str, event: Any, spoil: Callable[[bytes], bytes] = bytes) -> None:
        bench.publish(author, bench.sign(author, "publish", spoil(msgspec.json.encode(event))))

    for name in AGENTS[1:]:
        roles = ["crew", "guard"] if name == "di" else ["crew"]
        identity = {"name": name, "key": _SIGNERS[name].public, "roles": roles}
        send(ADMIN, {"type": "register", "id": name, **identity})
    for name in (ADMIN, "role:crew"):
        terms = {"to": name, "action": "send", "object": "*"}
        terms |= {"approval": "guard"} if random.random() < 0.25 else {}
        send(ADMIN, {"type": "grant", "id": name, "grant": name, **terms})
    hostile = Hostile(random, [signer.public for signer in _SPARE_KEYS])
    for _ in range(_EVENTS):
        draw, heard = random.random(), len(bench.pushes)
        author, event = hostile.event(bench.core.state)
        if draw < 0.08:
            send(author, event, lambda body: mangled(random, body))
        elif draw < 0.1:
            bench.publish(author, mangled(random, random.choice(bench.messages)))
        elif draw < 0.14:
            # As a sender does who has missed a verdict, however long ago that was.
            bench.core.asks.add(author, random.choice(bench.messages))
        elif draw < 0.18:
            bench.publish(author, random.choice(bench.messages))
        elif draw < 0.24:
            with suppress(Refusal):
                seal, [(nonce, body)] = open_message(random.choice(bench.messages[-8:]), WORKSPACE)
                again = bench.sign(seal.author, "publish", respelled(random, body), nonce)
                random.choice((bench.publish, bench.core.asks.add))(seal.author, again)
        else:
            send(author, event)
        for _, push in bench.pushes[heard:]:
            hostile.permits += [a.verdict.permit for a in push.verdicts if a.verdict.permit]
        if random.random() < 0.3:
            author, query = hostile.query(bench.core.state)
            bench.core.asks.add(author, bench.sign(author, "query", msgspec.json.encode(query)))
        bench.now += random.choice((0, 0, 1, 1, 50, 400))
        bench.turn()
        if random.random() < 0.1:
            bench.core.save()
        if random.random() < 0.02:
            bench.restart()


def _attack_decoders(random: Random, bench: _Bench, report: Report) -> None:
    """Damage is refused in the one documented way, or else it has changed nothing."""
    for data in random.choices(bench.messages[: len(AGENTS)], k=20):
        with suppress(Refusal):
            opened = open_message(mangled(random, data), WORKSPACE)
            report.require("record", opened == open_message(data, WORKSPACE), "a forged message")
    head = Head()
    for data in bench.ledger[:40]:
        record, after = read_record(data, head, SERVICE_KEY.public_bytes)
        content, signature = unpack(data)
        repacked = pack(mangled(random, content), signature)
        for damaged in (mangled(random, data), repacked):
            with suppress(LedgerDamaged):
                read, _ = read_record(damaged, head, SERVICE_KEY.public_bytes)
                report.require("record", read == record, "damage to record", after.number, "passed")
        # With no key to check, the damaged content reaches the decoder itself.
        with suppress(LedgerDamaged):
            read_record(repacked, head, None)
        head = after


def fuzz(seed: int) -> Outcome:
    random, report = Random(seed), Report()
    with replaced(
        (core, "_report_bug", lambda error: report.fail("no_crash", _where(error))),
        # Small records cut a cascade of consequences in the middle.
        (batch, "RECORD_BYTES_TARGET", random.choice((1, 2**19))),
    ):
        bench = _Bench(random, report)
        try:
            _attack_rules(random, bench)
            bench.require_same_on_replay()
            _attack_decoders(random, bench, report)
        except Exception as error:
            report.fail("no_crash", _where(error))
    key = SERVICE_KEY.public_bytes
    judge(History(WORKSPACE, key, bench.ledger, bench.pushes, settled=False), report)
    report.require_traffic(_EVENTS // 2)
    return Outcome(report, bench.ledger)
