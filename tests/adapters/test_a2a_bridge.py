"""A remote A2A agent as a recipient."""

import asyncio
import socket
from contextlib import asynccontextmanager

import pytest

from a2a_servers import Stranger, door_to, saying, serving, token_of  # isort: skip

from a2a.server.context import ServerCallContext
from a2a.types import Part

from batonlog import Agent, Claim, Result, Source
from batonlog.a2a import Bridge, parts
from batonlog.local_service import BATONLOG
from batonlog_service.a2a.app import a2a_app
from waiting import eventually
from working import brief, process, reaching, working


@pytest.fixture
async def sender(cast):
    return await cast("sender")


@pytest.fixture
async def proxy(cast):
    return await cast("proxy")


@asynccontextmanager
async def bridging(agent, url, **options):
    bridge = Bridge(agent, url, poll=0.05, **options)
    running = asyncio.create_task(bridge.serve())
    try:
        yield
    finally:
        bridge.stop()
        await running


async def busy(updater, context):
    await updater.start_work(saying(updater, "thinking"))
    await asyncio.Event().wait()


async def curious(updater, context):
    if (said := context.get_user_input()) != "M":
        question = "Which size?" if said == "red" else "Which colour?"
        await updater.requires_input(saying(updater, question))
    else:
        await updater.add_artifact([Part(text="A shirt")])
        await updater.complete()


async def noted(handoff, text):
    async def notes():
        return [line for line in (await handoff.show()).dialogue if text in line.text]

    await eventually(notes)


async def test_a_killed_bridge_is_followed_by_one_that_goes_on(shared, sender, proxy):
    remote = Stranger(curious)
    async with serving(remote.app) as url:
        handoff = await sender.offer(proxy.name, brief({"n": 1}))
        with process(shared, *BATONLOG, "a2a", "bridge", url, "--as", proxy.name, "--lease", "600"):
            await noted(handoff, "Which colour?")
            await handoff.answer("red")
            await noted(handoff, "Which size?")
        # It is dead, but still holds the lease, so only the ledger hears this.
        await handoff.answer("M")
        # In place of waiting for the lease to lapse.
        await proxy.apply({"type": "release", "handoff": handoff.id, "epoch": 1, "reason": "dead"})
        async with bridging(proxy, url):
            assert await handoff.result() == "A shirt"
    first, *answers = remote.messages
    assert 'Goal: "A report"' in first.parts[0].text
    assert parts.value_of(first.parts[1:]) == {"n": 1}
    assert [parts.text_of(answer) for answer in answers] == ["red", "M"]


@pytest.mark.parametrize("fault", ["refused", "lost"])
async def test_a_message_in_doubt_arrives_once(sender, proxy, fault):
    remote = Stranger(curious)
    remote.faults += [fault, None] * 3 if fault == "refused" else [fault] * 3
    async with serving(remote.app) as url, bridging(proxy, url):
        handoff = await sender.offer(proxy.name, brief())
        for question, answer in [("Which colour?", "red"), ("Which size?", "M")]:
            await noted(handoff, question)
            await handoff.answer(answer)
        assert await handoff.result() == "A shirt"
    assert (len(remote.messages), remote.faults) == (3, [])


async def test_cancellation_carries_over_even_while_no_bridge_runs(sender, proxy):
    remote = Stranger(busy)
    async with serving(remote.app) as url:
        async with bridging(proxy, url):
            now, later, never = [await sender.offer(proxy.name, brief()) for _ in range(3)]
            for handoff in (now, later, never):
                await noted(handoff, "thinking")
            await now.cancel("not needed")
            await eventually(lambda: remote.cancelled)
        await reaching(later, "offered")
        assert len(remote.cancelled) == 1
        await later.cancel("not needed")
        async with bridging(proxy, url):
            await eventually(lambda: len(remote.cancelled) == 2)
            await reaching(never, "accepted", epoch=2)
    origins = {m.task_id: m.message_id.split(":")[-1] for m in remote.messages}
    assert [origins[task_id] for task_id in remote.cancelled] == [now.id, later.id]
    assert len(remote.messages) == 3


async def test_a_task_that_the_remote_agent_forgot_is_started_again(sender, proxy):
    remote = Stranger(curious)
    async with serving(remote.app) as url, bridging(proxy, url):
        handoff = await sender.offer(proxy.name, brief(), backoff=0)
        await reaching(handoff, "waiting")
        await remote.store.delete(remote.messages[0].task_id, ServerCallContext())
        await handoff.answer("M")
        await reaching(handoff, "waiting", epoch=2)
        await handoff.answer("M")
        assert await handoff.result() == "A shirt"
    assert len({message.task_id for message in remote.messages}) == 2


