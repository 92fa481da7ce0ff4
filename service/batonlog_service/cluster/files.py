"""What `cluster init` writes: a folder for each node, and the first workspace."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from batonlog.credentials import ca_path
from batonlog_service.broker.config import server_config
from batonlog_service.endpoints import LOOPBACK, Endpoint
from batonlog_service.workspace import Fatal, Workspace, write_private

NODE_NAMES = ("nats-1", "nats-2", "nats-3")
CONFIG_NAME = "nats.conf"
CLIENT_PORT = 4222
# Above a node's client port, as in NATS's own 4222, 6222 and 8222.
ROUTE_OFFSET, MONITOR_OFFSET = 2000, 4000


def init_cluster(
    folder: Path, workspace: Workspace, nodes: Sequence[Endpoint], tls: bool = False
) -> bool:
    """Returns False, having changed nothing, if this very cluster is there already."""
    _check_nodes(nodes)
    tls = tls or not all(node.is_loopback for node in nodes)
    urls = [f"{'tls' if tls else 'nats'}://{node}" for node in nodes]
    if workspace.broker_folder.exists() or workspace.settings.urls not in ([], urls):
        raise Fatal(
            f"{workspace.folder} has a broker already; name a new folder with --data. "
            "To move a ledger into a cluster, see docs/cluster.md"
        )
    if workspace.settings.urls:
        return False
    if workspace.settings_path.exists():
        raise Fatal(f"{workspace.settings_path} would be overwritten; move it away first")
    for name in NODE_NAMES:
        if (folder / name / CONFIG_NAME).exists():
            raise Fatal(
                f"{folder / name} belongs to a cluster already; "
                "`batonlog cluster add` puts another workspace on it"
            )
    workspace.create()
    password = os.urandom(24).hex()
    for name, node in zip(NODE_NAMES, nodes, strict=True):
        config = _node_config(workspace, name, node, nodes, password, tls)
        write_private(folder / name / CONFIG_NAME, config.encode())
    if tls:
        _write_certificates(folder, workspace, nodes)
    _point_at(workspace, urls, len(nodes))
    return True


def add_workspace(workspace: Workspace, beside: Workspace) -> None:
    """The new one has accounts of its own, so neither sees the other's subjects or streams."""
    if not beside.settings.urls:
        raise Fatal(f"{beside.folder} is not on a cluster; `batonlog cluster init` makes one")
    if workspace.seeds_path.exists() or workspace.settings_path.exists():
        raise Fatal(f"{workspace.folder} is a workspace already")
    workspace.create(sharing_broker_with=beside)
    if (authority := ca_path(beside.folder)).exists():
        write_private(ca_path(workspace.folder), authority.read_bytes())
    _point_at(workspace, beside.settings.urls, beside.settings.replicas)


def _check_nodes(nodes: Sequence[Endpoint]) -> None:
    if len(nodes) != len(NODE_NAMES):
        raise Fatal(f"a cluster has {len(NODE_NAMES)} nodes, not {len(nodes)}")
    if len({node.is_loopback for node in nodes}) > 1:
        raise Fatal("a node on loopback can't be reached by nodes on other hosts")
    if not all(0 < node.port <= 65535 - MONITOR_OFFSET for node in nodes):
        raise Fatal(f"a node's port must be from 1 to {65535 - MONITOR_OFFSET}")
    offsets = (0, ROUTE_OFFSET, MONITOR_OFFSET)
    taken = [Endpoint(node.host, node.port + offset) for node in nodes for offset in offsets]
    if twice := next((place for place in taken if taken.count(place) > 1), None):
        raise Fatal(f"two nodes would listen on {twice}")


def _node_config(
    workspace: Workspace,
    name: str,
    node: Endpoint,
    nodes: Sequence[Endpoint],
    password: str,
    tls: bool,
) -> str:
    """Its paths are relative, so that the folder can be copied to anywhere on the node's host."""
    host = node.host if node.is_loopback else "::" if ":" in node.host else "0.0.0.0"
    routes = [Endpoint(other.host, other.port + ROUTE_OFFSET) for other in nodes if other != node]
    cluster: dict[str, Any] = {
        "name": f"batonlog-{workspace.id}",
        "listen": str(Endpoint(host, node.port + ROUTE_OFFSET)),
        "advertise": str(Endpoint(node.host, node.port + ROUTE_OFFSET)),
        # Clients keep to the URLs that they were given, which are those in the certificates.
        "no_advertise": True,
        "authorization": {"user": "route", "password": password},
        "routes": [f"nats://route:{password}@{route}" for route in routes],
        "ping_interval": "2s",
    }
    config: dict[str, Any] = {
        "server_name": name,
        "listen": str(Endpoint(host, node.port)),
        # It has no login, so it never leaves the host.
        "http": f"{LOOPBACK}:{node.port + MONITOR_OFFSET}",
        "cluster": cluster,
    }
    if tls:
        config["tls"] = {"cert_file": "cert.pem", "key_file": "key.pem", "timeout": 5}
        cluster["tls"] = config["tls"] | {"ca_file": "ca.pem"}
    return server_config(workspace.authority, Path("store"), **config)


def _write_certificates(folder: Path, workspace: Workspace, nodes: Sequence[Endpoint]) -> None:
    from batonlog_service.cluster.certificates import CertificateAuthority

    authority = CertificateAuthority(f"batonlog {workspace.id}")
    for name, node in zip(NODE_NAMES, nodes, strict=True):
        # Loopback too, for a client that comes through a forwarded port.
        certificate, key = authority.issue(name, sorted({node.host, "localhost", LOOPBACK}))
        write_private(folder / name / "cert.pem", certificate)
        write_private(folder / name / "key.pem", key)
        write_private(ca_path(folder / name), authority.pem)
    write_private(ca_path(workspace.folder), authority.pem)


def _point_at(workspace: Workspace, urls: list[str], replicas: int) -> None:
    write_private(workspace.url_path, " ".join(urls).encode())
    settings = f"urls = {json.dumps(urls)}\nreplicas = {replicas}\n"
    write_private(workspace.settings_path, settings.encode())
