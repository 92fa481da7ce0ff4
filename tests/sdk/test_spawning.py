"""Children are a background group of their parent's terminal, which must not stop them."""

import os
import subprocess
import sys

import pytest

ON_A_TERMINAL = """
import os, sys, termios
from batonlog.spawning import spawn

os.login_tty(os.dup(0))
settings = termios.tcgetattr(0)
settings[3] |= termios.TOSTOP
termios.tcsetattr(0, termios.TCSANOW, settings)
sys.platform = sys.argv[1]
child = spawn(["sh", "-c", "echo a log line >&2; read answer </dev/tty; exit 7"])
_, status = os.waitpid(child.pid, os.WUNTRACED)
if os.WIFSTOPPED(status):
    child.kill()
os._exit(os.WEXITSTATUS(status))
"""


@pytest.mark.parametrize("platform", sorted({sys.platform, "darwin"}))
def test_a_child_that_touches_the_terminal_is_not_stopped(platform):
    ours, theirs = os.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "rb") as terminal:
        command = [sys.executable, "-c", ON_A_TERMINAL, platform]
        assert subprocess.run(command, stdin=terminal, timeout=60).returncode == 7
        assert b"a log line" in screen.read(1000)
