"""How soon a change to a source holds for all who cite it; and how fast documents move."""

import argparse
import asyncio
import json
import os
import time

from batonlog import Brief, Source
from batonlog.threads import run_loop
from batonlog_events.limits import MIB
from batonlog_service.scratch import scratch_service


async def source_change(ann, bo, admin, count):
    brief = Brief("Quote", "Read the prices", sources=[Source("db://prices", "1")])
    for start in range(0, count, 1000):
        names = range(start, min(count, start + 1000))
        await asyncio.gather(*(ann.offer("bo", brief, id=f"h{n}") for n in names))
        await bo.apply({"type": "accept", "max": 1000})
    await admin.sql("SELECT 1")
    told, everyone_told = set(), asyncio.Event()

    def on_push(push):
        told.update(name for alert in push.alerts for name in alert.handoffs)
        if len(told) == count:
            everyone_told.set()

    (await bo.connect())[0].on_push.append(on_push)
    start = time.perf_counter()
    await admin.apply({"type": "source", "uri": "db://prices", "version": "2"})
    last = {"type": "complete", "handoff": f"h{count - 1}", "epoch": 1, "result": 1}
    assert (await bo.publish(last)).code == "source_changed"
    await asyncio.wait_for(everyone_told.wait(), 60)
    return round((time.perf_counter() - start) * 1000)


async def main(service, options):
    service.add("ann", "bo")
    async with service.agent("ann") as ann, service.agent("bo") as bo, service.agent() as admin:
        report = {"refused_and_all_told_ms": await source_change(ann, bo, admin, options.handoffs)}
        content, start = os.urandom(options.document_mib * MIB), time.perf_counter()
        await ann.put_document("large", content, case="documents")
        middle = time.perf_counter()
        assert await ann.read_document("large", case="documents") == content
        report["upload_mib_per_s"] = round(options.document_mib / (middle - start))
        report["download_mib_per_s"] = round(options.document_mib / (time.perf_counter() - middle))
    return report


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--handoffs", type=int, default=100_000)
    parser.add_argument("--document-mib", type=int, default=256)
    options = parser.parse_args()
    with scratch_service() as service:
        print(json.dumps(run_loop(main(service, options))))
