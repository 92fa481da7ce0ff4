"""The auditor's side of a large ledger: questions, `why`, the console, a runaway query, backup.

It fills a workspace through the SDK. With `--data` that workspace is kept, and used again.
"""

import argparse
import asyncio
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import console
import uvloop

from batonlog import Refused
from batonlog_events.protocol import HandoffView, ShowQuery, StatusQuery, StatusView
from batonlog_projections.catalog import questions
from batonlog_service.auditor import Auditor
from batonlog_service.projector.requests import ShowAt
from batonlog_service.scratch import Service

QUESTION_MS, WHY_MS = 300, 100
# As many rows as `batonlog audit` asks for.
ROWS = 101
AGENTS = {"desk": (), "clerk": (), "payer": (), "lead": (), "boss": ("finance",)}
SOURCES = 20
SCOPE = [{"action": "pay.refund", "object": "order/*"}]
# In each round, of about 10,000 events: plain handoffs, refund cases, and troubles of each kind.
PLAIN, REFUNDS, TROUBLES = 2400, 240, 10
PARAMETERS = {"who-could": {"action": "pay.refund", "object": "order/7"}}
# Each shape is built at a quarter of its size too, to show how the time grows.
SMALLER = 4
RUNAWAYS = {
    "time": "SELECT sum(a.seq * b.seq % 7) FROM events a, events b, range(1000000000)",
    "memory": "SELECT max(length(repeat(range::VARCHAR, 1000000))) FROM range(1000000)",
}


def brief(name, **evidence):
    goal = f"Look into {name}, and tell the customer what we can do about it"
    return {"goal": goal, "next_step": "Read the order", "payload": {"ticket": name}, **evidence}


class Round:
    def __init__(self, agents, number, scale):
        self.agents, self.number, self.scale = agents, number, scale

    def names(self, kind, count):
        count = max(1, round(count * self.scale))
        return [f"{kind}-{self.number}-{index}" for index in range(count)]

    async def each(self, author, type, names, expect="ok", **fields):
        """A field that is a function gets the handoff's name."""
        events = (
            {"type": type, "handoff": name}
            | {key: value(name) if callable(value) else value for key, value in fields.items()}
            for name in names
        )
        verdicts = await asyncio.gather(*map(self.agents[author].publish, events))
        for verdict in verdicts:
            assert verdict.code == expect, verdict
        return dict(zip(names, verdicts, strict=True))

    async def hand(self, sender, to, names, **fields):
        await self.each(sender, "offer", names, **{"to": to, "brief": brief} | fields)
        await self.each(to, "accept", names)

    async def plain(self):
        await self.hand("desk", "clerk", names := self.names("task", PLAIN))
        await self.each("clerk", "complete", names, epoch=1, result=lambda name: {"done": name})

    async def refunds(self):
        """A source, a claim, a child and an approved effect. Then the source changes."""
        source = {"uri": f"policy/{self.number % SOURCES}", "version": self.number}
        await self.agents["admin"].apply({"type": "source", **source})
        claim = {"id": "allowed", "kind": "observation", "text": "The policy allows a refund"}
        claim |= {"sources": [source["uri"]], "draft": False}
        evidence = {"sources": [source], "claims": [claim], "open_points": ["Which card?"]}
        cases = self.names("case", REFUNDS)
        await self.hand("desk", "clerk", cases, scope=SCOPE, brief=lambda n: brief(n, **evidence))
        children = [f"{case}/pay" for case in cases]
        below = {"parent": lambda name: name.removesuffix("/pay"), "parent_epoch": 1}
        await self.hand("clerk", "payer", children, scope=SCOPE, **below)
        effect = {"epoch": 1, "key": "refund", "action": "pay.refund", "args": {"amount": 40}}
        effect |= {"object": lambda name: f"order/{name}", "relies_on": ["allowed"]}
        asked = await self.each("payer", "effect", children, "approval_required", **effect)
        await self.each("boss", "approve", children, key="refund", digest=lambda n: asked[n].digest)
        await self.each("payer", "effect", children, **effect)
        doubts = self.names("case", TROUBLES)
        left, paid = children[: len(doubts) - 1], children[len(doubts) - 1 :]
        await self.each("payer", "fail", left, epoch=1, reason="The bank did not answer")
        await self.each("payer", "effect_result", paid, key="refund", status="done")
        await self.each("payer", "complete", paid, epoch=1, result="refunded")
        await self.each("clerk", "complete", cases, epoch=1, result="answered")

    async def troubles(self):
        await self.hand("desk", "clerk", names := self.names("odd", TROUBLES), escalate_to=["lead"])
        await self.each("desk", "offer", names, "handoff_conflict", to="payer", brief=brief)
        await self.each("payer", "cancel", names, "unknown_handoff", reason="Not mine")
        await self.each(
            "clerk", "effect", names, "not_granted", **SCOPE[0], epoch=1, key="k", args=1
        )
        for epoch, (giver, taker) in enumerate([("clerk", "payer"), ("payer", "clerk")] * 2, 1):
            await self.each(giver, "forward", names, epoch=epoch, to=taker, next_step="Yours")
            await self.each(taker, "accept", names)
        sides = [
            {"id": side, "kind": "inference", "text": side, "about": "fault", "value": side}
            for side in ("ours", "theirs")
        ]
        await self.each("clerk", "progress", names, epoch=5, claims=sides)
        await self.each("clerk", "fail", names, epoch=5, reason="Unclear", escalate=True)
        await self.each("clerk", "complete", names, "stale_epoch", epoch=5, result="late")


