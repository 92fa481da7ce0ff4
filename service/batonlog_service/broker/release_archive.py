"""Take nats-server from its makers' release archive, checked against their SHA256SUMS."""

import hashlib
import http.client
import io
import platform
import tarfile
import urllib.request

from batonlog_service.broker.unavailable import ServerUnavailable

VERSION = "2.15.1"
RELEASES = "https://github.com/nats-io/nats-server/releases/download"

_SYSTEMS = {"Linux": "linux", "Darwin": "darwin"}
_MACHINES = {"x86_64": "amd64", "aarch64": "arm64", "arm64": "arm64"}


def fetch() -> bytes:
    """Return the server program for this machine."""
    system, machine = platform.system(), platform.machine()
    if system not in _SYSTEMS or machine not in _MACHINES:
        raise ServerUnavailable(f"batonlog knows of none for {system} on {machine}")
    folder = f"nats-server-v{VERSION}-{_SYSTEMS[system]}-{_MACHINES[machine]}"
    name = f"{folder}.tar.gz"

    published = _published_digest(name)
    archive = _download(name)
    actual = hashlib.sha256(archive).hexdigest()
    if actual != published:
        raise ServerUnavailable(f"{name} has SHA-256 {actual}, but SHA256SUMS says {published}")

    try:
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            # Read, not extracted: no name in the archive decides where anything is written.
            program = tar.extractfile(f"{folder}/nats-server")
            if program is None:
                raise ServerUnavailable(f"nats-server in {name} is not a file")
            return program.read()
    except (tarfile.TarError, KeyError, EOFError) as error:
        raise ServerUnavailable(f"cannot read nats-server from {name}: {error}") from error


def _published_digest(name: str) -> str:
    for line in _download("SHA256SUMS").decode(errors="replace").splitlines():
        digest, _, listed = line.partition(" ")
        if listed.strip(" *") == name:
            return digest
    raise ServerUnavailable(f"SHA256SUMS does not list {name}")


def _download(name: str) -> bytes:
    url = f"{RELEASES}/v{VERSION}/{name}"
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            return bytes(response.read())
    except (OSError, http.client.HTTPException) as error:
        raise ServerUnavailable(f"cannot download {url}: {error}") from error
