"""The checkout's own files, and running its snippets and examples as a reader would."""

import os
import re
import shlex
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
DOCS, EXAMPLES = ROOT / "docs", ROOT / "examples"


def with_batonlog_on_path(env):
    return env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"}


def set_up_example(service, name):
    """Runs the commands in the example's docstring, and returns its path."""
    for command in re.findall(r"^    batonlog (.*)", (EXAMPLES / name).read_text(), re.M):
        assert (done := service.cli(*shlex.split(command))).returncode == 0, done.stderr
    return EXAMPLES / name
