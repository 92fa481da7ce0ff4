"""Floods through a real broker."""

import asyncio
import json

import pytest

from batonlog import SlowDown
from batonlog_events.limits import MIB
from batonlog_service.aggregator import core, lanes, leader
from rig import running_rig, signed, source
from waiting import eventually


async def flood(rig, link, messages):
    """All at once, as no SDK would."""
    subject = rig.subjects.intake(link.credentials.name)
    stored = [signed(link.credentials, events) for events in messages]
    acks = await asyncio.gather(*(link.start_request(subject, data, 60) for data in stored))
    assert not [ack for ack in acks if b"error" in ack]


async def test_a_raw_flood_is_overtaken_warned_and_decided_in_full(tmp_path, monkeypatch):
    # So that a short flood is warned, and has to be read from the intake a second time.
    monkeypatch.setattr(core, "_SLOW_DOWN_MS", 1)
    monkeypatch.setattr(lanes, "_HANDED_OVER_BYTES_MAX", MIB // 8)
    # A slow machine is no outage, whose backlog would keep its order.
    monkeypatch.setattr(leader, "_OUTAGE_MS", 600_000)
    async with running_rig(tmp_path, intake_quota=64) as rig:
        link, quiet, heard = await rig.raw("flood"), await rig.agent("quiet"), []
        link.listen(rig.subjects.inbox("flood", "all"), lambda *message: heard.append(message[2]))
        count = 20_000
        with monkeypatch.context() as held_up:
            held_up.setattr(core.Aggregator, "work", lambda *_: None)
            await flood(rig, link, [map(source, range(n, n + 500)) for n in range(0, count, 500)])
            await quiet.store(source("first"))
        assert (await quiet.publish(source("first"))).seq < count
        # More messages than its quota, which only a trim around the lane makes room for.
        for number in range(70):
            await quiet.publish(source(number))

        async def is_trimmed():
            return (await rig.intake())["state"]["messages"] == 0

        await eventually(is_trimmed)
        assert await rig.ids_of("flood") == list(map(str, range(count)))
        assert json.loads(heard[0])["replies"][0]["code"] == "slow_down"


async def test_a_full_quota_refuses_one_agent_and_drops_nothing(tmp_path):
    async with running_rig(tmp_path, intake_quota=16) as rig:
        link, quiet = await rig.raw("flood"), await rig.agent("quiet")
        sdk = await rig.agent("flood")

        async def is_trimmed():
            return (await rig.intake())["state"]["messages"] == 0

        await eventually(is_trimmed)
        await rig.stop()
        await flood(rig, link, [[source(number)] for number in range(16)])
        assert (await rig.store(link, [source("over")]))["error"]["err_code"] == 10077
        with pytest.raises(SlowDown, match="slow down"):
            await sdk.publish(source("over"), timeout=1)
        await quiet.store(source("stored"))
        await rig.start()
        await quiet.publish(source("after"))
        assert await rig.ids_of("flood") == list(map(str, range(16)))
        assert await rig.ids_of("quiet") == ["stored", "after"]
