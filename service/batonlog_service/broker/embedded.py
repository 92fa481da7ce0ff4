"""The nats-server of a workspace that has no cluster."""

import sys
from pathlib import Path

from batonlog_service.broker.binary import find_server
from batonlog_service.broker.config import server_config
from batonlog_service.broker.unavailable import ServerUnavailable
from batonlog_service.workspace import Fatal, Workspace, write_private


def require_server() -> Path:
    try:
        return find_server(lambda message: print(message, file=sys.stderr, flush=True))
    except ServerUnavailable as error:
        raise Fatal(str(error)) from None


def configure_broker(server: Path, workspace: Workspace, listen: str) -> list[str]:
    """Writes the broker's configuration, and returns the command that runs it."""
    folder = workspace.broker_folder
    config = server_config(workspace.authority, folder, listen=listen)
    write_private(path := folder / "nats.conf", config.encode())
    return [str(server), "-c", str(path), "-l", str(folder / "nats.log")]