@asynccontextmanager
async def everyone(service):
    async with AsyncExitStack() as stack:
        yield {
            name: await stack.enter_async_context(service.agent(name, timeout=120))
            for name in ("admin", *AGENTS)
        }


async def fill(service, events):
    async with everyone(service) as agents:
        admin = agents["admin"]
        grants = {
            "desk": {"to": "desk", "may": "delegate"},
            "clerk": {"to": "clerk", "may": "delegate"},
            "payer": {"to": "payer", "approval": "finance"},
            "former": {"to": "clerk"},
        }
        for name, terms in grants.items():
            await admin.publish({"type": "grant", "grant": name, **SCOPE[0], **terms})
        await admin.publish({"type": "revoke_grant", "grant": "former"})
        # Round numbers are also source versions, so they go on rising in a reused workspace.
        number = (await admin.query(StatusQuery(), StatusView)).seq
        while (seq := (await admin.query(StatusQuery(), StatusView)).seq) < events:
            print(f"\rfilling: {seq:,} events", end="", file=sys.stderr)
            batch = Round(agents, number := number + 1, min(1, events / 250_000))
            await asyncio.gather(batch.plain(), batch.refunds(), batch.troubles())
        print(file=sys.stderr)


async def timed(call, repeats):
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        answer = await call()
        times.append(round((time.perf_counter() - started) * 1000, 1))
    first, *rest = times
    size = len(getattr(answer, "rows", None) or getattr(answer, "nodes", ()))
    return {"first_ms": first, "median_ms": round(statistics.median(rest), 1), "found": size}


async def ask_all(auditor, repeats):
    asked = {
        name: await timed(
            lambda name=name: auditor.question(name, ROWS, **PARAMETERS.get(name, {})), repeats
        )
        for name in questions()
    }
    middle = "SELECT quantile_disc(case_id, 0.5 ORDER BY seq) FROM effects WHERE status = 'done'"
    [[case]] = (await auditor.sql(middle)).rows
    traces = {
        "effect": lambda: auditor.why(case, effect="refund"),
        "result": lambda: auditor.why(case),
        "claim": lambda: auditor.why(case, claim="allowed"),
    }
    whys = {name: await timed(trace, repeats) for name, trace in traces.items()}
    slowest = [max(one["median_ms"] for one in group.values()) for group in (asked, whys)]
    return {
        "slowest_question_ms": slowest[0],
        "slowest_why_ms": slowest[1],
        "within_target": slowest[0] <= QUESTION_MS and slowest[1] <= WHY_MS,
        "questions": asked,
        "why": whys,
    }


def with_evidence(name):
    claim = {"id": name, "kind": "observation", "text": "It is so", "sources": [name]}
    return brief(name, sources=[{"uri": name, "version": 1}], claims=[claim | {"draft": False}])


async def large_case(agents, shape, size, repeats):
    """`size` handoffs below one root, in a chain or side by side. Every tenth has evidence."""
    batch, root = Round(agents, 0, 1), f"{shape}-{os.urandom(4).hex()}"
    names = [f"{root}/{index}" for index in range(size)]
    cited, leaf = set(names[::-10]), names[-1]
    levels = [[name] for name in names] if shape == "deep" else [names]
    terms = {"scope": SCOPE, "max_hops": 1000}
    await batch.hand("desk", "payer", [root], **terms)
    terms["brief"] = lambda name: with_evidence(name) if name in cited else brief(name)
    for [parent, *_], level in zip([[root], *levels], levels, strict=False):
        await batch.hand("payer", "payer", level, parent=parent, parent_epoch=1, **terms)
    effect = {"epoch": 1, "key": "refund", "action": "pay.refund", "object": "order/1", "args": 1}
    asked = await batch.each("payer", "effect", [leaf], "approval_required", **effect)
    await batch.each("boss", "approve", [leaf], key="refund", digest=asked[leaf].digest)
    await batch.each("payer", "effect", [leaf], **effect)
    done = await batch.each("payer", "effect_result", [leaf], key="refund", status="done")
    admin, all_open = agents["admin"], done[leaf].seq
    auditor = Auditor(admin)

    async def medians(calls):
        return {name: (await timed(call, repeats))["median_ms"] for name, call in calls.items()}

    def show(name):
        return lambda: admin.query(ShowQuery(name), HandoffView)

    def show_at(name):
        return lambda: auditor.ask(ShowAt(name, all_open), HandoffView)

    times = await medians({"show_open_root": show(root), "show_open_leaf": show(leaf)})
    for level in reversed([[root], *levels]):
        await batch.each("payer", "complete", level, epoch=1, result="done")
    return times | await medians(
        {
            "show_closed_root": show(root),
            "show_closed_leaf": show(leaf),
            "show_root_at": show_at(root),
            "show_leaf_at": show_at(leaf),
            "why_result": lambda: auditor.why(root),
            "why_effect": lambda: auditor.why(root, effect="refund"),
            "why_claim": lambda: auditor.why(root, claim=leaf),
        }
    )


