"""`task.effect` and the guard, against a real service."""

import asyncio
import json
import signal
import time
from base64 import urlsafe_b64encode
from collections import Counter
from functools import partial
from subprocess import PIPE

import pytest

from batonlog import Brief, Guard, HandoffEnded, NotDone, Refused, Retry
from batonlog_events.protocol import ApprovalsQuery, ApprovalView
from waiting import eventually
from working import python_process, working

BRIEF = Brief("Refund", "Pay it")
SCOPE = [{"action": "pay", "object": "customer/*"}]
PAYMENT = "pay", "customer/42", {"amount": 100}


@pytest.fixture
async def office(cast, unique):
    """`ann`, who may delegate payments, and `bo`, who may make them."""
    admin = await cast("admin")

    async def open_office(**terms):
        ann, bo = await cast("ann"), await cast("bo")
        for agent, more in ((ann, {"may": "delegate"}), (bo, terms)):
            await admin.apply(
                {"type": "grant", "grant": agent.name, "to": agent.name, **SCOPE[0], **more}
            )
        return ann, bo, await ann.offer(bo.name, BRIEF, scope=SCOPE, backoff=0)

    return open_office


async def test_a_later_attempt_gets_the_stored_result(office):
    _, bo, handoff = await office()
    calls = []

    def pay(call):
        calls.append((call.action, call.object, call.args))
        return {"receipt": 7}

    def plain_handler(task):
        receipt = task.effect(*PAYMENT, key="refund", run=pay)
        if task.attempt == 1:
            raise Retry
        return receipt

    async with working(bo, plain_handler):
        assert await handoff.result() == {"receipt": 7}
    assert calls == [PAYMENT]


async def test_an_exception_leaves_a_doubt_with_a_named_party(office):
    ann, bo, handoff = await office()

    async def time_out():
        raise TimeoutError("no answer from the bank")

    async def handler(task):
        await task.effect(*PAYMENT, key="refund", run=time_out)

    async with working(bo, handler):
        with pytest.raises(HandoffEnded, match=r"returned.*no answer from the bank"):
            await handoff.result()
    [doubt] = (await handoff.show()).unsettled_effects
    assert (doubt.in_doubt, doubt.owner) == (True, ann.name)


@pytest.mark.parametrize(
    ("remedy", "arrived", "calls_expected"),
    [("check", True, 1), ("check", False, 2), ("idempotent", True, 2)],
)
async def test_a_doubt_is_cleared_by_a_check_or_an_idempotent_target(
    office, remedy, arrived, calls_expected
):
    _, bo, handoff = await office()
    keys = []

    async def pay(call):
        keys.append(call.idempotency_key)
        if len(keys) == 1:
            raise ConnectionResetError
        return "paid"

    async def check(call):
        assert call.idempotency_key == keys[0]
        if not arrived:
            raise NotDone
        return "paid"

    async def handler(task):
        options = {"check": check} if remedy == "check" else {"idempotent": True}
        return await task.effect(*PAYMENT, key="refund", run=pay, within=1.5, **options)

    async with working(bo, handler):
        assert await handoff.result() == "paid"
    assert keys == keys[:1] * calls_expected


async def test_not_done_frees_the_key_and_a_lapsed_go_is_not_used(office):
    _, bo, handoff = await office()
    calls = []

    async def declined():
        raise NotDone("the card was declined")

    async def handler(task):
        with pytest.raises(NotDone, match="declined"):
            await task.effect(*PAYMENT, key="refund", run=declined)
        with pytest.raises(NotDone, match="lapsed"):
            await task.effect(*PAYMENT, key="refund", run=lambda: calls.append(1), within=1e-6)
        return await task.effect(*PAYMENT, key="refund", run=lambda: "paid")

    async with working(bo, handler):
        assert (await handoff.result(), calls) == ("paid", [])


async def test_a_call_under_way_is_recorded_though_the_handoff_is_cancelled(office):
    _, bo, handoff = await office()
    started, may_finish = asyncio.Event(), asyncio.Event()
    tasks = []

    async def pay():
        started.set()
        await may_finish.wait()

    async def handler(task):
        tasks.append(task)
        await task.effect(*PAYMENT, key="refund", run=pay)

    async def settled():
        return not (await handoff.show()).unsettled_effects

    async with working(bo, handler):
        await started.wait()
        await handoff.cancel("Stop")
        await eventually(lambda: tasks[0].cancelled)
        assert not await settled()
        may_finish.set()
        await eventually(settled)


