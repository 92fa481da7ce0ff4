"""Child processes that never outlive their parent, even when it is killed outright."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

_PR_SET_PDEATHSIG = 1
# Where there is no parent-death signal, a shell waits for our end of its input to close.
_WATCH_INPUT = 'exec 9<&0; (read _ <&9; kill -9 $$) >/dev/null 2>&1 & exec "$@"'
# A terminal stops a background group that reads it, or with `stty tostop` one that writes to it.
_IGNORE_TERMINAL = "trap '' TTIN TTOU; "


def spawn(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Call it from a thread that lasts: Linux's signal comes when the spawning thread ends."""
    # Its own group, so that Ctrl-C reaches the parent alone, which stops things in order. Not its
    # own session: Linux shares the processor equally between those, whatever their priorities.
    options |= {"stdin": subprocess.PIPE, "process_group": 0}
    if sys.platform != "linux":
        script = _IGNORE_TERMINAL + _WATCH_INPUT
        return subprocess.Popen(["/bin/sh", "-c", script, "sh", *command], **options)
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def prepare() -> None:
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)

    return subprocess.Popen(command, preexec_fn=prepare, **options)