async def large_cases(service, options):
    """`growth` is the most that any time grew over the size's growth: up to 1 is linear."""
    report = {}
    async with everyone(service) as agents:
        for shape, size in {"deep": options.depth, "wide": options.width}.items():
            if size >= SMALLER:
                small = await large_case(agents, shape, size // SMALLER, options.repeats)
                large = await large_case(agents, shape, size, options.repeats)
                growth = max(large[name] / small[name] for name in large) / SMALLER
                report[shape] = {"size": size, "growth": round(growth, 2)}
                report[shape] |= {"ms": large, "quarter_size_ms": small}
    return report


async def runaway(service, auditor, sql):
    """Handoffs are made one at a time for as long as the query runs."""
    async with service.agent("desk") as desk, service.agent("clerk") as clerk:
        batch = Round({"desk": desk, "clerk": clerk}, "", 0)
        started, latencies = time.perf_counter(), []
        query = asyncio.create_task(auditor.sql(sql))
        while not query.done():
            batch.number = os.urandom(8).hex()
            before = time.perf_counter()
            await batch.plain()
            latencies.append((time.perf_counter() - before) * 1000)
            await asyncio.wait([query], timeout=0.02)
    stopped = time.perf_counter()
    assert isinstance(query.exception(), Refused), "the runaway query was not stopped"
    # If the projector has to end, it does so just after its refusal.
    longest_wait = 0
    while (before := time.perf_counter()) < stopped + 1:
        await auditor.sql("SELECT count(*) FROM events")
        longest_wait = max(longest_wait, time.perf_counter() - before)
    return {
        "refusal": str(query.exception()),
        "stopped_after_s": round(stopped - started, 2),
        "next_queries_waited_s": round(longest_wait, 2),
        "handoffs_meanwhile": len(latencies),
        "handoff_p50_ms": round(statistics.median(latencies), 1),
        "handoff_max_ms": round(max(latencies), 1),
    }


def ledger_commands(service, scratch):
    seconds, export = {}, scratch / "export.jsonl"
    restore = ["restore", export, "--keys", scratch / "keys", "--data", scratch / "restored"]
    # Before the export, as in a real backup.
    for folder in ("keys", "agents"):
        shutil.copytree(service.folder / folder, scratch / "keys" / folder)
    for arguments in (["rebuild"], ["export", export], ["verify", export], restore):
        started = time.perf_counter()
        service.cli(*map(str, arguments)).check_returncode()
        seconds[f"{arguments[0]}_s"] = round(time.perf_counter() - started, 1)
    return seconds | {"export_bytes": export.stat().st_size}


async def measure(service, options):
    async with service.agent(timeout=120) as admin:
        auditor = Auditor(admin)
        report = await ask_all(auditor, options.repeats)
        if options.runaway:
            report["runaway"] = {k: await runaway(service, auditor, q) for k, q in RUNAWAYS.items()}
    return report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--data", type=Path, help="keep the workspace in this folder")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--depth", type=int, default=1000, help="of the deep case; 0 for none")
    parser.add_argument("--width", type=int, default=10_000, help="of the wide case; 0 for none")
    switch = {"action": argparse.BooleanOptionalAction, "default": True}
    parser.add_argument("--console", **switch, help="time the console's pages")
    parser.add_argument("--runaway", **switch, help="run two queries into their limits")
    parser.add_argument("--export", **switch, help="time rebuild, export, verify and restore")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="batonlog-") as scratch,
        Service((options.data or Path(scratch, "data")).absolute()) as service,
    ):
        for name, roles in AGENTS.items():
            if not service.workspace.creds_path(name).exists():
                service.add(name, roles=roles)
        started = time.perf_counter()
        uvloop.run(fill(service, options.events))
        with service.blocking_agent() as admin:
            report = console.count_when_projected(admin)
        report["fill_s"] = round(time.perf_counter() - started, 1)
        pages = console.measure(service, options.repeats) if options.console else None
        report |= uvloop.run(measure(service, options)) | {"console": pages}
        if options.export:
            report |= ledger_commands(service, Path(scratch))
        report |= uvloop.run(large_cases(service, options))
    print(json.dumps(report))


if __name__ == "__main__":
    main()
