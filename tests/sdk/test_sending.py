"""The SDK as a sender uses it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

import batonlog
from batonlog import Agent, Brief, Conflict, HandoffEnded, Pending, Refused, Revoked, Unreachable
from batonlog_service.registry import rotate_key
from working import working

BRIEF = Brief("A report", "Write it", payload={"amount": 100})


async def echo(task):
    return task.payload


async def test_a_restarted_sender_offers_again_and_awaits_the_same_result(cast, shared, unique):
    ann, bo = await cast("ann"), await cast("bo")
    first = await ann.offer(bo.name, BRIEF, id=unique("h"))
    await ann.close()
    async with working(bo, echo), shared.agent(ann.name) as restarted:
        again = await restarted.offer(bo.name, BRIEF, id=unique("h"))
        assert (again.verdict.duplicate, again.verdict.seq) == (True, first.verdict.seq)
        assert await again.result() == {"amount": 100}
    async with shared.agent(ann.name) as much_later:
        assert await (await much_later.handoff(unique("h"))).result() == {"amount": 100}


async def test_a_conflict_names_the_field_and_the_auditor_sees_both(cast, unique):
    ann, auditor = await cast("ann"), await cast("auditor", roles=["auditor"])
    await ann.offer(ann.name, BRIEF, id=unique("h"))
    with pytest.raises(Conflict) as caught:
        await ann.offer(
            ann.name, Brief("A report", "Write it", payload={"amount": 999}), id=unique("h")
        )
    assert caught.value.differs == ["brief.payload.amount"]
    query = f"""SELECT original_body->>'$.brief.payload.amount' AS first,
        body->>'$.brief.payload.amount' AS second FROM conflicts WHERE handoff = '{unique("h")}'"""
    assert await auditor.sql(query) == [{"first": "100", "second": "999"}]
    with pytest.raises(Refused, match="not_auditor"):
        await ann.sql(query)


async def test_a_stranger_reads_nothing(cast):
    ann, stranger = await cast("ann"), await cast("stranger")
    handoff = await ann.offer(ann.name, BRIEF)
    for read in (stranger.show(handoff.id), (await stranger.handoff(handoff.id)).result()):
        with pytest.raises(Refused, match="unknown_handoff"):
            await read
    assert await stranger.inbox() == []


async def test_each_end_and_each_silence_has_its_error(cast):
    ann = await cast("ann")
    handoff = await ann.offer(ann.name, BRIEF)
    with pytest.raises(Pending):
        await handoff.result(timeout=0.01)
    await handoff.cancel("No longer needed")
    with pytest.raises(HandoffEnded, match="cancelled: No longer needed"):
        await handoff.result()
    with pytest.raises(Refused, match="there is no agent 'nobody'"):
        await ann.offer("nobody", BRIEF)


@pytest.mark.parametrize(
    ("payload", "code"),
    [
        (float("nan"), "invalid_json"),
        ([None, float("inf")], "invalid_json"),
        ({"a": [2**70, -float("inf")]}, "invalid_json"),
        (pydantic.RootModel[dict]({"rate": float("nan")}), "invalid_json"),
        (object(), "invalid_json"),
        ("\ud800", "invalid_json"),
        ("x" * 2**20, "too_large"),
    ],
    ids=["nan", "infinity", "beside a long integer", "model", "object", "surrogate", "large"],
)
async def test_what_json_cannot_carry_is_refused_and_never_changed(cast, payload, code):
    ann = await cast("ann")
    with pytest.raises(Refused) as caught:
        await ann.offer(ann.name, Brief("g", "n", payload=payload))
    assert caught.value.code == code


async def test_large_briefs_and_results_arrive_whole(cast):
    ann, bo = await cast("ann"), await cast("bo")
    payloads = [str(n) * 1_000_000 for n in range(6)]
    handoffs = await asyncio.gather(
        *(ann.offer(bo.name, Brief("g", "n", payload=p)) for p in payloads)
    )
    async with working(bo, echo, concurrency=6):
        assert await asyncio.gather(*(handoff.result() for handoff in handoffs)) == payloads


async def test_events_are_decided_in_the_order_of_the_calls(cast):
    admin = await cast("admin")
    events = ({"type": "source", "uri": "db://order", "version": n} for n in range(1000))
    seqs = [verdict.seq for verdict in await asyncio.gather(*map(admin.publish, events))]
    assert seqs == sorted(set(seqs))


async def test_a_running_agent_follows_the_rotation_of_its_key(cast, shared, tmp_path):
    ann, admin = await cast("ann"), await cast("admin")
    (old := tmp_path / "old.creds").write_text(shared.workspace.creds_path(ann.name).read_text())
    handoff = await ann.offer(ann.name, BRIEF)
    await rotate_key(admin, shared.workspace, ann.name)
    assert (await handoff.cancel("With the new key")).applied
    with pytest.raises(Revoked):
        await Agent(url=shared.running.urls[0], creds=old).connect()


async def test_a_revoked_agent_is_cut_off(cast):
    ann, admin = await cast("ann"), await cast("admin")
    handoff = await ann.offer(ann.name, BRIEF)
    await admin.apply({"type": "revoke", "name": ann.name})
    with pytest.raises(Revoked):
        await ann.offer(ann.name, BRIEF)
    ending = await (await admin.handoff(handoff.id)).ending()
    assert (ending.state, ending.responsible) == ("returned", "admin")


async def test_a_missing_service_or_key_is_named(shared, tmp_path):
    with pytest.raises(Unreachable, match="batonlog serve"):
        await Agent("ann", data=tmp_path).connect()
    for name in ("nobody", "../keys/workspace"):
        with pytest.raises(Unreachable, match="batonlog agent add"):
            await shared.agent(name).connect()


def test_credentials_survive_windows(shared, unique, tmp_path):
    shared.add(unique("ann"))
    text = shared.workspace.creds_path(unique("ann")).read_text()
    (creds := tmp_path / "ann.creds").write_text(text, "utf-8-sig", newline="\r\n")
    with batonlog.BlockingAgent(url=shared.running.urls[0], creds=creds) as ann:
        assert (ann.name, ann.inbox()) == (unique("ann"), [])


def test_threads_share_a_blocking_agent(shared, unique):
    shared.add(name := unique("ann"))
    with shared.blocking_agent(name) as ann, ThreadPoolExecutor(8) as threads:

        def round_trip(number):
            handoff = ann.offer(name, BRIEF)
            ann.apply({"type": "accept", "handoff": handoff.id})
            ann.apply({"type": "complete", "handoff": handoff.id, "epoch": 1, "result": number})
            return handoff.result()

        assert list(threads.map(round_trip, range(24))) == list(range(24))
