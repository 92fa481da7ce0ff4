"""Find a nats-server that is new enough, fetching one into the user's cache if there is none."""

import fcntl
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path

from batonlog_service.broker import debian_package, release_archive
from batonlog_service.broker.unavailable import ServerUnavailable

# The only series that batonlog is tested on. Some older ones lost whole streams in a crash.
OLDEST = (2, 15)
SETTING = "BATONLOG_NATS_SERVER"
_WANTED = "nats-server {}.{} or newer".format(*OLDEST)


def find_server(announce: Callable[[str], None]) -> Path:
    """Return the server to run: the configured one, the one on PATH, or the cached one.

    Blocks while it fills the cache, and says so through `announce`.
    """
    if configured := os.environ.get(SETTING):
        server = Path(shutil.which(configured) or configured).expanduser().absolute()
        if fault := _fault(server):
            raise ServerUnavailable(f"{SETTING} names {server}, which {fault}. Use {_WANTED}.")
        return server

    on_path = shutil.which("nats-server")
    why = "there is none on PATH"
    if on_path:
        if not (fault := _fault(Path(on_path))):
            return Path(on_path).absolute()
        why = f"{on_path} {fault}"

    cached = user_cache_path("batonlog").absolute() / "nats-server"
    if _fault(cached):
        try:
            _fill_cache(cached, why, announce)
        except OSError as error:
            raise ServerUnavailable(
                f"Cannot store nats-server in {cached.parent}: {error}. "
                f"Set XDG_CACHE_HOME to a writable folder, or {SETTING} to {_WANTED}."
            ) from error
    return cached


def _fault(server: Path) -> str | None:
    """Say what makes `server` unusable, or None if nothing does."""
    if not server.exists():
        return "does not exist"
    try:
        answer = subprocess.run(
            [server, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"cannot be run ({error})"
    version = re.search(rb"nats-server: v((\d+)\.(\d+)\S*)", answer.stdout)
    if not version:
        return "does not report a nats-server version"
    if (int(version[2]), int(version[3])) < OLDEST:
        return f"is too old (version {version[1].decode(errors='replace')})"
    return None


def _fill_cache(cached: Path, why: str, announce: Callable[[str], None]) -> None:
    cached.parent.mkdir(parents=True, exist_ok=True)
    with cached.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _fault(cached):
            return  # Whoever held the lock before us fetched it.
        announce(f"batonlog needs {_WANTED}, and {why}.")
        # Beside its final place, so that the rename is atomic and nobody runs half a file.
        with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
            fetched = Path(scratch, cached.name)
            _fetch(fetched, announce)
            fetched.replace(cached)
        announce(f"Stored it as {cached}.")


def _fetch(target: Path, announce: Callable[[str], None]) -> None:
    """Write a working server to `target`, from the first source that yields one."""
    sources = [("the NATS project's release archive", release_archive.fetch)]
    if debian_package.on_debian():
        sources.insert(0, ("Debian's package", debian_package.fetch))
    failures = []
    for name, fetch in sources:
        announce(f"Downloading {name} into your cache; nothing is installed on the system.")
        try:
            program = fetch()
        except ServerUnavailable as error:
            failures.append(f"{name}: {error}")
            continue
        with target.open("wb") as file:
            file.write(program)
            file.flush()
            os.fsync(file.fileno())
        target.chmod(0o755)
        if not (fault := _fault(target)):
            return
        failures.append(f"{name}: its server {fault}")
    raise ServerUnavailable(
        f"Could not get {_WANTED}. Install it on PATH, or set {SETTING} to its path."
        + "".join(f"\n  {failure}" for failure in failures)
    )
