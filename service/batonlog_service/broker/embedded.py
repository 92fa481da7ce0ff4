"""The nats-server of a workspace that has no cluster."""

import sys
from pathlib import Path

from batonlog_events.limits import MIB
from batonlog_service.broker.binary import find_server
from batonlog_service.broker.config import server_config
from batonlog_service.workspace import Workspace, write_private


def require_server() -> Path:
    return find_server(lambda message: print(message, file=sys.stderr, flush=True))


def configure_broker(server: Path, workspace: Workspace, listen: str) -> list[str]:
    """Writes the broker's configuration, and returns the command that runs it."""
    folder = workspace.broker_folder
    # By default the log grows without limit, by a line for each login that is refused.
    config = server_config(
        workspace.authority, folder, listen=listen, logfile_size_limit=16 * MIB, logfile_max_num=2
    )
    write_private(path := folder / "nats.conf", config.encode())
    return [str(server), "-c", str(path), "-l", str(folder / "nats.log")]
