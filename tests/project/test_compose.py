"""compose.yaml: Docker's own tool reads it, and its commands run here as local processes."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
import yaml

from batonlog.local_service import BATONLOG, wait_until
from batonlog.spawning import spawn
from batonlog_service.cluster.files import MONITOR_OFFSET, NODE_NAMES
from batonlog_service.cluster.local import free_nodes
from batonlog_service.scratch import Service
from checkout import ROOT

SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]


def test_docker_compose_accepts_the_file():
    if (compose := shutil.which("docker-compose")) is None:
        assert os.environ.get("CI") != "true", "CI must have docker-compose on PATH"
        pytest.skip("docker-compose is not on PATH")
    command = [compose, "--file", ROOT / "compose.yaml", "config", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not done.stderr
    services = json.loads(done.stdout)["services"]
    assert services.keys() == SERVICES.keys()
    for name, service in services.items():
        assert service["command"] == shlex.split(SERVICES[name]["command"])
        assert service["volumes"] and (name == "init" or service["healthcheck"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))


def test_the_image_gets_what_it_is_built_from_and_owns_its_volumes():
    dockerfile = (ROOT / "Dockerfile").read_text()
    copies = [line.split()[1:-1] for line in dockerfile.splitlines() if line.startswith("COPY")]
    copied = {name for names in copies if not names[0].startswith("--from") for name in names}
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    assert copied == {line[1:] for line in lines if line.startswith("!")}
    assert all((ROOT / name).exists() for name in copied)
    mounts = {
        volume.split(":")[1] for service in SERVICES.values() for volume in service["volumes"]
    }
    assert mounts <= set(dockerfile.split())


class Deployment(Service):
    """Volumes become folders, and host names and ports become places on loopback."""

    def __init__(self, root):
        super().__init__(root / "data")
        self.root, self.nodes = root, dict(zip(NODE_NAMES, free_nodes(), strict=True))
        self.processes, self._stack = {}, ExitStack()

    def start(self):
        for name, service in SERVICES.items():
            for needed in service.get("depends_on", ()):
                wait_until(lambda needed=needed: self.is_healthy(needed))
            command = [self._local(word) for word in shlex.split(service["command"])]
            # Loopback by itself would go without.
            command += ["--tls"] * (name == "init")
            with (self.root / f"{name}.log").open("wb") as log:
                env = self.env | service["environment"]
                process = spawn([*BATONLOG, *command], env=env, stdout=subprocess.PIPE, stderr=log)
            self.processes[name] = self._stack.enter_context(process)
            self._stack.callback(process.kill)

    def stop(self):
        self._stack.close()

    def _local(self, word):
        if word.startswith("/cluster"):
            return f"{self.root}{word}"
        return "127.0.0.1:0" if word.endswith(":8642") else str(self.nodes.get(word, word))

    def is_healthy(self, name):
        process = self.processes[name]
        if name == "init":
            return process.wait() == 0
        assert process.poll() is None, (self.root / f"{name}.log").read_text()
        _, _, *check, url = SERVICES[name]["healthcheck"]["test"]
        if name in self.nodes:
            url = url.replace(":8222", f":{self.nodes[name].port + MONITOR_OFFSET}")
        else:
            if not hasattr(process, "place"):
                process.place = process.stdout.readline().decode().split()[2]
            url = url.replace("http://127.0.0.1:8642", process.place)
        return subprocess.run([sys.executable, *check, url], capture_output=True).returncode == 0


def test_its_commands_make_a_working_cluster(tmp_path):
    deployment = Deployment(tmp_path)
    try:
        deployment.start()
        for name in ("aggregator-2", "projector", "router", "console"):
            wait_until(lambda name=name: deployment.is_healthy(name))
        with deployment.blocking_agent() as admin:
            assert admin.publish({"type": "source", "uri": "x:y", "version": "1"}).code == "ok"
            assert admin.sql("SELECT count(*) AS n FROM events WHERE type = 'source'") == [{"n": 1}]
    finally:
        deployment.stop()
    logs = "".join((tmp_path / f"aggregator-{number}.log").read_text() for number in (1, 2))
    assert any(json.loads(line)["message"].startswith("leading") for line in logs.splitlines())
