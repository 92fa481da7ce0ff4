"""Routes, carried by the router inside a real service."""

import asyncio
import json
import signal
import subprocess
from collections import Counter

import pytest
from msgspec import Raw

from batonlog import (
    Claim,
    Conflict,
    Fail,
    HandoffEnded,
    Mismatch,
    Refused,
    Result,
    Route,
    Scope,
    Source,
    Step,
)
from batonlog.local_service import BATONLOG
from batonlog_events import events
from batonlog_events.state import ROUTER
from waiting import eventually
from working import brief, process, reaching, working

TOML = """
goal = "Publish a pièce"
result = "edit"

[[steps]]
name = "draft"
to = "TO"
goal = "A draft"
next_step = "Write it"
payload = { words = 300 }

[[steps]]
name = "edit"
to = "TO"
goal = "A clean text"
next_step = '''
Edit it.
Keep it short.'''
complete_within = 60
"""


def step(name, to, **fields):
    return Step(name, getattr(to, "name", to), name, "Do it", **fields)


async def test_a_route_passes_on_every_digit(cast):
    ann, bo = await cast("ann", exact=True), await cast("bo", exact=True)
    amount = Raw(b"0.12345678901234567890123")
    async with working(bo, lambda task: [task.payload["input"], task.payload["results"]]):
        route = Route("All", [step("first", bo), step("last", bo)], result="last")
        result = await (await route.start(ann, amount)).result(30)
    assert result == [amount, {"first": [amount, {}]}]


async def test_steps_run_side_by_side_and_later_ones_get_earlier_results(ann, bo):
    both, seen = asyncio.Barrier(2), {}

    async def handle(task):
        seen[name := task.brief.goal] = task.payload
        if name in ("left", "right"):
            await both.wait()
        return name.upper()

    steps = [
        step("first", bo, payload={"tone": "dry"}),
        step("left", bo),
        step("right", bo, after=["first"]),
        step("last", bo),
    ]
    async with working(bo, handle, concurrency=4):
        result = await (await Route("All", steps).start(ann, {"n": 1})).result(30)
    assert result == {"first": "FIRST", "left": "LEFT", "right": "RIGHT", "last": "LAST"}
    assert seen["first"] == {"tone": "dry", "input": {"n": 1}, "results": {}, "drafts": []}
    assert seen["left"]["results"] == seen["right"]["results"] == {"first": "FIRST"}
    assert list(seen["last"]["results"]) == ["first", "left", "right"]


async def test_evidence_and_drafts_survive_the_steps(ann, bo):
    guess = Claim("c1", "assumption", "It will rain")

    def handle(task):
        if task.brief.goal == "guess":
            return Result("rain", draft=True, claims=[guess])
        return [task.payload["drafts"], [(c.id, c.draft) for c in task.brief.claims]]

    route = Route("Plan", [step("guess", bo), step("use", bo)], open_points=["Where?"])
    async with working(bo, handle):
        ending = await (handoff := await route.start(ann)).ending(30)
    assert (ending.draft, ending.result["use"]) == (True, [["guess"], [["c1", True]]])
    assert (await ann.show(f"{handoff.id}/use")).brief.open_points == ["Where?"]


async def test_a_source_that_changed_under_a_route_sends_it_back(cast, ann, bo, unique):
    admin, uri = await cast("admin"), unique("crm:prices")

    async def handle(task):
        await admin.apply({"type": "source", "uri": uri, "version": "2"})

    route = Route("Quote", [step("price", bo)], sources=[Source(uri, "1")])
    async with working(bo, handle):
        ending = await (await route.start(ann)).ending(30)
    assert (ending.state, ending.epoch) == ("returned", 1)
    assert uri in ending.reason


async def test_a_failed_step_fails_the_route_and_cancels_the_rest(cast, ann, bo):
    idle = await cast("idle")

    async def handle(task):
        await eventually(idle.inbox)
        raise Fail("No paper")

    steps = [step("print", bo), step("bind", idle, after=[]), step("ship", bo)]
    async with working(bo, handle):
        ending = await (handoff := await Route("Book", steps).start(ann)).ending(30)
    assert (ending.state, ending.reason) == ("failed", "the step 'print' ended as failed: No paper")
    assert (await ann.show(f"{handoff.id}/bind")).state == "cancelled"
    with pytest.raises(Refused, match="unknown_handoff"):
        await ann.show(f"{handoff.id}/ship")