async def test_an_escalation_cancels_the_remote_task(sender, proxy, cast):
    remote, person = Stranger(busy), await cast("person")
    async with serving(remote.app) as url, bridging(proxy, url):
        handoff = await sender.offer(proxy.name, brief(), escalate_to=[person.name])
        await noted(handoff, "thinking")
        failure = {"type": "fail", "handoff": handoff.id, "epoch": 1, "escalate": True}
        await proxy.apply(failure | {"reason": "too late"})
        await eventually(lambda: remote.cancelled)
    assert (await handoff.show()).recipient == person.name


async def test_each_remote_ending_has_its_own_here(sender, proxy):
    async def end(updater, context):
        ending = getattr(updater, parts.value_of(context.message.parts[1:]))
        await ending(saying(updater, "no paper"))

    async with serving(Stranger(end).app) as url, bridging(proxy, url):
        for how, state, cause in [
            ("failed", "failed", "failed: no paper"),
            ("cancel", "failed", "cancelled at the A2A agent: no paper"),
            ("reject", "returned", "rejected the task: no paper"),
            ("requires_auth", "returned", "needs an authorization: no paper"),
        ]:
            ending = await (await sender.offer(proxy.name, brief(how))).ending()
            assert (ending.state, cause in ending.reason) == (state, True), ending
        assert await (await sender.offer(proxy.name, brief("complete"))).result() == "no paper"


async def test_an_agent_that_stays_away_costs_attempts(sender, proxy):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        async with bridging(proxy, f"http://127.0.0.1:{deaf.getsockname()[1]}", patience=0):
            handoff = await sender.offer(proxy.name, brief(), attempts=2, backoff=0)
            ending = await handoff.ending()
    assert (ending.state, ending.epoch) == ("returned", 2)
    assert "is not answering" in ending.reason


async def test_evidence_and_exact_values_cross_between_two_batonlogs(shared, sender, proxy, cast):
    far, caller = await cast("far"), await cast("caller")
    source = Source("price-list", "7", checked=True, binding=True)
    trace = f"00-{'1' * 32}-{'2' * 16}-01"
    guess = Claim("guess", "assumption", "Ten seats")

    async def quote(task):
        assert task.assignment.trace == trace
        seen = task.brief.restated()
        assert (seen.goal, seen.sources[0], seen.claims[0].kind) == ("A report", source, guess.kind)
        found = Claim("total", "inference", f"Discount: {await task.ask('Any discount?')}")
        return Result(task.payload, draft=True, claims=[found], open_points=["VAT"])

    payload = {"account": 2**63 + 1}
    async with (
        door_to(shared, far) as url,
        bridging(proxy, url, token=token_of(shared, caller)),
        working(far, quote),
    ):
        offered = brief(payload, sources=[source], claims=[guess])
        handoff = await sender.offer(proxy.name, offered, trace=trace)
        await reaching(handoff, "waiting")
        await handoff.answer("none")
        assert await handoff.result() == payload
    view = await handoff.show()
    assert (view.draft, view.brief.open_points) == (True, ["VAT"])
    assert [(c.text, c.by, c.draft) for c in view.brief.claims] == [
        ("Ten seats", sender.name, True),
        ("Discount: none", proxy.name, True),
    ]


async def test_a_wrong_token_fails_and_none_follows_a_card_elsewhere(shared, sender, proxy):
    async with door_to(shared, sender) as url:
        async with bridging(proxy, url, token="wrong"):
            ending = await (await sender.offer(proxy.name, brief())).ending()
            assert (ending.state, "bad_token" in ending.reason) == ("failed", True)
        async with (
            serving(lambda _: a2a_app(shared.workspace, sender.name, url)) as pointing_away,
            bridging(proxy, pointing_away, token=token_of(shared, proxy)),
        ):
            ending = await (await sender.offer(proxy.name, brief())).ending()
    assert "which the token is not for" in ending.reason
    assert await sender.inbox() == []


@pytest.mark.parametrize(
    ("url", "token", "cause"),
    [
        ("http://me:secret@127.0.0.1:0", None, "no password"),
        ("http://127.0.0.1:0", "secret\nmore", "one line"),
        ("http://127.0.0.1:port", None, "not a URL"),
    ],
)
def test_settings_that_would_put_a_secret_into_the_ledger_are_refused(url, token, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        Bridge(Agent("proxy"), url, token=token)
    assert "secret" not in str(raised.value)
