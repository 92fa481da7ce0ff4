"""A short run with real processes, its tools, and the checker on histories that are known bad."""

import asyncio
import json
import subprocess
import tracemalloc

import pytest

from batonlog.local_service import BATONLOG
from batonlog_events.ledger import pack, unpack
from batonlog_service.chaos.checker.judging import History, judge
from batonlog_service.chaos.checker.report import Report
from batonlog_service.chaos.live.proxy import LOOPBACK, Proxy
from batonlog_service.chaos.live.traces import FolderTarget, Journal, read_journals
from story import WORKSPACE, Story


@pytest.mark.timeout(400)
def test_promises_hold_under_real_faults():
    options = "--seconds 6 --faults 30 --events 8000 --seed 3 --cases 128 --rate 6"
    done = subprocess.run([*BATONLOG, "chaos", *options.split()], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout.splitlines()[-1])
    assert summary["violations"] == 0
    assert summary["events"] >= 8000 and summary["effects"] > 0
    assert summary["faults"] == sum(summary["faults_by_kind"].values()) >= 30
    assert "kill aggregator" in summary["faults_by_kind"]
    assert sum(summary["faults_by_target"].values()) == summary["faults"]
    assert {"agent", "aggregator", "nats"} <= set(summary["faults_by_target"])


@pytest.fixture
def story():
    story = Story("ann", "bo")
    story.hand("ann", "bo")
    story.ok("bo", "complete", handoff="h", epoch=1, result=1)
    return story


def broken(story, ledger=None, **seen):
    history = History(
        WORKSPACE, story.service.public_bytes, ledger or story.records, story.pushes, **seen
    )
    return set(judge(history).broken)


def test_a_true_history_passes(story):
    assert broken(story, audited={"applied": 5, "completed": 1}, hits=[]) == set()


def test_a_shortened_ledger_is_noticed(story):
    assert broken(story, story.records[:-1]) == {"verdict_kept", "news_kept", "progress"}


def test_a_rewritten_record_is_noticed(story):
    content, signature = unpack(story.records[-1])
    forged = pack(content.replace(b'"result":1', b'"result":2'), signature)
    assert broken(story, [*story.records[:-1], forged]) == {"record", "news_kept"}


def test_a_projection_that_disagrees_is_noticed(story):
    assert broken(story, audited={"applied": 4, "completed": 1}) == {"audit"}


def test_a_hit_without_leave_is_noticed(story):
    assert broken(story, hits=[("h", "notify")]) == {"one_effect"}


def test_a_run_that_proves_too_little_fails(story):
    report = judge(History(WORKSPACE, story.service.public_bytes, story.records, story.pushes))
    report.require_traffic(5)
    assert report.violations == 0
    report.require_traffic(6)
    report.require_coverage()
    assert report.broken == {"too little traffic": 2, "skipped checks": 1}
    assert "one_effect" in report.examples[1] and "lease_lapsed" in report.examples[2]


def test_the_checkers_memory_does_not_grow_with_finished_work(monkeypatch):
    monkeypatch.setattr("batonlog_service.chaos.checker.tables._ROWS_BUFFERED", 20)
    story, peaks = Story("ann", "bo"), []
    for count in (100, 900):
        for number in range(count):
            story.hand("ann", "bo", name := f"{count}-{number}")
            story.ok("bo", "complete", handoff=name, epoch=1, result=number)
        tracemalloc.start()
        report = judge(History(WORKSPACE, story.service.public_bytes, story.records), Report())
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert report.violations == 0
    assert peaks[1] < 2 * peaks[0]


def test_the_target_counts_every_hit_but_those_called_off(tmp_path):
    target = FolderTarget(tmp_path)
    assert target.hit("case", "twice", 1) and target.hit("case", "twice", 1)
    assert not target.call_off("case", "twice", 1)
    assert target.call_off("case", "never", 2) and not target.hit("case", "never", 2)
    assert list(target.hits()) == [("case", "twice")] * 2


def test_a_journal_cut_by_a_kill_keeps_its_whole_lines(story, tmp_path):
    journal = Journal(tmp_path, "one")
    for heard in story.pushes:
        journal.record(*heard)
    (tmp_path / "one").write_bytes((tmp_path / "one").read_bytes()[:-3])
    assert list(read_journals(tmp_path)) == story.pushes[:-1]


async def test_the_proxy_holds_loses_and_drops():
    arrived = asyncio.Queue()

    async def echo(reader, writer):
        while line := await reader.readline():
            arrived.put_nowait(line)
            writer.write(line)
        writer.close()

    async with await asyncio.start_server(echo, LOOPBACK, 0) as server:
        proxy = Proxy(server.sockets[0].getsockname()[1])
        async with await proxy.start():
            reader, writer = await asyncio.open_connection(LOOPBACK, proxy.port)
            proxy.hold()
            writer.write(b"held\n")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(arrived.get(), 0.1)
            proxy.release()
            assert await reader.readline() == await arrived.get() == b"held\n"

            proxy.answer_lost = asyncio.Event()
            writer.write(b"unanswered\n")
            await proxy.answer_lost.wait()
            assert proxy.drop()
            assert (await arrived.get(), await reader.read()) == (b"unanswered\n", b"")
            writer.close()
