"""Setting up and running the NATS nodes of a cluster."""

from pathlib import Path

import click

from batonlog_service.cli.common import data_option
from batonlog_service.cluster import files
from batonlog_service.cluster.node import become_node
from batonlog_service.endpoints import Endpoint
from batonlog_service.workspace import Workspace

_FOLDER = click.Path(file_okay=False, path_type=Path)
_ON_THIS_MACHINE = [f"127.0.0.1:{files.CLIENT_PORT + index}" for index in range(3)]


@click.group()
def cluster() -> None:
    """Run on three NATS nodes, so that any one machine may fail."""


@cluster.command()
@click.argument("folder", type=_FOLDER)
@click.option(
    "--node",
    "hosts",
    multiple=True,
    default=_ON_THIS_MACHINE,
    metavar="HOST[:PORT]",
    help="Three times: where clients and the other nodes reach a node. Routes use PORT+2000, "
    "and monitoring PORT+4000. [default: loopback, ports 4222 to 4224]",
)
@click.option("--tls", is_flag=True, help="On loopback too. Off loopback it is always on.")
@data_option
def init(folder: Path, hosts: tuple[str, ...], tls: bool, data: str | None) -> None:
    """Write three nodes' folders into FOLDER, and make a workspace that uses them."""
    try:
        nodes = [Endpoint.parse(host, files.CLIENT_PORT) for host in hosts]
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--node") from None
    workspace = Workspace(data)
    if not files.init_cluster(folder, workspace, nodes, tls):
        click.echo(f"{workspace.folder} is on this cluster already; nothing was changed")
        return
    for name, node in zip(files.NODE_NAMES, nodes, strict=True):
        click.echo(f"on {node.host}: batonlog cluster node {folder / name}")
    click.echo(f"then: batonlog serve --data {workspace.folder}, or each `batonlog role`")


@cluster.command()
@click.argument("folder", type=_FOLDER)
def node(folder: Path) -> None:
    """Run the NATS node whose folder this is."""
    become_node(folder)


@cluster.command()
@click.argument("folder", type=_FOLDER)
@data_option
def add(folder: Path, data: str | None) -> None:
    """Make FOLDER another workspace on the cluster that this workspace uses."""
    files.add_workspace(workspace := Workspace(folder), beside=Workspace(data))
    click.echo(f"made {workspace.folder}; run it with `batonlog serve --data {folder}`")
