"""The check of the import rules passes what is allowed, and fails on each kind of breach."""

import subprocess
import sys

import pytest

from checkout import ROOT

CHECK = ROOT / ".ci/check_imports.py"
EVENTS, CLIENT = "events/batonlog_events", "client/batonlog"
PROJECTIONS, SERVICE = "projections/batonlog_projections", "service/batonlog_service"
ALLOWED = {
    EVENTS: "import hashlib, msgspec.json\nfrom . import time\nfrom batonlog_events import x",
    CLIENT: "import asyncio, batonlog_events, batonlog.agent",
    PROJECTIONS: "import duckdb, batonlog_events",
    SERVICE: "import batonlog, batonlog_events, batonlog_projections",
}


@pytest.fixture
def checkout(tmp_path):
    for folder, source in ALLOWED.items():
        (tmp_path / folder / "inner").mkdir(parents=True)
        (tmp_path / folder / "__init__.py").write_text(source)
    return tmp_path


def check(checkout):
    return subprocess.run([sys.executable, CHECK, checkout], capture_output=True, text=True)


def test_allowed_imports_pass(checkout):
    assert check(checkout).returncode == 0


@pytest.mark.parametrize(
    ("folder", "statement"),
    [
        (EVENTS, "import batonlog"),
        (EVENTS, "import json, time"),
        (EVENTS, "from os.path import exists"),
        (CLIENT, "from batonlog_service.cli import main"),
        (CLIENT, "import batonlog_projections as audit"),
        (CLIENT, "import duckdb"),
        (PROJECTIONS, "from batonlog import Agent"),
    ],
)
def test_a_breach_fails_and_is_located(checkout, folder, statement):
    (checkout / folder / "inner/bad.py").write_text(f"def later():\n    {statement}\n")
    result = check(checkout)
    assert result.returncode == 1
    assert result.stdout.startswith(f"{folder}/inner/bad.py:2: ")


def test_a_moved_package_does_not_pass_unchecked(checkout):
    (checkout / CLIENT).rename(checkout / "elsewhere")
    result = check(checkout)
    assert result.returncode == 1
    assert CLIENT in result.stdout
