"""Export, restore and rebuild with real services, and a projector at its limits."""

import asyncio
import json
import os
import shutil
from random import Random
from types import SimpleNamespace

import pytest

from audit_story import DIGEST, command
from batonlog import Refused
from batonlog.link import NoAnswer
from batonlog_projections.catalog import table_guides
from batonlog_service import restoring
from batonlog_service.auditor import Auditor
from batonlog_service.cluster.local import LocalCluster
from batonlog_service.projector import requests as r
from batonlog_service.scratch import Service
from batonlog_service.workspace import Fatal
from story import BRIEF

CONTENT = Random(1).randbytes(700_000)
OFFER = {"type": "offer", "id": "first", "handoff": "h", "to": "bo", "brief": BRIEF}
ENDLESS = "SELECT sum(a.range % 7 * b.range) FROM range(1000000000) a, range(1000000000) b"


def all_rows(service):
    with service.blocking_agent() as admin:
        tables = [name for name in table_guides() if name != "outages"]
        return {name: admin.sql(f"FROM {name} ORDER BY ALL") for name in tables}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    (folder / "settings.toml").write_text("query_memory_mib = 200")
    with Service(folder) as service:
        service.add("ann", "bo", "gone")
        service.add("auditor", roles=["auditor"])
        with service.blocking_agent("ann") as ann, service.blocking_agent("bo") as bo:
            ann.apply(OFFER)
            ann.put_document("scan", CONTENT, case="h")
            document = {"type": "document", "case": "h", "version": 1, "digest": DIGEST, "size": 5}
            ann.apply(document | {"name": "never uploaded"})
            bo.apply({"type": "accept", "handoff": "h"})
            ann.publish(OFFER | {"to": "gone"})
            ann.publish(b"\xff not JSON")
        assert command(folder, "agent", "revoke", "gone").exit_code == 0
        yield service


@pytest.fixture(scope="module")
def backup(original, tmp_path_factory):
    """A folder as the manual asks for it, and the rows at that time."""
    folder = tmp_path_factory.mktemp("backup")
    url, creds = original.running.urls[0], original.workspace.creds_path("auditor")
    remotely = ("--url", url, "--creds", str(creds))
    done = command(folder / "no-workspace", "export", str(folder / "ledger.jsonl"), *remotely)
    assert "and 1 attachments" in done.stdout
    assert "'never uploaded' in case 'h' is absent" in done.stderr
    for name in ("keys", "agents"):
        shutil.copytree(original.folder / name, folder / name)
    return folder, all_rows(original)


def restore(target, folder, *options):
    return command(target, "restore", str(folder / "ledger.jsonl"), "--keys", str(folder), *options)


def assert_restored(service, rows):
    assert all_rows(service) == rows
    with service.blocking_agent("ann") as ann, service.blocking_agent("bo") as bo:
        assert ann.publish(OFFER).duplicate
        assert ann.publish(OFFER | {"to": "ann"}).code == "id_conflict"
        assert bo.publish(OFFER).code == "handoff_conflict"
        assert bo.read_document("scan", handoff="h") == CONTENT
        assert bo.publish({"type": "complete", "handoff": "h", "epoch": 1, "result": 1}).applied
    assert "revoked" in command(service.folder, "inbox", "--as", "gone").stderr


