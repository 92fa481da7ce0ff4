"""How fast the eventsourcing library rebuilds handoffs from their events in SQLite.

A yardstick for replay only: it is one process, and hands nothing to anyone.
"""

import itertools
import json
import sqlite3
import tempfile
from importlib.metadata import version
from time import perf_counter

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

import harness
from workload import Document, answer, brief

STORED = 2000
EVENTS_EACH = 3


class Handoff(Aggregate):
    @event("Offered")
    def __init__(self, brief: Document) -> None:
        self.brief = brief

    @event("Accepted")
    def accept(self, holder: str) -> None:
        self.holder = holder

    @event("Completed")
    def complete(self, result: Document) -> None:
        self.result = result


def replay_rate(store: Application, seconds: float) -> float:
    result = answer(brief())
    handoffs = [Handoff(brief()) for _ in range(STORED)]
    for handoff in handoffs:
        handoff.accept("worker")
        handoff.complete(result)
        store.save(handoff)

    ids = itertools.cycle([handoff.id for handoff in handoffs])
    rebuilt, opened = 0, perf_counter()
    while (elapsed := perf_counter() - opened) < seconds:
        if store.repository.get(next(ids)).result != result:
            raise RuntimeError("a handoff was rebuilt with a wrong result")
        rebuilt += 1
    return rebuilt * EVENTS_EACH / elapsed


if __name__ == "__main__":
    args = harness.options(__doc__).parse_args()
    with tempfile.TemporaryDirectory(prefix="peer-") as scratch:
        store = Application(
            env={"SQLITE_DBNAME": f"{scratch}/db", "PERSISTENCE_MODULE": "eventsourcing.sqlite"}
        )
        report = {
            "replayed_events_per_s": round(replay_rate(store, args.seconds)),
            "eventsourcing": version("eventsourcing"),
            "sqlite": sqlite3.sqlite_version,
        }
        store.close()
    print(json.dumps(report))
