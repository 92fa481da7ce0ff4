"""The real version of a file, a git revision or an HTTP resource.

It looks only inside the roots and at the hosts that the agent's own settings name. A brief can
name anything, and must not be able to make a worker read a secret or call a server.
"""

import hashlib
import os
import re
import stat
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from batonlog.credentials import PathLike
from batonlog.errors import SourceUnavailable
from batonlog_events.limits import DOCUMENT_BYTES_MAX, MIB

MISSING = "missing"
_GIT = "git+file"
_SECONDS = 20
# A socket's timeout is for each read, so it never ends a response that trickles on.
_DOWNLOAD_SECONDS = 300
_DEFAULT_PORTS = {"http": 80, "https": 443}
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:")
# Versions of other shapes were chosen by someone, and can't be compared with the real thing.
_REAL_VERSION = re.compile(rf"(sha256:[0-9a-f]{{64}}|git:[0-9a-f]{{40,64}}|{MISSING})")


def source_uri(target: PathLike, revision: str | None = None) -> str:
    """A URI as it is, a path as a `file:` URI, or a repository's revision as a `git+file:` one."""
    if isinstance(target, str) and _SCHEME.match(target) and revision is None:
        return target
    uri = Path(target).expanduser().resolve().as_uri()
    return uri if revision is None else f"git+{uri}#{quote(revision)}"


def is_real(version: object) -> bool:
    return isinstance(version, str) and _REAL_VERSION.fullmatch(version) is not None


def _listed(variable: str, separator: str) -> list[str]:
    return [item.strip() for item in os.environ.get(variable, "").split(separator) if item.strip()]


class Reach:
    """A host is `name`, for the usual ports, or `name:port`."""

    def __init__(self, roots: Iterable[PathLike] | None, hosts: Iterable[str] | None) -> None:
        if isinstance(roots, str) or isinstance(hosts, str):
            raise TypeError("`roots` and `hosts` are lists")
        roots = _listed("BATONLOG_ROOTS", os.pathsep) if roots is None else roots
        self._roots = [Path(root).expanduser().resolve() for root in roots]
        hosts = _listed("BATONLOG_HOSTS", ",") if hosts is None else hosts
        self._hosts = {host.lower() for host in hosts}

    @classmethod
    def of(cls, uri: str) -> "Reach":
        """For a source that a person has named outright."""
        parts = urlsplit(uri)
        return cls([unquote(parts.path)], []) if not parts.netloc else cls([], [parts.netloc])

    def __bool__(self) -> bool:
        return bool(self._roots or self._hosts)

    def allows(self, uri: str) -> bool:
        try:
            parts = urlsplit(uri)
            if parts.scheme not in _DEFAULT_PORTS:
                return parts.scheme in ("file", _GIT) and self._path(uri) is not None
            host = parts.netloc.lower()
            return host in self._hosts or (
                host.removesuffix(f":{_DEFAULT_PORTS[parts.scheme]}") in self._hosts
            )
        except (ValueError, OSError, RuntimeError):
            return False

    def version(self, uri: str) -> str:
        """It blocks. A source that does not exist has the version `missing`."""
        if not self.allows(uri):
            raise SourceUnavailable(
                f"{uri!r} is outside this agent's `roots` and `hosts`, so it is not looked at"
            )
        try:
            if (path := self._path(uri)) is None:
                return self._http_version(uri)
            if uri.lower().startswith(_GIT):
                return _git_version(path, unquote(urlsplit(uri).fragment) or "HEAD")
            return _file_version(path)
        except FileNotFoundError:
            return MISSING
        except (OSError, ValueError) as error:
            raise SourceUnavailable(f"can't read {uri!r}: {error}") from None

    def _path(self, uri: str) -> Path | None:
        parts = urlsplit(uri)
        if parts.netloc or not parts.path.startswith("/"):
            return None
        path = Path(unquote(parts.path)).resolve()
        return path if any(path.is_relative_to(root) for root in self._roots) else None

    def _http_version(self, uri: str) -> str:
        import urllib.request
        from http.client import HTTPException
        from urllib.error import HTTPError

        allows = self.allows

        class WithinReach(urllib.request.HTTPRedirectHandler):
            def redirect_request(self, *arguments: Any) -> Any:
                if not (allows(target := arguments[-1]) and target.startswith("http")):
                    raise OSError(f"it redirects to {target!r}, which is outside `hosts`")
                return super().redirect_request(*arguments)

        digest, size, give_up_at = hashlib.sha256(), 0, time.monotonic() + _DOWNLOAD_SECONDS
        try:
            with urllib.request.build_opener(WithinReach).open(uri, timeout=_SECONDS) as response:
                while chunk := response.read1(MIB):
                    if time.monotonic() > give_up_at:
                        raise OSError(f"it takes longer than {_DOWNLOAD_SECONDS} s to download")
                    if (size := size + len(chunk)) > DOCUMENT_BYTES_MAX:
                        raise OSError(f"it is larger than {DOCUMENT_BYTES_MAX:,} bytes")
                    digest.update(chunk)
                # Reading in pieces, http.client takes an early end for the real one.
                if response.length:
                    raise OSError("the response was cut short")
        except HTTPError as error:
            if error.code in (404, 410):
                return MISSING
            raise
        except HTTPException as error:
            raise OSError(repr(error)) from None
        return f"sha256:{digest.hexdigest()}"


def _file_version(path: Path) -> str:
    # Without blocking, in case it is a pipe; and not through a link made since it was resolved.
    careful = os.O_NONBLOCK | os.O_NOFOLLOW
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | careful)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError("it is not a regular file")
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def _git_version(repository: Path, revision: str) -> str:
    import subprocess

    repository.stat()  # Raises if it is missing.
    # In a git hook these are set, and would choose the repository in spite of `-C`.
    others = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
    command = ["git", "-C", str(repository), "rev-parse", "--verify", "--quiet"]
    try:
        done = subprocess.run(
            [*command, "--end-of-options", f"{revision}^{{commit}}"],
            env={name: value for name, value in os.environ.items() if name not in others},
            capture_output=True,
            text=True,
            timeout=_SECONDS,
        )
    except (subprocess.TimeoutExpired, FileNotFoundError) as error:
        raise OSError(f"git did not run: {error}") from None
    if done.returncode > 1:
        raise OSError(done.stderr.strip())
    return MISSING if done.returncode else f"git:{done.stdout.strip()}"