def test_export_and_verify(original, backup, tmp_path):
    kept = tmp_path / "checkpoint.json"
    kept.write_text(command(original.folder, "checkpoint").stdout)
    for file in ([], [str(backup[0] / "ledger.jsonl")]):
        done = command(original.folder, "verify", *file, "--head", str(kept), "--json")
        assert json.loads(done.stdout)["anchored_to"] == json.loads(kept.read_text())["records"]
    refused = command(original.folder, "export", str(tmp_path / "mine.jsonl"), "--as", "ann")
    assert (refused.exit_code, "auditor" in refused.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == [kept]


def test_an_interrupted_restore_goes_on_and_gives_the_same_workspace(backup, tmp_path, monkeypatch):
    folder, rows = backup
    append = restoring._append

    async def failing(jetstream, workspace, number, data):
        if number == 9:
            raise OSError("the power failed")
        await append(jetstream, workspace, number, data)

    with monkeypatch.context() as patch:
        patch.setattr(restoring, "_append", failing)
        assert "the power failed" in restore(tmp_path, folder).stderr
    assert restoring.witnessed(tmp_path / "keys")[0][0] > 9
    assert restore(tmp_path, folder).exit_code == 0
    assert "needs an empty workspace" in restore(tmp_path, folder).stderr
    with Service(tmp_path) as service:
        assert_restored(service, rows)
        assert command(tmp_path, "verify", "--key", service.workspace.signer.public).exit_code == 0


def test_restore_onto_a_new_cluster_with_two_projectors(backup, tmp_path):
    folder, rows = backup
    cluster = LocalCluster(tmp_path, aggregators=1, projectors=2)
    try:
        for name in cluster.nodes:
            cluster.launch(name)
        assert (done := restore(cluster.folder, folder)).exit_code == 0, done.output
        assert "needs an empty workspace" in restore(cluster.folder, folder).stderr
        roles = cluster.aggregators + cluster.projectors
        for name in roles:
            cluster.launch(name)
        for name in roles:
            cluster.wait_ready(name)
        assert_restored(cluster, rows)
        # Each page must come from the projector that began the result.
        query = "SELECT range AS n, repeat('x', 10000) FROM range(2000)"
        assert len(json.loads(command(cluster.folder, "sql", query, "--json").stdout)) == 2000
    finally:
        cluster.stop()


def test_restore_says_what_is_wrong_and_writes_nothing(original, backup, shared, tmp_path):
    folder, _ = backup
    export = str(folder / "ledger.jsonl")
    with original.blocking_agent() as admin:
        for version in (1, 2):
            admin.apply({"type": "source", "uri": "later", "version": version})
    for keys, finding in [
        ([], "holds no private keys"),
        (["--keys", str(shared.folder)], "not the one that was given"),
        (["--keys", str(original.folder)], "give --accept-loss"),
    ]:
        done = command(tmp_path, "restore", export, *keys)
        assert (done.exit_code, finding in done.stderr) == (1, True), done.output
    assert [path.name for path in tmp_path.iterdir()] == ["lock"]
    for name in ("keys", "agents"):
        shutil.copytree(original.folder / name, tmp_path / name)
    assert command(tmp_path, "restore", export, "--accept-loss").exit_code == 0


async def test_a_restore_gives_up_on_a_broker_that_stays_silent(original, monkeypatch):
    async def unanswered(*request):
        raise NoAnswer("silence")

    async def never(*wanted):
        await asyncio.Event().wait()

    monkeypatch.setattr(restoring, "_APPEND_SECONDS", 0)
    monkeypatch.setattr(restoring, "_RETRY_SECONDS", 0)
    silent = SimpleNamespace(link=SimpleNamespace(request=unanswered), message=never)
    with pytest.raises(Fatal, match="does not store record 1; is its disk full"):
        await restoring._append(silent, original.workspace, 1, b"")


def test_a_restore_from_a_pipe_is_refused_before_anything_is_written(backup, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    done = command(tmp_path / "new", "restore", str(tmp_path / "pipe"), "--keys", str(backup[0]))
    assert (done.exit_code, (tmp_path / "new").exists()) == (1, False)
    assert "must be a regular file" in done.stderr


async def test_a_rebuild_gives_the_same_rows_and_ends_running_queries(original):
    rows = await asyncio.to_thread(all_rows, original)
    async with original.agent() as admin:
        auditor = Auditor(admin)
        pages = auditor.pages(r.Sql("FROM range(1000000000)", pages="arrow"))
        await anext(pages)
        endless = asyncio.create_task(auditor.sql(ENDLESS))
        await auditor.sql("SELECT 1")
        done = await asyncio.to_thread(command, original.folder, "rebuild")
        assert "rebuilt the projections" in done.stdout
        with pytest.raises(Refused, match="being rebuilt"):
            await endless
        with pytest.raises(Refused, match="is gone"):
            await anext(pages)
    assert await asyncio.to_thread(all_rows, original) == rows


async def test_runaway_queries_are_stopped_while_all_else_goes_on(original):
    async with original.agent("auditor") as me, original.agent("ann") as ann:
        auditor = Auditor(me)
        endless = asyncio.create_task(auditor.ask(r.Sql(ENDLESS, seconds=1), object))
        await ann.apply(OFFER | {"id": "meanwhile", "handoff": "meanwhile"})
        assert await me.sql("FROM handoffs WHERE id = 'meanwhile'")
        with pytest.raises(Refused, match="stopped after 1 s"):
            await endless
        # DuckDB counts none of this against its limit, and can't be interrupted within it.
        with pytest.raises(Refused, match="200 MiB of memory"):
            await auditor.sql("SELECT max(md5(repeat(range::VARCHAR, 300000))) FROM range(2048)")
        assert await me.sql("FROM handoffs WHERE id = 'meanwhile'")
