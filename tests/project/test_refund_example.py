"""examples/refund, run as its README says."""

import os
import subprocess

from checkout import EXAMPLES, with_batonlog_on_path

SCRIPT = EXAMPLES / "refund" / "run.sh"


def test_a_case_passes_a_program_a_killed_agent_and_a_person():
    done = subprocess.run(
        ["sh", SCRIPT], env=with_batonlog_on_path(os.environ), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "assessor: looking at the lamp, attempt 2" in lines
    assert '{"refund":20.0}' in lines
    assert "The lamp is scratched, as the customer says" in done.stdout
    assert '{"granted":20}' in lines
    assert "batonlog-router lease_lapsed" in lines
    assert lines[-2:] == ["assessor accepted", "batonlog-router completed"]
