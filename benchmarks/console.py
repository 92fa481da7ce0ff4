"""Times each page of the console over HTTP, against a filled workspace.

`benchmarks/audit.py` fills one. The workspace is served here unless it is running already.
"""

import argparse
import json
import re
import statistics
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import httpx

from batonlog import Refused
from batonlog_service.scratch import Service
from batonlog_service.supervisor import Running
from batonlog_service.web.console.logins import Logins
from batonlog_service.web.console.rendering import url

TARGET_MS = 300
CATCH_UP_SECONDS = 600
LISTS = {
    "overview": "/",
    "handoffs": "/handoffs",
    "handoffs, open": "/handoffs?state=open",
    "search, no match": "/handoffs?q=no+goal+says+this",
    "search, many matches": "/handoffs?q=e",
    "cases": "/cases",
    "effects": "/effects",
    "effects in doubt": "/effects?status=in_doubt",
    "approvals": "/approvals",
    "conflicts": "/conflicts",
    "ledger": "/events",
    "ledger, refusals": "/events?outcome=rejected",
    "sql": "/sql",
    "pulse": "/pulse",
}
# Each query picks the parameters of its page.
DETAILS = {
    "handoffs, half way": ("/handoffs", "SELECT max(seq) // 2 AS before FROM events"),
    "oldest handoff": ("/handoff", "SELECT id FROM handoffs ORDER BY offer_seq LIMIT 1"),
    "brief with sources": ("/handoff", "SELECT handoff AS id FROM log.fact_pinned LIMIT 1"),
    "largest case": ("/case", "SELECT id FROM cases ORDER BY handoffs DESC, id LIMIT 1"),
    "conflict": ("/conflict", "SELECT seq FROM conflicts ORDER BY seq DESC LIMIT 1"),
    "event": ("/event", "SELECT max(seq) // 2 AS seq FROM events"),
    "why an effect": ("/why", "SELECT seq FROM effects ORDER BY seq DESC LIMIT 1"),
    "why a result": ("/why", "SELECT seq FROM results ORDER BY seq DESC LIMIT 1"),
}
QUERY = "SELECT recipient, state, count(*) FROM handoffs GROUP BY ALL"


def count_when_projected(admin):
    sql = "SELECT max(seq) AS events, (SELECT count(*) FROM handoffs) AS handoffs FROM events"
    deadline = time.monotonic() + CATCH_UP_SECONDS
    while True:
        try:
            return admin.sql(sql)[0]
        except Refused as refused:
            if refused.code != "behind" or time.monotonic() > deadline:
                raise


def timed(http, request, repeats):
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        http.send(request).raise_for_status()
        times.append(round((time.perf_counter() - started) * 1000, 1))
    first, *rest = times
    return {"first_ms": first, "median_ms": round(statistics.median(rest), 1), "max_ms": max(rest)}


def measure(service, repeats):
    paths, missing = dict(LISTS), []
    with service.blocking_agent() as admin:
        report = count_when_projected(admin)
        for name, (path, sql) in DETAILS.items():
            if rows := admin.sql(sql):
                paths[name] = url(path, **rows[0])
            else:
                missing.append(name)
    base, pages = service.running.http, {}
    with httpx.Client(base_url=base, timeout=60, trust_env=False) as http:
        http.get(Logins(service.workspace).link(base, "admin"))
        token = re.search(r'name="token" value="(\w+)"', http.get("/approvals").text)[1]
        requests = {name: http.build_request("GET", path) for name, path in paths.items()}
        form = {"token": token, "sql": QUERY}
        requests["sql, run"] = http.build_request("POST", "/sql", data=form)
        for name, request in requests.items():
            pages[name] = timed(http, request, repeats)
            print(f"{name:24}{pages[name]['median_ms']:8.1f} ms", file=sys.stderr)
        http.post("/logout", data={"token": token})
    slowest = max(page["median_ms"] for page in pages.values())
    verdict = {"slowest_median_ms": slowest, "within_target": slowest <= TARGET_MS}
    return report | verdict | {"nothing_to_show": missing, "pages": pages}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the workspace's folder")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    service = Service(options.data.absolute())
    if not service.workspace.seeds_path.exists():
        parser.error(f"{options.data} is not a workspace")
    with nullcontext() if Running.read(service.workspace) else service:
        print(json.dumps(measure(service, max(1, options.repeats))))


if __name__ == "__main__":
    main()
