"""Chromium for the console's tests: `BATONLOG_CHROMIUM`, or the one on PATH."""

import os
import shutil

import pytest

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def launch(playwright):
    names = filter(None, [os.environ.get("BATONLOG_CHROMIUM"), "chromium", "chromium-browser"])
    if (path := next(filter(None, map(shutil.which, names)), None)) is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("no Chromium: install it, or name it in BATONLOG_CHROMIUM")
    return playwright.chromium.launch(executable_path=path, args=_QUIET)