async def test_each_step_has_its_own_deadline_and_escalation(cast, ann, bo):
    idle = await cast("idle")
    steps = [
        step("rescued", idle, accept_within=2, escalate_to=[bo.name]),
        step("ignored", idle, accept_within=0.05),
    ]
    async with working(bo, lambda task: "by bo"):
        handoff = await Route("Try", steps).start(ann)
        with pytest.raises(HandoffEnded, match=r"returned: the step 'ignored'.*did not accept"):
            await handoff.result(30)
    assert (await ann.show(f"{handoff.id}/rescued")).result == "by bo"


async def test_cancelling_a_route_cancels_its_step(ann, bo):
    handoff = await Route("Wait", [step("Prüfung 検査", bo)]).start(ann)
    await eventually(bo.inbox)
    await handoff.cancel("Not needed")
    assert await bo.inbox() == []


async def test_the_steps_questions_reach_the_starter(ann, bo):
    async def handle(task):
        return [await task.ask("Colour?"), await task.ask("Colour?")]

    route = Route("Paint", [step("wall", bo), step("door", bo, after=[])])
    counts = Counter()
    async with working(bo, handle, concurrency=2), asyncio.timeout(30):
        async for change in (handoff := await route.start(ann)).changes():
            if change.state == "waiting":
                counts[change.text] += 1
                await handoff.answer(f"{change.text} {counts[change.text]}")
    assert await handoff.result() == {
        name: [f"{name}: Colour? 1", f"{name}: Colour? 2"] for name in ("wall", "door")
    }


async def test_a_step_has_the_rights_of_the_routes_starter_and_no_more(cast, ann, bo, unique):
    admin, stranger = await cast("admin"), await cast("stranger")
    for agent, may in ((bo, "do"), (ann, "delegate")):
        grant = {"grant": agent.name, "to": agent.name, "action": "pay", "object": "*", "may": may}
        await admin.apply({"type": "grant", **grant})

    async def pay(task):
        try:
            await task.send(events.Effect, key=task.id, action="pay", object="bill/1", args={})
        except Refused as refused:
            return refused.code
        await bo.apply(
            {"type": "effect_result", "handoff": task.id, "key": task.id, "status": "done"}
        )
        return "paid"

    route = Route("Pay", [step("scoped", bo, scope=[Scope("pay", "bill/*")]), step("bare", bo)])
    async with working(bo, pay):
        outcomes = [await (await route.start(by)).result(30) for by in (ann, stranger)]
        with pytest.raises(HandoffEnded, match="out_of_scope"):
            await (await route.start(ann, scope=[Scope("pay", "tip/*")])).result(30)
    assert outcomes == [
        {"scoped": "paid", "bare": "out_of_scope"},
        {"scoped": "chain_not_granted", "bare": "out_of_scope"},
    ]


@pytest.mark.parametrize("by_role", [False, True])
async def test_a_route_is_no_way_around_accepts_from(cast, ann, bo, unique, by_role):
    vault = await cast("vault", roles=[role := unique("keepers")], accepts_from=[ann.name, ROUTER])
    route = Route("Open", [step("open", f"role:{role}" if by_role else vault)])
    async with working(vault, lambda task: "opened"):
        assert await (await route.start(ann)).result(30) == {"open": "opened"}
        with pytest.raises(HandoffEnded, match=f"takes no offers from {bo.name}"):
            await (await route.start(bo)).result(30)


async def test_starting_again_is_safe_and_what_is_no_route_is_declined(ann, bo, unique):
    route = Route("Once", [step("only", bo)])
    await route.start(ann, 1, id=unique("r"))
    assert (await route.start(ann, 1, id=unique("r"))).verdict.duplicate
    with pytest.raises(Conflict):
        await route.start(ann, 2, id=unique("r"))
    with pytest.raises(HandoffEnded, match="the payload is not a valid Plan"):
        await (await ann.offer(ROUTER, brief({"steps": 3}))).result(30)
    with pytest.raises(Mismatch, match="accept_within"):
        await Route("Bad", [step("only", bo, accept_within="soon")]).start(ann)


