"""The examples of the HTTP and MCP doors, run as their headers say."""

import json
import subprocess
import sys

from checkout import EXAMPLES, with_batonlog_on_path


def output_of(service, *command):
    env = with_batonlog_on_path(service.env) | {"no_proxy": "127.0.0.1"}
    return subprocess.check_output(command, env=env, text=True)


def test_the_curl_example(shared):
    lines = output_of(shared, "sh", EXAMPLES / "http_curl.sh", shared.running.http).splitlines()
    first, repeat, inbox, accepted, _, ended = map(json.loads, lines[-6:])
    assert repeat == first | {"duplicate": True}
    assert inbox[0]["handoff"] == "curl-report" and accepted["go"]
    assert (ended["state"], ended["result"]) == ("completed", {"words": 512})


def test_the_mcp_example(shared):
    shared.add("mcp-lead", "mcp-coder")
    output = output_of(shared, sys.executable, EXAMPLES / "mcp_client.py")
    assert "Brief from mcp-lead (verified by signature)" in output
    assert output.endswith("result: fixed\n")
