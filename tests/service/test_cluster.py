"""Three real nodes. The aggregators run in the test's own loop, except where one is killed."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager, suppress

import pytest
from click.testing import CliRunner
from cryptography import x509

from batonlog import Revoked
from batonlog.link import Link, NoAnswer, NoResponders
from batonlog_service.aggregator.report import reports
from batonlog_service.cli import main
from batonlog_service.cluster.files import add_workspace
from batonlog_service.cluster.local import LocalCluster
from batonlog_service.workspace import Workspace
from rig import Harness, source

HOSTS = ["--node", "a.example", "--node", "10.0.0.2:5000", "--node", "[fd00::3]"]
HALTING = {"Nats-Expected-Last-Msg-Id": "wrong"}


def init(folder, *options, data="workspace"):
    arguments = ["cluster", "init", str(folder), "--data", str(folder / data), *options]
    return CliRunner().invoke(main, arguments)


def test_init_turns_on_tls_off_loopback(tmp_path):
    assert init(tmp_path, *HOSTS).exit_code == 0
    settings = Workspace(tmp_path / "workspace").settings
    assert settings.urls == ["tls://a.example:4222", "tls://10.0.0.2:5000", "tls://[fd00::3]:4222"]
    assert settings.replicas == 3
    for node, host in (("nats-1", "a.example"), ("nats-2", "10.0.0.2"), ("nats-3", "fd00::3")):
        config = json.loads((tmp_path / node / "nats.conf").read_text())
        assert config["jetstream"]["sync_interval"] == "always"
        assert config["tls"] and config["cluster"]["tls"]["ca_file"]
        assert config["http"].startswith("127.0.0.1:")
        certificate = x509.load_pem_x509_certificate((tmp_path / node / "cert.pem").read_bytes())
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        assert host in [str(name.value) for name in names]
    assert not [
        path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_mode & 0o77
    ]


def test_init_never_overwrites(tmp_path):
    init(tmp_path)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert "nothing was changed" in init(tmp_path).output
    assert "has a broker already" in init(tmp_path, *HOSTS).output
    assert "belongs to a cluster already" in init(tmp_path, data="other").output
    assert files == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("a b", "3 nodes, not 2"),
        ("a a b", "two nodes would listen on a:4222"),
        ("a:4222 a:6222 b", "two nodes would listen on a:6222"),
        ("localhost a b", "loopback"),
        ("a:65000 b c", "port must be"),
        ('a"b c d', "is not HOST"),
    ],
)
def test_init_names_what_is_wrong(tmp_path, nodes, cause):
    done = init(tmp_path, *(f"--node={node}" for node in nodes.split()))
    assert done.exit_code and cause in done.output and not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    root = tmp_path_factory.mktemp("cluster")
    with LocalCluster(root, aggregators=0, projectors=0, tls=True) as cluster:
        yield cluster


@asynccontextmanager
async def workspace_on(cluster, folder):
    add_workspace(Workspace(folder), beside=cluster.workspace)
    harness = Harness(folder)
    try:
        await harness.start()
        yield harness
    finally:
        await harness.close()


async def test_a_node_demands_tls_and_keeps_its_store_to_itself(cluster):
    port = cluster.endpoints["nats-1"].port
    async with asyncio.timeout(60):
        while True:
            with suppress(ConnectionRefusedError):
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
                break
            await asyncio.sleep(0.1)
    assert json.loads((await reader.readline())[5:])["tls_required"]
    with pytest.raises(ssl.SSLCertVerificationError):
        await writer.start_tls(ssl.create_default_context(), server_hostname="localhost")
    done = cluster.cli("cluster", "node", str(cluster.root / "nats-1"))
    assert done.returncode == 1 and "another node is running" in done.stderr


async def test_workspaces_on_one_cluster_do_not_see_each_other(cluster, tmp_path):
    async with (
        workspace_on(cluster, tmp_path / "ours") as ours,
        workspace_on(cluster, tmp_path / "theirs") as theirs,
    ):
        jetstream, overheard = await ours.jetstream(), []
        jetstream.link.listen(f"{theirs.subjects.prefix}.>", lambda *got: overheard.append(got))
        await jetstream.link.flush()
        for harness, version in ((ours, "1"), (theirs, "2")):
            verdict = await (await harness.agent()).publish(source("same", version=version))
            assert (verdict.outcome, verdict.duplicate) == ("applied", False)
        streams = (await jetstream.call("STREAM.NAMES"))["streams"]
        assert sorted(streams) == [ours.subjects.intake_stream, ours.subjects.ledger_stream]
        assert (await ours.intake())["config"]["num_replicas"] == 3
        assert not overheard
        jetstream.link.stop_listening(f"{theirs.subjects.prefix}.>")
        with pytest.raises(NoResponders):
            await jetstream.link.request(theirs.subjects.ledger, b"forged", 30)


async def test_a_halted_intake_is_replaced_and_a_second_offence_locks_out(cluster, tmp_path):
    async with workspace_on(cluster, tmp_path / "workspace") as rig:
        vandal, good = await rig.raw("vandal"), await rig.agent("good")
        await rig.stop()
        for number in range(5):
            await good.store(source(number))
        await rig.store(vandal, [source("poison")], HALTING)
        await rig.start()
        await good.publish(source(5), timeout=120)
        with suppress(NoAnswer):
            await rig.store(vandal, [source("poison")], HALTING)
        await good.publish(source(6), timeout=120)
        assert await rig.ids_of("good") == list("0123456")
        [report] = await reports((await rig.jetstream()).link, rig.workspace)
        assert report.intake_replacements == 2
        with pytest.raises(Revoked):
            await Link(vandal.where).open(patience=30)


async def test_verdicts_go_on_when_the_leaders_die(cluster):
    cluster.aggregators = ["aggregator-1", "aggregator-2"]
    for name in cluster.aggregators:
        cluster.launch(name)
    for name in cluster.aggregators:
        cluster.wait_ready(name)
    async with cluster.agent(timeout=120) as admin:
        verdicts = [await admin.publish(source(0))]
        cluster.kill(cluster.leading_aggregator())
        verdicts.append(await admin.publish(source(1)))
        cluster.kill(node := cluster.leading_node())
        verdicts.append(await admin.publish(source(2)))
        cluster.launch(node)
        for number, verdict in enumerate(verdicts):
            again = await admin.publish(source(number))
            assert (again.seq, again.duplicate) == (verdict.seq, True)
