"""Flipped bits, shortened stores and full disks."""

import asyncio
import json
import os
import resource
import shutil
import sqlite3
from contextlib import closing

import pytest

from batonlog import Brief, Pending
from batonlog.local_service import wait_until
from batonlog_service.aggregator.store import SqliteStore
from batonlog_service.scratch import Service
from rig import blocks, flip_bit, running_rig, source
from waiting import eventually


@pytest.fixture
async def rig(tmp_path):
    async with running_rig(tmp_path) as rig:
        admin = await rig.agent()
        rig.verdicts = [await admin.publish(source(number)) for number in range(10)]
        rig.records = await rig.stored_records()
        [rig.block] = blocks(rig.workspace.broker_folder, rig.subjects.ledger_stream)
        yield rig


HARM = {
    "old record": lambda rig: flip_bit(rig.block, rig.records[1]),
    "last record": lambda rig: flip_bit(rig.block, rig.records[-1]),
    "shortened": lambda rig: os.truncate(rig.block, rig.block.stat().st_size // 2),
    "emptied": lambda rig: rig.block.unlink(),
}


def assert_names_the_way_back(words):
    assert "the ledger is damaged" in words and "`batonlog restore`" in words


@pytest.mark.parametrize("cleanly", [True, False], ids=["stopped", "killed"])
@pytest.mark.parametrize("harm", HARM)
async def test_damage_is_noticed_at_start(rig, harm, cleanly):
    await rig.stop()
    rig.stop_broker(cleanly)
    HARM[harm](rig)
    rig.start_broker()
    assert_names_the_way_back(await rig.refusal())
    ready = rig.launch()
    assert_names_the_way_back(await rig.last_words())
    assert not ready.is_set()


@pytest.mark.parametrize("harm", HARM)
async def test_damage_is_noticed_when_the_broker_restarts(rig, harm):
    rig.stop_broker()
    HARM[harm](rig)
    rig.start_broker()
    assert_names_the_way_back(await rig.last_words())


async def test_a_flipped_bit_is_noticed_while_all_is_running(tmp_path):
    # The broker answers from memory until a block has gone unread for ten seconds.
    async with running_rig(tmp_path, scrub_seconds=12) as rig:
        await (await rig.agent()).publish(source(1))
        [block] = blocks(rig.workspace.broker_folder, rig.subjects.ledger_stream)
        flip_bit(block, (await rig.stored_records())[0])
        assert_names_the_way_back(words := await rig.last_words())
        assert "record 1" in words


async def test_a_deleted_ledger_is_not_begun_again(rig):
    await (await rig.jetstream()).call(f"STREAM.DELETE.{rig.subjects.ledger_stream}")
    assert_names_the_way_back(await rig.last_words())
    assert "the broker has none" in await rig.refusal()


async def test_an_intake_that_has_lost_its_end_skips_no_new_event(rig, tmp_path):
    admin = await rig.agent()
    [folder] = rig.workspace.broker_folder.glob(f"jetstream/*/streams/{rig.subjects.intake_stream}")
    rig.stop_broker(cleanly=True)
    shutil.copytree(folder, tmp_path / "earlier")
    rig.start_broker()
    for number in range(10, 15):
        await admin.publish(source(number))
    await rig.stop()
    rig.stop_broker(cleanly=True)
    shutil.rmtree(folder)
    (tmp_path / "earlier").rename(folder)
    rig.start_broker()
    await admin.store(source("under a used sequence"))
    await rig.start()
    await admin.publish(source("later"))
    assert "under a used sequence" in await rig.ids_of("admin")


async def test_a_local_store_that_cannot_be_written_is_kept(rig, monkeypatch, caplog):
    def full(*arguments):
        error = sqlite3.OperationalError("database or disk is full")
        error.sqlite_errorcode = sqlite3.SQLITE_FULL
        raise error

    admin = await rig.agent()
    with monkeypatch.context() as disk:
        disk.setattr(SqliteStore, "save", full)
        await admin.publish(source("unsaved"))
        await eventually(lambda: "Is the disk full?" in caplog.text)
    assert (await admin.publish(source("unsaved"))).duplicate
    assert "rebuilding" not in caplog.text


async def test_a_damaged_witness_is_not_taken_for_a_damaged_ledger(rig, caplog):
    await rig.stop()
    flip_bit(rig.workspace.keys_folder / "head-one", b"00000")
    await rig.start()
    assert "head-one is damaged" in caplog.text


def execute(statement):
    def harm(path):
        with closing(sqlite3.connect(path)) as database, database:
            assert database.execute(statement).rowcount

    return harm


LOCAL_HARM = {
    "not a database": lambda path: path.write_bytes(b"junk" * 2000),
    "shortened": lambda path: os.truncate(path, 8192),
    "head": execute("UPDATE head SET value = substr(value, 2)"),
    "resident row": execute("UPDATE resident_agents SET value = substr(value, 2)"),
    "cold row": execute("UPDATE packs SET value = substr(value, 2)"),
    "record": execute("UPDATE records SET value = substr(value, 1, length(value) - 1)"),
    "index": execute("UPDATE seen SET number = 3 WHERE number = 2"),
}


@pytest.mark.parametrize("harm", LOCAL_HARM)
async def test_a_damaged_local_store_is_rebuilt(rig, harm, caplog):
    admin, path = await rig.agent(), rig.workspace.state_folder / "one.sqlite"
    await admin.offer("admin", Brief(goal="g", next_step="n"), id="h")
    last = await admin.apply({"type": "cancel", "handoff": "h", "reason": "r"})

    def is_saved():
        with closing(sqlite3.connect(path)) as database:
            return database.execute("SELECT 1 FROM seen WHERE number = ?", (last.seq,)).fetchall()

    await eventually(is_saved)
    await rig.stop()
    LOCAL_HARM[harm](path)
    await rig.start()
    again = await admin.publish(source(0))
    assert (again.seq, again.duplicate) == (rig.verdicts[0].seq, True)
    late = await admin.publish({"type": "accept", "handoff": "h"})
    assert late.outcome == "rejected" and "cancelled" in late.message
    assert "rebuilding" in caplog.text


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it limits another process's files")
async def test_the_service_goes_on_by_itself_once_a_full_disk_has_room(own):
    async with own.agent() as admin:
        before = await admin.publish(source("before"))
        broker = own.running.pids["nats"]
        resource.prlimit(broker, resource.RLIMIT_FSIZE, (1, 1))
        with pytest.raises(Pending):
            await admin.publish(source("during"), timeout=0.3)
        await asyncio.to_thread(wait_until, lambda: own.running.pids["nats"] != broker)
        assert (await admin.publish(source("during"))).outcome == "applied"
        assert (await admin.publish(source("before"))).seq == before.seq


def test_the_way_back_that_the_message_names_works(tmp_path):
    backup, event = str(tmp_path / "backup.jsonl"), json.dumps(source("kept"))
    with Service(tmp_path / "workspace") as service:
        first = json.loads(service.cli("publish", input=event).stdout)
        assert service.cli("export", backup).returncode == 0
    workspace = service.workspace
    [block] = blocks(workspace.broker_folder, workspace.subjects.ledger_stream)
    os.truncate(block, block.stat().st_size // 2)
    refused = service.cli("serve", "--port", "0", "--http-port", "0")
    assert refused.returncode == 1 and "ready" not in refused.stdout
    assert_names_the_way_back(refused.stderr)
    workspace.broker_folder.rename(tmp_path / "damaged")
    restored = service.cli("restore", backup)
    assert restored.returncode == 0, restored.stderr
    with service, service.blocking_agent() as admin:
        again = admin.publish(source("kept"))
        assert (again.seq, again.duplicate) == (first["seq"], True)
