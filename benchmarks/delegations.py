"""Replays real delegations twice, then once more with one instruction changed.

FILE is gzipped JSON Lines with `run`, `step`, `question`, `to`, `instruction` and `reply`, such as
the "Hand-Crafted" runs of the Who&When data set (mingyin1/Agents_Failure_Attribution, MIT).
"""

import argparse
import gzip
import json
import time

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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    with gzip.open(parser.parse_args().file) as file:
        rows = [json.loads(line) for line in file]
    changed = [rows[0] | {"instruction": "Do something else."}, *rows[1:]]
    with scratch_service() as service:
        service.add("Orchestrator", *{row["to"] for row in rows})
        passes = {"first": rows, "second": rows, "one_changed": changed}
        print(json.dumps({name: replay(service, given) for name, given in passes.items()}))
