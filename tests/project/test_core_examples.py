"""The demo and the examples, set up by the commands in their own docstrings."""

import json
import subprocess
import sys

from batonlog.local_service import BATONLOG, wait_until
from checkout import set_up_example
from working import process


def started(service, name):
    example = set_up_example(service, name)
    return process(service, sys.executable, example, stdout=subprocess.PIPE, text=True)


def test_a_source_that_changes_between_research_and_writing(shared):
    with started(shared, "changing_source.py") as example:
        printed = example.stdout.read()
    assert 'Drafts, not confirmed:\n- "A seat costs 40"' in printed
    assert printed.endswith("Result: A seat costs 45 euros.\n")


def test_a_guarded_refund(shared):
    with started(shared, "guarded_refund.py") as example:
        listing = "approvals", "--as", "controller", "--json"
        [request] = wait_until(lambda: json.loads(shared.cli(*listing).stdout))
        shared.cli(
            "approve", "--as", "controller", "refund-17", "refund", "--digest", request["digest"]
        )
        printed = example.stdout.read()
    assert printed.count("The bank refunds 100 on order/17.") == 1
    assert "Result: {'receipt'" in printed


def test_the_demo():
    done = subprocess.run([*BATONLOG, "demo"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line in (
        "applied, duplicate: true",
        "differs in 'brief.payload.words'",
        'arrives all the same: {"words":500}',
        "claim_unconfirmed",
        "source_changed",
        "asks to pay 999: approval_required",
        "asks to pay 100: go",
        "again: effect_done",
    ):
        assert line in done.stdout


def test_the_benchmark_reports_its_figures():
    done = subprocess.run([*BATONLOG, "bench", "--json", "--seconds", "0.1"], capture_output=True)
    report = json.loads(done.stdout.splitlines()[-1])
    assert report["handoffs"] >= 256 and {"handoffs_per_s", "p50_ms"} <= report.keys()
