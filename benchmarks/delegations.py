"""Replays real delegations twice, then with one instruction changed; and uses them as load.

FILE is gzipped JSON Lines with `run`, `step`, `question`, `to`, `instruction` and `reply`, such as
the "Hand-Crafted" runs of the Who&When data set (mingyin1/Agents_Failure_Attribution, MIT).
"""

import argparse
import gzip
import itertools
import json
import time

from batonlog.threads import run_loop
from batonlog_service.bench import IN_FLIGHT, bench_worker, closed_loop, completed_count
from batonlog_service.scratch import scratch_service

COUNTS = """SELECT (SELECT count(*) FROM handoffs) AS handoffs,
    (SELECT count(*) FROM handoffs WHERE state = 'completed') AS completed,
    (SELECT count(*) FROM conflicts) AS conflicts"""


def replay(service, rows):
    by_author = {"Orchestrator": []}
    for row in rows:
        name = f"run-{row['run']}/step-{row['step']}"
        brief = {"goal": row["question"], "next_step": row["instruction"]}
        offer = {"type": "offer", "to": row["to"], "case": f"run-{row['run']}", "brief": brief}
        by_author["Orchestrator"].append({"id": name, "handoff": name, **offer})
        work = [{"type": "accept"}]
        if row["reply"] is not None:
            work.append({"type": "complete", "epoch": 1, "result": row["reply"]})
        by_author.setdefault(row["to"], []).extend(
            {"id": f"{name}/{event['type']}", "handoff": name, **event} for event in work
        )
    start = time.perf_counter()
    for author, events in by_author.items():
        service.cli("publish", "--as", author, input="\n".join(map(json.dumps, events)))
    seconds = round(time.perf_counter() - start, 2)
    [counts] = json.loads(service.cli("sql", COUNTS, "--format", "json").stdout)
    return counts | {"seconds": seconds}


async def handoffs_per_second(service, rows, seconds=5):
    """As `batonlog bench`, but each brief is another kilobyte of real text."""
    text = " ".join(row["reply"] or "" for row in rows)
    texts = itertools.cycle([text[at : at + 960] for at in range(0, len(text) - 960, 960)])
    service.add("sender", "worker")
    with bench_worker(service):
        async with service.agent("sender") as sender, service.agent() as admin:
            await closed_loop([sender] * 16, 1)
            await completed_count(admin)
            start = time.perf_counter()
            load = await closed_loop([sender] * IN_FLIGHT, seconds, texts=texts)
            await completed_count(admin)
            return round(len(load.durations) / (time.perf_counter() - start))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    with gzip.open(parser.parse_args().file) as file:
        rows = [json.loads(line) for line in file]
    changed = [rows[0] | {"instruction": "Do something else."}, *rows[1:]]
    with scratch_service() as service:
        service.add("Orchestrator", *{row["to"] for row in rows})
        passes = {"first": rows, "second": rows, "one_changed": changed}
        report = {name: replay(service, given) for name, given in passes.items()}
        print(json.dumps(report | {"handoffs_per_s": run_loop(handoffs_per_second(service, rows))}))