async def test_a_route_outlives_its_starter_a_restart_a_crash_and_the_loss_of_the_key(own):
    own.add("ann", "bo")
    names, runs = ["a", "b", "c"], Counter()
    async with own.agent("ann") as ann:
        await Route("Long", [step(name, "bo") for name in names]).start(ann, id="long")

    async with own.agent("bo") as bo:
        for name, number in zip(names, (signal.SIGTERM, signal.SIGKILL, None), strict=True):
            await eventually(bo.inbox)
            [taken] = (await bo.submit({"type": "accept", "max": 5})).tasks
            runs[taken.handoff] += 1
            if number is not None:
                await asyncio.to_thread(own.stop, number)
                if number == signal.SIGKILL:
                    own.workspace.creds_path(ROUTER).unlink()
                own.start()
            await bo.apply(
                {"type": "complete", "handoff": taken.handoff, "epoch": 1, "result": name}
            )
    async with own.agent("ann") as ann:
        assert await (await ann.handoff("long")).result(60) == {name: name for name in names}
        assert (await ann.show("long")).attempt == 1
    assert runs == {f"long/{name}": 1 for name in names}


async def test_routers_of_their_own_carry_routes_and_take_over_from_each_other(own):
    own.add("ann", "bo")
    command = [*BATONLOG, "route", "serve", "--lease", "2"]
    async with (
        own.agent("ann") as ann,
        own.agent("bo") as bo,
        working(bo, lambda task: task.ask("Colour?")),
    ):
        # The broker and the aggregator go on without their supervisor.
        own.kill("serve", signal.SIGSTOP)
        try:
            with process(own, *command, stdout=subprocess.PIPE) as router:
                assert router.stdout.readline() == b"ready router\n"
                handoff = await Route("Alone", [step("only", "bo")]).start(ann)
                await reaching(handoff, "waiting")
                router.send_signal(signal.SIGSTOP)
                await handoff.answer("Blue")
            # The next router passes on the answer that the killed one never saw.
            with process(own, *command, stdout=subprocess.PIPE):
                assert await handoff.result(60) == {"only": "Blue"}
        finally:
            own.kill("serve", signal.SIGCONT)


async def test_the_command_line_starts_and_shows_a_route(shared, ann, bo, tmp_path, unique):
    (path := tmp_path / "route.toml").write_text(TOML.replace("TO", bo.name), "utf-8")
    start = ["route", "start", str(path), "--as", ann.name, "--id", unique("r"), "--input", "[1]"]
    assert shared.cli(*start).stdout == f"{unique('r')}\n"
    await eventually(bo.inbox)
    shown = json.loads(shared.cli("route", "show", unique("r"), "--as", ann.name, "--json").stdout)
    assert [(s["step"], s["state"]) for s in shown["steps"]] == [
        ("draft", "offered"),
        ("edit", "not started"),
    ]
    async with working(bo, lambda task: task.payload.get("words") or task.payload["results"]):
        done = await asyncio.to_thread(shared.cli, *start, "--wait")
    assert (done.returncode, json.loads(done.stdout)) == (0, {"draft": 300})


def test_a_file_saved_on_windows_is_the_same_route(tmp_path):
    (clean := tmp_path / "clean.toml").write_text(TOML, "utf-8")
    (windows := tmp_path / "windows.toml").write_text(TOML, "utf-8-sig", newline="\r\n")
    assert Route.load(windows) == Route.load(clean)
    windows.write_text(TOML, "utf-16")
    with pytest.raises(Mismatch, match="not UTF-8"):
        Route.load(windows)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("complete_within", "complete_witin", "unknown field `complete_witin`"),
        ("= 60", '= "1h"', r"steps\[1\].complete_within"),
        ("= 60", "= ", "line 19"),
        ('name = "edit"', 'name = "draft"', "two steps are named 'draft'"),
        ("payload =", 'after = ["edit"]\npayload =', "'edit', which is no step above it"),
        ('result = "edit"', 'result = "print"', "'print', which is no step"),
        ('"draft"', '"draft/1"', "has a `/`"),
        ("words", "input", "payload.input"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(tmp_path, old, new, cause):
    (path := tmp_path / "route.toml").write_text(TOML.replace(old, new), "utf-8")
    with pytest.raises(Mismatch, match=cause):
        Route.load(path)
