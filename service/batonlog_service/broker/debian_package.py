"""Take nats-server from Debian's own package, without root and without changing the system."""

import platform
import subprocess
import tempfile
from pathlib import Path

from batonlog_service.broker.unavailable import ServerUnavailable

# Debian testing, the first suite with 2.15. Its package also runs on Debian 12. The code name
# keeps meaning this package after "testing" has moved on to a newer C library.
SUITE = "forky"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")

# The machine's proxy and login settings still apply; its lists, pins and caches do not. Its
# update hooks are dropped because they write to the system's own caches.
_PRIVATE_SETTINGS = """\
Dir::Etc::sourcelist "{folder}/sources.list";
Dir::Etc::sourceparts "{folder}/empty";
Dir::Etc::preferences "{folder}/empty/none";
Dir::Etc::preferencesparts "{folder}/empty";
Dir::State::lists "{folder}/lists";
Dir::State::status "/dev/null";
Dir::Cache "{folder}/cache";
#clear APT::Default-Release;
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
APT::Update::Error-Mode "any";
APT::Get::AllowUnauthenticated "false";
Acquire::AllowInsecureRepositories "false";
"""


def on_debian() -> bool:
    try:
        return platform.freedesktop_os_release()["ID"] == "debian"
    except OSError:  # macOS has no such file.
        return False


def fetch() -> bytes:
    """Return the server program, from the first of the machine's mirrors that has it."""
    failures = []
    for mirror in mirrors():
        try:
            return _fetch_from(mirror)
        except ServerUnavailable as error:
            failures.append(str(error))
    raise ServerUnavailable("; ".join(failures) or "apt's settings name no Debian mirror")


def mirrors() -> list[str]:
    """The configured archives that carry Debian itself, not its updates or a vendor's packages."""
    # Without --no-release-info, apt lists nothing until `apt-get update` has been run.
    targets = _run(
        "apt-get", "indextargets", "--no-release-info",
        "--format", "$(REPO_URI) $(RELEASE)", "Component: main",
    )  # fmt: skip
    suites = {"oldoldstable", "oldstable", "stable", "testing", "unstable", "sid"}
    suites.add(platform.freedesktop_os_release().get("VERSION_CODENAME", SUITE))
    pairs = [line.rpartition(" ") for line in targets.splitlines()]
    found = dict.fromkeys(uri for uri, _, suite in pairs if suite in suites)
    # Vendors also call their suites "stable", so the usual path of a mirror goes first.
    return sorted(found, key=lambda uri: not uri.endswith("/debian/"))


def _fetch_from(mirror: str) -> bytes:
    architecture = _run("dpkg", "--print-architecture").strip()
    with tempfile.TemporaryDirectory(prefix="batonlog-apt-") as scratch:
        folder = Path(scratch)
        folder.chmod(0o755)  # Under root, apt downloads as an unprivileged user.
        for name in "empty", "lists", "cache":
            (folder / name).mkdir()
        sources = folder / "sources.list"
        sources.touch(0o600)  # A mirror's address may hold a password.
        options = f"signed-by={KEYRING} arch={architecture} target=Packages"
        sources.write_text(f"deb [{options}] {mirror} {SUITE} main\n")
        settings = folder / "apt.conf"
        settings.write_text(_PRIVATE_SETTINGS.format(folder=folder))

        _run("apt-get", "-c", settings, "update")
        _run("apt-get", "-c", settings, "download", "nats-server", cwd=folder)
        _run("dpkg", "--extract", *folder.glob("*.deb"), folder / "package")
        for program in folder.glob("package/usr/*bin/nats-server"):
            return program.read_bytes()
    raise ServerUnavailable("the package holds no nats-server")


def _run(*command: str | Path, cwd: Path | None = None) -> str:
    try:
        done = subprocess.run(
            command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ServerUnavailable(str(error)) from error
    if done.returncode:
        raise ServerUnavailable(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout
