"""Processes die, stores are deleted, and no verdict is lost or changed."""

import asyncio
import json
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

from batonlog import Brief, Conflict, Pending, Revoked
from batonlog.local_service import wait_until
from batonlog_events.protocol import StatusQuery, StatusView
from batonlog_service.scratch import Service
from story import BRIEF
from waiting import eventually
from working import are_gone, working


async def test_events_published_while_the_aggregator_is_dead_are_decided_later(own):
    own.add("ann")
    own.process.send_signal(signal.SIGSTOP)
    own.kill("aggregator")
    try:
        offers = [
            {"type": "offer", "id": name, "handoff": name, "to": "ann", "brief": BRIEF}
            for name in "abc"
        ]
        stored = own.cli("publish", "--as", "ann", "--no-wait", input=json.dumps(offers[0]))
        silent = own.cli("publish", "--as", "ann", "--timeout", "0.3", input=json.dumps(offers[1]))
        assert (stored.returncode, silent.returncode) == (0, 3)
        assert (json.loads(silent.stdout)["outcome"], json.loads(silent.stdout)["id"]) == (
            "pending",
            "b",
        )
        async with own.agent("ann") as ann:
            with pytest.raises(Pending):
                await ann.publish(offers[2], timeout=0.3)
    finally:
        own.process.send_signal(signal.SIGCONT)
    async with own.agent("ann") as ann:
        assert (await ann.publish(offers[2])).duplicate
        assert [item.handoff for item in await ann.inbox()] == ["a", "b", "c"]


async def test_killing_each_process_under_load_loses_and_doubles_nothing(own):
    own.add("ann", "bo")
    runs, results, stopping = [], {}, False

    async def work(task):
        runs.append(task.id)
        return task.payload

    async def lane(name):
        while not stopping:
            number = f"{name}-{len(results)}"
            handoff = await ann.offer("bo", Brief("g", "n", payload=number), id=number)
            results[number] = await handoff.result()

    async with (
        own.agent("ann", timeout=120) as ann,
        own.agent("bo") as bo,
        own.agent() as admin,
        working(bo, work, concurrency=16),
    ):
        lanes = asyncio.gather(*map(lane, range(16)))
        for name in ("aggregator", "nats", "projector", "aggregator", None):
            enough = len(results) + 100
            await eventually(lambda enough=enough: len(results) > enough or lanes.done(), 120)
            if name:
                pid = own.kill(name)
                await eventually(lambda name=name, pid=pid: own.running.pids[name] != pid)
        stopping = True
        await lanes
        rows = await admin.sql("SELECT id, state, epoch FROM handoffs")
        [chain] = await admin.sql(
            "SELECT count(*) n, count(DISTINCT seq) d, max(seq) m FROM events"
        )
    assert all(number == result for number, result in results.items())
    assert sorted(runs) == sorted(results) == sorted(row["id"] for row in rows)
    assert {(row["state"], row["epoch"]) for row in rows} == {("completed", 1)}
    assert chain["n"] == chain["d"] == chain["m"]


async def test_state_and_rows_come_back_from_the_ledger_alone(tmp_path):
    folder = tmp_path / "a folder's name, é $x"
    folder.mkdir()
    # The shortest window that the broker takes, so that it has long forgotten the first offer.
    (folder / "settings.toml").write_text("dedup_window_seconds = 0.1")
    brief, names = Brief("g", "n", payload=100), [f"h{number}" for number in range(30)]

    async def picture(service):
        async with service.agent() as admin:
            tables = [
                await admin.sql(f"FROM {t} ORDER BY ALL")
                for t in ("events", "handoffs", "conflicts")
            ]
            return tables, [await admin.show(name) for name in names]

    with Service(folder) as service:
        service.add("ann", "gone")
        async with service.agent("ann") as ann, service.agent() as admin:
            first = [(await ann.offer("ann", brief, id=name)).verdict for name in names]
            accepted = await ann.apply({"type": "accept", "id": "take", "max": 20})
            for name in names[:10]:
                await ann.apply({"type": "complete", "handoff": name, "epoch": 1, "result": name})
            with pytest.raises(Conflict):
                await ann.offer("ann", Brief("g", "n", payload=999), id="h0")
            await admin.apply({"type": "revoke", "name": "gone"})
        before = await picture(service)
        pids = service.running.pids
        service.stop(signal.SIGKILL)
        wait_until(lambda: are_gone(pids.values()))

        for rebuildable in (service.workspace.state_folder, service.workspace.projections_folder):
            shutil.rmtree(rebuildable)
        service.start()
        assert await picture(service) == before
        with pytest.raises(Revoked):
            await service.agent("gone").connect()
        async with service.agent("ann") as ann:
            again = (await ann.offer("ann", brief, id="h0")).verdict
            taken = await ann.publish({"type": "accept", "id": "take", "max": 20})
        assert (again.duplicate, again.seq) == (True, first[0].seq)
        assert (taken.duplicate, taken.go, taken.handoffs) == (True, False, accepted.handoffs)


async def test_a_repeat_is_known_after_it_has_left_memory_and_the_brokers_window(own):
    own.add("ann")
    events = [
        {"type": "offer", "id": f"e{n}", "handoff": f"h{n}", "to": "ann", "brief": BRIEF}
        for n in range(10_000)
    ]
    async with own.agent("ann", timeout=120) as ann, own.agent() as admin:
        first = await asyncio.gather(*map(ann.publish, events))
        own.kill("aggregator")
        again = await asyncio.gather(*map(ann.publish, events[::50]))
        changed = await ann.publish(events[0] | {"to": "admin"})
        assert (await admin.query(StatusQuery(), StatusView)).open_handoffs == len(events)
    assert [(v.seq, v.duplicate) for v in again] == [(v.seq, True) for v in first[::50]]
    assert (changed.outcome, changed.differs) == ("conflict", ["to"])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_under_nohup_serve_outlives_its_terminal(tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with Service(tmp_path / "workspace") as service:
            status = Path(f"/proc/{service.running.pids['serve']}/status").read_text()
    finally:
        signal.signal(signal.SIGHUP, before)
    [ignored] = re.findall(r"SigIgn:\s*(\w+)", status)
    assert int(ignored, 16) & 1 << (signal.SIGHUP - 1)


async def test_serve_locks_its_folder_survives_a_new_admin_key_and_stops_on_ctrl_c(own):
    second = own.cli("serve", "--port", "0", "--http-port", "0")
    assert (second.returncode, "another `batonlog serve`" in second.stderr) == (1, True)
    assert own.cli("agent", "rotate", "admin").returncode == 0
    pids = json.loads(own.cli("status", "--json").stdout)["pids"]
    assert pids.keys() == {"serve", "nats", "aggregator", "projector"}
    assert own.stop(signal.SIGINT) == 0
    assert are_gone(pids.values())
