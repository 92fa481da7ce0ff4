"""Runs one NATS node from its folder."""

import fcntl
import os
from pathlib import Path
from typing import NoReturn

from batonlog_service.broker.embedded import require_server
from batonlog_service.cluster.files import CONFIG_NAME
from batonlog_service.workspace import Fatal


def become_node(folder: Path) -> NoReturn:
    """Replaces this process with nats-server, which goes on holding the folder's lock."""
    if not (folder / CONFIG_NAME).is_file():
        raise Fatal(f"{folder} has no {CONFIG_NAME}; name a folder that `cluster init` wrote")
    server = require_server()
    os.chdir(folder)
    lock = os.open("lock", os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        # Two servers on one store would both start, and one's records would vanish.
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Fatal(f"another node is running from {folder}") from None
    os.set_inheritable(lock, True)
    os.execv(server, [str(server), "-c", CONFIG_NAME])
