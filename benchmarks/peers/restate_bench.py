"""Handoffs as idempotent calls through Restate. Needs Linux, unshare and ip."""

import subprocess
import sys
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

import aiohttp

import harness
from isolation import keep_to_loopback
from processes import HERE, once_up, running, spare_ports
from workload import Document, brief

SETTINGS = """
node-name = "peer"
default-num-partitions = {partitions}
log-filter = "error"
disable-prometheus = true
disable-telemetry = true

listen-mode = "tcp"
advertised-host = "127.0.0.1"
bind-ip = "127.0.0.1"
bind-port = {node}

ingress.bind-address = "127.0.0.1:{ingress}"
admin.bind-address = "127.0.0.1:{admin}"
admin.disable-web-ui = true

log-server.rocksdb-disable-wal-fsync = false
"""
# HTTP/2 lets Restate stream to the worker instead of making a request for each step.
GRANIAN = "--interface=asginl --http=2 --no-ws --loop=uvloop --host=127.0.0.1 --log-level=error"


@asynccontextmanager
async def peer(args: Namespace, scratch: Path) -> AsyncIterator[harness.Started]:
    (server,) = args.peers.glob("npm/node_modules/@restatedev/restate-server-*/bin/restate-server")
    node, ingress, admin, worker = spare_ports(4)
    settings = scratch / "settings.toml"
    settings.write_text(
        f'base-dir = "{scratch}/store"'
        + SETTINGS.format(partitions=args.partitions, node=node, ingress=ingress, admin=admin)
    )
    granian = [sys.executable, "-m", "granian", *GRANIAN.split(), f"--port={worker}"]
    call = f"http://127.0.0.1:{ingress}/Worker/take"

    async def register() -> None:
        where = {"uri": f"http://127.0.0.1:{worker}"}
        (await http.post(f"http://127.0.0.1:{admin}/deployments", json=where)).release()

    async def handoff(name: str, sent: Document) -> Document:
        async with http.post(call, json=sent, headers={"idempotency-key": name}) as reply:
            return await reply.json()

    with (
        running(server, "--no-logo", "--config-file", settings, cwd=scratch),
        running(*granian, "restate_worker:app", cwd=HERE),
    ):
        unlimited = aiohttp.TCPConnector(limit=0)  # The default would cap us at 100 in flight.
        async with aiohttp.ClientSession(connector=unlimited, raise_for_status=True) as http:
            await once_up(register)
            await once_up(lambda: handoff("first", brief()))
            facts = {
                "server": subprocess.check_output([server, "--version"], text=True).strip(),
                "sdk": version("restate-sdk"),
                "partitions": args.partitions,
            }
            yield handoff, facts


if __name__ == "__main__":
    # The server looks for a newer release whenever it starts, and no setting stops that.
    keep_to_loopback()
    parser = harness.options(__doc__)
    parser.add_argument("--partitions", type=int, default=1)
    harness.main(peer, parser.parse_args())