async def test_a_waiting_worker_resumes_after_a_restart_and_an_approval(
    office, cast, shared, unique
):
    _, bo, handoff = await office(approval=unique("finance"))
    approver, admin = await cast("fin", roles=[unique("finance")]), await cast("admin")

    async def handler(task):
        return await task.effect(*PAYMENT, key="refund", run=lambda call: call.args)

    def approve(*more):
        return asyncio.to_thread(
            shared.cli, "approve", "--as", approver.name, handoff.id, "refund", *more
        )

    async with working(bo, handler):
        [request] = await eventually(lambda: approver.query(ApprovalsQuery(), list[ApprovalView]))
    async with working(bo, handler):
        unseen = await approve()
        assert (unseen.returncode, '{"amount":100}' in unseen.stdout) == (2, True)
        assert (await approve("--digest", request.digest)).returncode == 0
        assert await handoff.result() == {"amount": 100}
    query = f"SELECT author FROM events WHERE type = 'approve' AND handoff = '{handoff.id}'"
    assert await admin.sql(query) == [{"author": approver.name}]


async def test_a_denial_fails_the_waiting_worker(office, cast, unique):
    _, bo, handoff = await office(approval=unique("finance"))
    approver, calls = await cast("fin", roles=[unique("finance")]), []

    async def handler(task):
        await task.effect(*PAYMENT, key="refund", run=calls.append)

    async with working(bo, handler):
        [request] = await eventually(lambda: approver.query(ApprovalsQuery(), list[ApprovalView]))
        await approver.apply(
            {"type": "deny", "handoff": handoff.id, "key": "refund", "digest": request.digest}
        )
        with pytest.raises(HandoffEnded, match="approval_denied"):
            await handoff.result()
    assert calls == []


def effect(handoff, key, **more):
    action, target, args = PAYMENT
    call = {"action": action, "object": target, "args": args}
    return {"type": "effect", "handoff": handoff.id, "epoch": 1, "key": key, **call, **more}


# Forked after the imports, which are most of what a process costs.
RACERS = """
import json, multiprocessing, sys
from batonlog import BlockingAgent

def race(number):
    with BlockingAgent(sys.argv[1]) as agent:
        for event in json.loads(sys.argv[2]):
            start.wait(60)
            # Half of them use one event ID, and half their own.
            verdict = agent.publish(event | ({"id": event["type"]} if number % 2 else {}))
            sys.stdout.write(f"{event['type']} {bool(verdict.go)}\\n")

forking = multiprocessing.get_context("fork")
start = forking.Barrier(20)
for number in range(20):
    forking.Process(target=race, args=[number]).start()
"""


async def test_twenty_processes_of_one_agent_make_one_holder_and_one_effect(office, shared):
    _, bo, handoff = await office()
    events = json.dumps([{"type": "accept", "handoff": handoff.id}, effect(handoff, "k")])
    with python_process(shared, RACERS, bo.name, events, stdout=PIPE, text=True) as racers:
        told = Counter((await asyncio.to_thread(racers.stdout.read)).splitlines())
    assert told == {"accept True": 1, "accept False": 19, "effect True": 1, "effect False": 19}
    assert (await handoff.show()).epoch == 1


async def test_a_run_keeps_its_defaults_and_a_wrong_one_never_reaches_the_gate(office):
    _, bo, handoff = await office()

    async def handler(task):
        for wrong in ("what it returned", lambda to, amount: None):
            with pytest.raises(TypeError):
                await task.effect(*PAYMENT, key="0", run=wrong)
        runs = lambda n=7: n, partial(lambda n: n, n=8), lambda call=None: call.object
        return [await task.effect(*PAYMENT, key=str(n), run=run) for n, run in enumerate(runs)]

    async with working(bo, handler):
        assert await handoff.result() == [7, 8, "customer/42"]


