"""Getting nats-server. Every download here comes from a mock on loopback."""

import hashlib
import io
import os
import platform
import shutil
import subprocess
import tarfile
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from batonlog_service.broker import debian_package, release_archive
from batonlog_service.broker.binary import find_server
from batonlog_service.broker.unavailable import ServerUnavailable

VERSION = release_archive.VERSION
SYSTEM_PATH = os.environ["PATH"]


def program(version):
    return f"#!/bin/sh\necho 'nats-server: v{version}'\n".encode()


def install(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755)
    return path


class Site(ThreadingHTTPServer):
    """Serves `files`, and notes what was asked for."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.asked = []

    def release(self, content=None, target="linux-amd64", member="nats-server"):
        content = content or program(VERSION)
        folder = f"nats-server-v{VERSION}-{target}"
        entry = tarfile.TarInfo(f"{folder}/{member}")
        entry.size = len(content)
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
            tar.addfile(entry, io.BytesIO(content))
        digest = hashlib.sha256(archive.getvalue()).hexdigest()
        sums = f"{'0' * 64}  {folder}.zip\n{digest}  {folder}.tar.gz\n"
        self.files[f"/v{VERSION}/SHA256SUMS"] = sums.encode()
        self.files[path := f"/v{VERSION}/{folder}.tar.gz"] = archive.getvalue()
        return path


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        body = self.server.files.get(self.path, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """A Linux machine that is not Debian, with no server, whose downloads go to the mock."""
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        monkeypatch.delenv("BATONLOG_NATS_SERVER", raising=False)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(platform, "system", lambda: "Linux")
        monkeypatch.setattr(platform, "machine", lambda: "x86_64")
        monkeypatch.setattr(debian_package, "on_debian", lambda: False)
        monkeypatch.setattr(release_archive, "RELEASES", site.url)
        yield site
        site.shutdown()


@pytest.fixture
def cached(tmp_path):
    return tmp_path / "cache/batonlog/nats-server"


def test_the_configured_server_wins(tmp_path, monkeypatch):
    install(tmp_path / "bin/nats-server", program("2.16.0"))
    mine = install(tmp_path / "mine", program("2.15.0"))
    monkeypatch.setenv("BATONLOG_NATS_SERVER", str(mine))
    assert find_server(pytest.fail) == mine


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "does not exist"),
        (program("2.9.10"), r"too old \(version 2.9.10\)"),
        (b"#!/bin/sh\necho Python 3.11\n", "does not report"),
        (b"not a program", "cannot be run"),
    ],
)
def test_a_bad_configured_server_is_not_replaced(tmp_path, monkeypatch, site, content, complaint):
    install(tmp_path / "bin/nats-server", program(VERSION))
    if content:
        install(tmp_path / "mine", content)
    monkeypatch.setenv("BATONLOG_NATS_SERVER", str(tmp_path / "mine"))
    with pytest.raises(ServerUnavailable, match=f"BATONLOG_NATS_SERVER.*{complaint}"):
        find_server(print)
    assert site.asked == []


@pytest.mark.parametrize("version", ["2.15.0", "2.100.3", "3.0.0-RC.1"])
def test_a_new_server_on_path_wins_over_the_cache(tmp_path, cached, version):
    install(cached, program(VERSION))
    on_path = install(tmp_path / "bin/nats-server", program(version))
    assert find_server(pytest.fail) == on_path


def test_an_old_server_on_path_is_passed_over_with_a_reason(tmp_path, site, cached):
    install(tmp_path / "bin/nats-server", program("2.10.27"))
    site.release()
    said = []
    assert find_server(said.append) == cached
    assert "too old (version 2.10.27)" in said[0]
    assert "Downloading" in said[1]


@pytest.mark.parametrize(
    ("system", "machine", "target"),
    [
        ("Linux", "x86_64", "linux-amd64"),
        ("Linux", "aarch64", "linux-arm64"),
        ("Darwin", "x86_64", "darwin-amd64"),
        ("Darwin", "arm64", "darwin-arm64"),
    ],
)
def test_the_archive_is_downloaded_once(monkeypatch, site, cached, system, machine, target):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    archive = site.release(target=target)
    assert find_server(print) == find_server(pytest.fail) == cached
    assert cached.read_bytes() == program(VERSION)
    assert site.asked.count(archive) == 1


def test_an_unknown_platform_is_named(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "sparc64")
    with pytest.raises(ServerUnavailable, match="Linux on sparc64"):
        find_server(print)


def test_an_archive_with_a_bad_checksum_is_never_run(tmp_path, site, cached):
    site.release()
    honest_sums = site.files[f"/v{VERSION}/SHA256SUMS"]
    site.release(program(VERSION) + f": > {tmp_path}/ran\n".encode())
    site.files[f"/v{VERSION}/SHA256SUMS"] = honest_sums
    with pytest.raises(ServerUnavailable, match="but SHA256SUMS says"):
        find_server(print)
    assert not (tmp_path / "ran").exists()
    assert os.listdir(cached.parent) == ["nats-server.lock"]


@pytest.mark.parametrize(
    ("release", "complaint"),
    [
        (None, "404"),
        ({"target": "linux-386"}, "SHA256SUMS does not list"),
        ({"member": "README"}, "cannot read nats-server"),
        ({"content": program("2.14.0")}, "too old"),
    ],
)
def test_a_failed_download_says_why_and_can_be_retried(site, cached, release, complaint):
    if release:
        site.release(**release)
    with pytest.raises(ServerUnavailable, match=f"(?s)BATONLOG_NATS_SERVER.*{complaint}"):
        find_server(print)
    assert not cached.exists()
    site.release()
    assert find_server(print) == cached


@pytest.mark.parametrize("content", [b"\x7fELF cut short", program("2.10.27")])
def test_a_damaged_or_old_cached_server_is_replaced(site, cached, content):
    install(cached, content)
    site.release()
    assert find_server(print).read_bytes() == program(VERSION)


def test_an_unwritable_cache_is_explained(tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    with pytest.raises(ServerUnavailable, match="XDG_CACHE_HOME"):
        find_server(print)


def test_callers_at_the_same_moment_share_one_download(site, cached):
    archive = site.release()
    together = threading.Barrier(6)

    # Each call opens the lock file anew, so threads exclude each other as processes do.
    def find(_):
        together.wait()
        return find_server(print)

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(find, range(6))) == {cached}
    assert site.asked.count(archive) == 1


@pytest.mark.skipif(
    not (debian_package.on_debian() and shutil.which("gpg") and shutil.which("gpgv")),
    reason="needs Debian's apt and gpg",
)
class TestDebian:
    """The real apt, with settings of its own that name only the mock, and no package lists."""

    PACKAGE = "/debian/pool/nats-server.deb"

    @pytest.fixture(autouse=True)
    def apt(self, tmp_path, monkeypatch, site):
        etc = tmp_path / "apt"
        for folder in "apt.conf.d", "sources.list.d", "lists":
            (etc / folder).mkdir(parents=True)
        (etc / "sources.list").write_text(
            f"deb {site.url}/vendor stable main\n"
            f"deb {site.url}/debian-security stable-security main\n"
            f"deb {site.url}/debian stable main contrib\n"
        )
        (etc / "apt.conf").write_text(f'APT::Update::Post-Invoke {{"touch {tmp_path}/hook";}};')
        (etc / "root.conf").write_text(
            f'Dir::Etc "{etc}"; Dir::State::lists "{etc}/lists"; Dir::Cache "{etc}";'
        )
        monkeypatch.setenv("APT_CONFIG", str(etc / "root.conf"))
        others = [d for d in SYSTEM_PATH.split(":") if not shutil.which("nats-server", path=d)]
        monkeypatch.setenv("PATH", ":".join(others))
        monkeypatch.setattr(debian_package, "on_debian", lambda: True)

    @pytest.fixture
    def gpg(self, tmp_path_factory, monkeypatch):
        """Makes the keys "debian" and "stranger", and trusts the first."""
        home = tmp_path_factory.mktemp("gpg")

        def gpg(*args, text=b""):
            command = ["gpg", "--homedir", home, "--batch", "--passphrase", "", *args]
            return subprocess.run(command, input=text, capture_output=True, check=True).stdout

        for name in "debian", "stranger":
            gpg("--quick-generate-key", name, "ed25519", "sign")
        # Under root, apt reads the keyring as another user, who can't enter pytest's folders.
        with tempfile.NamedTemporaryFile(suffix=".gpg") as keyring:
            install(Path(keyring.name), gpg("--export", "debian"))
            monkeypatch.setattr(debian_package, "KEYRING", keyring.name)
            yield gpg
        subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=True)

    def publish(self, tmp_path, site, gpg, signer):
        def listed(content):
            return hashlib.sha256(content).hexdigest(), len(content)

        arch = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
        control = f"Package: nats-server\nVersion: 2.15.7\nArchitecture: {arch}\n"
        install(tmp_path / "deb/usr/sbin/nats-server", program("2.15.7"))
        install(tmp_path / "deb/DEBIAN/control", control.encode()).parent.chmod(0o755)
        subprocess.run(["dpkg-deb", "--build", tmp_path / "deb"], check=True)
        package = (tmp_path / "deb.deb").read_bytes()
        entry = "Filename: pool/nats-server.deb\nSHA256: {}\nSize: {}\n".format(*listed(package))
        index, index_name = (control + entry).encode(), f"main/binary-{arch}/Packages"
        release = (
            f"Codename: {debian_package.SUITE}\nDate: {formatdate(usegmt=True)}\n"
            "SHA256:\n {} {} {}\n".format(*listed(index), index_name)
        )
        suite = f"/debian/dists/{debian_package.SUITE}"
        site.files[self.PACKAGE] = package
        site.files[f"{suite}/{index_name}"] = index
        site.files[f"{suite}/InRelease"] = gpg("-u", signer, "--clearsign", text=release.encode())

    def test_mirrors_come_from_the_settings(self, site):
        assert debian_package.mirrors() == [f"{site.url}/debian/", f"{site.url}/vendor/"]

    def test_the_package_is_preferred_and_changes_nothing(self, tmp_path, site, gpg):
        self.publish(tmp_path, site, gpg, "debian")
        site.release()
        assert find_server(print).read_bytes() == program("2.15.7")
        assert os.listdir(tmp_path / "apt/lists") == []
        assert not (tmp_path / "hook").exists()

    def test_a_strangers_signature_is_refused(self, tmp_path, site, gpg):
        self.publish(tmp_path, site, gpg, "stranger")
        with pytest.raises(ServerUnavailable, match=r"NO_PUBKEY|Missing key"):
            find_server(print)
        assert self.PACKAGE not in site.asked

    def test_an_altered_package_gives_way_to_the_archive(self, tmp_path, site, gpg):
        self.publish(tmp_path, site, gpg, "debian")
        site.files[self.PACKAGE] = site.files[self.PACKAGE].replace(b"100644", b"100664", 1)
        site.release()
        assert find_server(print).read_bytes() == program(VERSION)
        assert self.PACKAGE in site.asked
