"""A throwaway PostgreSQL on loopback: memory raised for speed, durability left on."""

import os
import shutil
import signal
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg

from processes import once_up, running, spare_ports

REPORTED = ["server_version", "fsync", "synchronous_commit", "wal_sync_method"]


@asynccontextmanager
async def postgres(peers: Path, scratch: Path) -> AsyncIterator[tuple[str, dict[str, str]]]:
    """Yields the URL, and the settings that show that commits reach the disk."""
    programs, cluster = peers / "conda/bin", scratch / "cluster"
    cluster.mkdir(0o700)
    owner = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to be root.
    if owner:
        shutil.chown(cluster, owner)
        scratch.chmod(0o711)
    initdb = [programs / "initdb", "--username=peer", "--auth=trust", "--encoding=UTF8"]
    subprocess.run(
        [*initdb, "--locale=C", cluster],
        user=owner,
        cwd=cluster,
        stdout=subprocess.DEVNULL,
        check=True,
    )

    (port,) = spare_ports(1)
    settings = {
        "listen_addresses": "127.0.0.1",
        "port": port,
        "unix_socket_directories": "",
        "shared_buffers": "512MB",
        "max_wal_size": "4GB",  # No checkpoint falls within a run.
        "log_min_messages": "fatal",
    }
    flags = [f"--{name}={value}" for name, value in settings.items()]
    url = f"postgresql://peer@127.0.0.1:{port}/postgres"
    # SIGQUIT stops it at once, yet lets it release its shared memory.
    with running(
        programs / "postgres", "-D", cluster, *flags, end=signal.SIGQUIT, user=owner, cwd=cluster
    ):
        connection = await once_up(lambda: asyncpg.connect(url))
        rows = await connection.fetch(
            "SELECT name, setting FROM pg_settings WHERE name = ANY($1)", REPORTED
        )
        await connection.close()
        yield url, dict(rows)