async def test_no_effect_is_applied_after_a_revocations_verdict(office, cast):
    _, bo, handoff = await office()
    admin, verdicts = await cast("admin"), []
    await bo.apply({"type": "accept", "handoff": handoff.id})

    async def hammer(lane):
        for number in range(100_000):
            verdicts.append(verdict := await bo.publish(effect(handoff, f"{lane}-{number}")))
            if not verdict.applied:
                return

    lanes = asyncio.gather(*map(hammer, range(32)))
    await eventually(lambda: len(verdicts) > 300)
    revoked = await admin.apply({"type": "revoke_grant", "grant": bo.name})
    await lanes
    assert {(v.seq < revoked.seq, v.code) for v in verdicts} == {
        (True, "ok"),
        (False, "not_granted"),
    }


async def test_the_guard_refuses_a_forged_altered_expired_or_reused_permit(office, cast):
    _, bo, handoff = await office()
    guard, paid = Guard(await cast("host", roles=["guard"]), timeout=30), []

    @guard.tool("pay")
    def pay(call):
        paid.append((call.args, call.idempotency_key))
        return "receipt"

    async def refusal(permit, target="customer/42", amount=100):
        with pytest.raises(Refused) as caught:
            await pay(permit, target, {"amount": amount})
        return caught.value.code

    await bo.apply({"type": "accept", "handoff": handoff.id})
    allowed = await bo.apply(effect(handoff, "k"))
    forged = urlsafe_b64encode(json.dumps([handoff.id, "k", "0" * 32]).encode()).decode()
    assert {await refusal(text) for text in (forged, "", "é", "W10=")} == {"bad_permit"}
    assert await refusal(allowed.permit, amount=999) == "bad_permit"
    assert await refusal(allowed.permit, target="customer/43") == "bad_permit"
    brief_one = await bo.apply(effect(handoff, "brief", within=0.001))
    issued = time.time()
    await eventually(lambda: time.time() > issued + 0.002)
    assert await refusal(brief_one.permit) == "permit_expired"
    assert await pay(allowed.permit, "customer/42", {"amount": 100}) == "receipt"
    assert await refusal(allowed.permit) == "permit_used"
    assert paid == [({"amount": 100}, allowed.idempotency_key)]
    assert (await bo.publish(effect(handoff, "k"))).result == "receipt"


async def test_the_guard_refuses_when_the_service_is_silent(own):
    own.add("host", roles=["guard"])
    own.kill("aggregator", signal.SIGSTOP)
    try:
        async with own.agent("host") as host:
            with pytest.raises(Refused, match="no_answer"):
                await Guard(host, timeout=0.2).redeem("permit", *PAYMENT)
    finally:
        own.kill("aggregator", signal.SIGCONT)


def test_a_policy_shows_its_difference_and_can_explains(own, tmp_path):
    own.add("bo")
    (policy := tmp_path / "policy.toml").write_text(
        '[[grant]]\nto = "bo"\naction = "pay"\nobject = "customer/*"\n', "utf-8-sig", newline="\r\n"
    )
    assert own.cli("grant", "bo", "read", "*").returncode == 0
    unconfirmed = own.cli("policy", "apply", str(policy))
    assert (unconfirmed.returncode, "+ bo may do pay on customer/*" in unconfirmed.stdout) == (
        1,
        True,
    )
    refused = own.cli("can", "bo", "pay", "customer/1")
    assert (refused.returncode, "not_granted" in refused.stdout) == (1, True)
    own.cli("policy", "apply", str(policy), "--yes")
    policy.write_text(policy.read_text("utf-8-sig") + 'approval = "finance"')
    assert "1 to add, 1 to revoke" in own.cli("policy", "apply", str(policy), "--yes").stdout
    assert own.cli("can", "bo", "pay", "customer/1").stdout.startswith(
        "yes, with approval by finance"
    )
    assert len(json.loads(own.cli("grant", "list", "--json").stdout)) == 2
    policy.write_text('[[grant]]\nto = "bo"\naction = "pay"\nobject = "*"\naproval = "finance"')
    assert "aproval" in own.cli("policy", "apply", str(policy), "--yes").stderr
    policy.write_text("")
    assert "missing required field `grant`" in own.cli("policy", "apply", str(policy), "-y").stderr
