"""What NATS and its client really do, and that the reader and the append stand up to it."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from batonlog import Revoked
from batonlog.link import Link, NoAnswer
from batonlog_events.limits import MIB
from batonlog_events.subjects import Subjects
from batonlog_service.aggregator import process
from batonlog_service.broker.ledger import FenceLost, append
from batonlog_service.broker.ledger_feed import LedgerFeed
from batonlog_service.broker.reader import StreamReader
from batonlog_service.broker.safety import node_faults, stream_faults
from rig import running_rig, source
from waiting import eventually


@pytest.fixture
async def rig(tmp_path):
    async with running_rig(tmp_path) as rig:
        yield rig


async def scratch_ledger(rig):
    jetstream, subjects = await rig.jetstream(), Subjects("scratch")
    config = {"name": subjects.ledger_stream, "subjects": [subjects.ledger]}
    await jetstream.call(f"STREAM.CREATE.{subjects.ledger_stream}", config)
    return jetstream, subjects


async def never_short(number):
    raise AssertionError("the ledger is whole")


@asynccontextmanager
async def reading(jetstream, stream, start, room=None):
    read = []

    async def position():
        return start + len(read)

    async def always():
        pass

    reader = StreamReader(
        jetstream, stream, position, lambda *got: read.append(got[0]), room or always
    )
    task = asyncio.create_task(reader.run())
    yield read
    task.cancel()


async def consumers(jetstream, stream):
    return (await jetstream.call(f"CONSUMER.NAMES.{stream}"))["consumers"]


async def test_an_append_that_landed_unheard_is_not_made_twice(rig, monkeypatch):
    jetstream, subjects = await scratch_ledger(rig)
    request, tries = jetstream.link.request, []

    async def losing_the_first_answer(subject, *arguments):
        answer = await request(subject, *arguments)
        tries.append(subject)
        if len(tries) == 1:
            raise NoAnswer
        return answer

    monkeypatch.setattr(jetstream.link, "request", losing_the_first_answer)
    await append(jetstream, subjects, 1, b"mine", never_short)
    assert tries.count(subjects.ledger) == 2
    assert await jetstream.last_sequence(subjects.ledger_stream) == 1


async def test_the_fence_holds_from_the_first_record_on(rig):
    jetstream, subjects = await scratch_ledger(rig)
    for number in (1, 2):
        await append(jetstream, subjects, number, b"winner", never_short)
        with pytest.raises(FenceLost):
            await append(jetstream, subjects, number, b"loser", never_short)
    assert await jetstream.last_sequence(subjects.ledger_stream) == 2


async def test_two_aggregators_that_both_lead_never_fork_the_ledger(rig, monkeypatch, caplog):
    async def usurp(workspace, core, jetstream, witness, on_ready):
        stream = workspace.subjects.ledger_stream
        while data := await jetstream.message(stream, core.head.number + 1):
            core.follow(data)

    monkeypatch.setattr(process, "_stand_by", usurp)
    monkeypatch.setattr(process, "_PING_SECONDS", 0.01)
    rig.launch("two")
    admin, verdicts = await rig.agent(), []
    while caplog.text.count("another aggregator has taken over") < 12:
        numbers = range(len(verdicts), len(verdicts) + 5)
        verdicts += await asyncio.gather(*(admin.publish(source(number)) for number in numbers))
    await rig.stop("two")
    decided = [entry.verdict for _, entry in await rig.decided()]
    assert [decided[verdict.seq - 1].id for verdict in verdicts] == [v.id for v in verdicts]
    firsts = [verdict.id for verdict in decided if verdict.id and not verdict.duplicate]
    assert firsts == [str(number) for number in range(len(verdicts))]


async def test_the_reader_keeps_its_place_through_a_restart_and_a_deleted_consumer(rig):
    jetstream, subjects = await scratch_ledger(rig)
    stream = subjects.ledger_stream
    for number in (1, 2, 3):
        await append(jetstream, subjects, number, b"old", never_short)
    async with reading(jetstream, stream, start=4) as read:
        # It has had nothing yet, which is when an ordered consumer goes back to the start.
        await eventually(lambda: consumers(jetstream, stream))
        rig.stop_broker()
        rig.start_broker()
        await append(jetstream, subjects, 4, b"new", never_short)
        await eventually(lambda: read)
        for name in await consumers(jetstream, stream):
            await jetstream.call(f"CONSUMER.DELETE.{stream}.{name}")
        await append(jetstream, subjects, 5, b"new", never_short)
        await eventually(lambda: 5 in read)
        assert read == [4, 5]


async def test_the_reader_notices_a_dropped_message(rig, monkeypatch):
    jetstream, subjects = await scratch_ledger(rig)
    for number in range(1, 7):
        await append(jetstream, subjects, number, b"%d" % number, never_short)
    receive, to_drop = StreamReader._on_message, {b"3", b"6"}

    def lossy(self, subject, reply, data, headers):
        to_drop.remove(data) if data in to_drop else receive(self, subject, reply, data, headers)

    monkeypatch.setattr(StreamReader, "_on_message", lossy)
    async with reading(jetstream, subjects.ledger_stream, start=1) as read:
        await eventually(lambda: 6 in read)
        assert read == [1, 2, 3, 4, 5, 6] and not to_drop


async def test_a_record_that_one_replica_skips_is_fetched_from_the_leader(rig, monkeypatch):
    jetstream, subjects = await scratch_ledger(rig)
    for number in (1, 2, 3):
        await append(jetstream, subjects, number, b"%d" % number, never_short)
    deliver, taken = LedgerFeed._deliver, []

    def damaged_replica(self, sequence, subject, data):
        if not (subject and sequence == 2):
            deliver(self, sequence, subject, data)

    monkeypatch.setattr(LedgerFeed, "_deliver", damaged_replica)
    async with LedgerFeed(jetstream, subjects.ledger_stream, 0) as feed:
        while b"3" not in taken:
            taken += await feed.take()
    assert taken == [b"1", b"2", b"3"]


async def test_stored_headers_and_junk_stop_nothing(rig):
    link = await rig.raw("odd")
    for number, status in enumerate(("404", "408", "500")):
        await rig.store(link, [source(number)], {"Status": status})
    subject = rig.subjects.intake("odd")
    link._client._transport.write(b"HPUB %s 6 7\r\nNATS/1x\r\n" % subject.encode())
    await link.request(subject, b"\xff" * MIB, 30)
    await (await rig.agent("odd")).publish(source("last"))
    assert await rig.ids_of("odd") == ["0", "1", "2", "last"]
    assert "unreadable_message" in [entry.verdict.code for _, entry in await rig.decided()]


async def test_a_repeat_that_the_broker_has_forgotten_is_still_a_repeat(rig):
    admin = await rig.agent()
    first = await admin.publish(source(1))
    await (await rig.jetstream()).call(f"STREAM.DELETE.{rig.subjects.intake_stream}")
    rig.stop_broker()
    rig.start_broker()
    again = await admin.publish(source(1))
    assert (again.seq, again.duplicate) == (first.seq, True)


async def test_a_new_intake_never_reuses_the_sequences_of_a_lost_one(rig):
    jetstream, firsts = await rig.jetstream(), []
    for _ in range(2):
        firsts.append((await rig.intake())["config"]["first_seq"])
        await rig.stop()
        await jetstream.call(f"STREAM.DELETE.{rig.subjects.intake_stream}")
        await rig.start()
    assert firsts[0] < firsts[1] < (await rig.intake())["config"]["first_seq"]


async def test_a_revocation_outlasts_the_broker(rig):
    gone = await rig.agent("gone")
    await (await rig.agent()).apply({"type": "revoke", "name": "gone"})
    # While a starting broker loads the account for one login, it lets a second in for a moment.
    await rig.close()
    rig.stop_broker()
    rig.start_broker()
    with pytest.raises(Revoked):
        await Link(gone.address).open(patience=30)


async def test_a_broker_that_comes_back_without_sync_is_refused(rig):
    rig.stop_broker()
    rig.start_broker(jetstream={"store_dir": str(rig.workspace.broker_folder)})
    assert "sync_interval: always" in await rig.last_words()
    assert "sync_interval: always" in await rig.refusal()


@pytest.mark.parametrize(
    ("stream", "change"),
    [("ledger_stream", {"discard": "old"}), ("intake_stream", {"max_age": 3600 * 10**9})],
)
async def test_a_stream_that_is_made_lossy_is_refused(rig, stream, change):
    jetstream, name = await rig.jetstream(), getattr(rig.subjects, stream)
    await jetstream.call(f"STREAM.UPDATE.{name}", (await jetstream.stream(name))["config"] | change)
    for words in (await rig.last_words(), await rig.refusal()):
        assert name in words and f"`{next(iter(change))}`" in words


async def test_each_lossy_setting_is_named(rig):
    config = (await (await rig.jetstream()).stream(rig.subjects.ledger_stream))["config"]
    assert stream_faults(config, 1, is_ledger=True) == []
    assert "num_replicas" in stream_faults(config, 3, is_ledger=True)[0]
    for name, value in json.loads(
        '{"storage": "memory", "retention": "workqueue", "persist_mode": "async", "no_ack": true,'
        '"allow_rollup_hdrs": true, "allow_msg_ttl": true, "max_msgs_per_subject": 5,'
        '"deny_purge": false, "deny_delete": false}'
    ).items():
        [fault] = stream_faults(config | {name: value}, 1, is_ledger=True)
        assert name in fault
    old, small = node_faults({"server": {"ver": "2.10.22"}, "data": {"max_payload": MIB}})
    assert "2.10.22" in old and "max_payload" in small
