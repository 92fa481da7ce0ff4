"""Login tickets and sessions, as files in the workspace's folder.

Whoever can write there holds every key already. A file is named by its secret's hash.
"""

import secrets
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from batonlog.credentials import Address
from batonlog_service.workspace import Workspace, write_private

TICKET_SECONDS = 5 * 60
SESSION_SECONDS = 12 * 3600


class Login(msgspec.Struct, frozen=True):
    name: str
    # The agent's public key at the time, so that a rotation ends what the old key began.
    key: str
    expires_at: float


class Logins:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._folder = workspace.folder / "console"

    def current_key(self, name: str) -> str:
        return Address(name, data=self._workspace.folder).credentials().signer.public

    def link(self, base: str, name: str, seconds: float = TICKET_SECONDS) -> str:
        ticket = self._store("ticket", Login(name, self.current_key(name), time.time() + seconds))
        return f"{base.rstrip('/')}/login?ticket={ticket}"

    def redeem(self, ticket: str) -> str | None:
        """Returns the secret of a new session, to the first caller only."""
        if (login := _valid(path := self._path("ticket", ticket))) is None:
            return None
        try:
            path.unlink()
        except FileNotFoundError:
            return None
        return self._store("session", Login(login.name, login.key, time.time() + SESSION_SECONDS))

    def session(self, secret: str) -> Login | None:
        return _valid(self._path("session", secret))

    def end(self, secret: str) -> None:
        self._path("session", secret).unlink(missing_ok=True)

    def _path(self, kind: str, secret: str) -> Path:
        return self._folder / f"{kind}-{sha256(secret.encode()).hexdigest()}"

    def _store(self, kind: str, login: Login) -> str:
        for path in self._folder.glob(f"{kind}-*"):
            if _valid(path) is None:
                path.unlink(missing_ok=True)
        secret = secrets.token_urlsafe(32)
        write_private(self._path(kind, secret), msgspec.json.encode(login))
        return secret


def _valid(path: Path) -> Login | None:
    with suppress(FileNotFoundError, ValueError):
        login = msgspec.json.decode(path.read_bytes(), type=Login)
        if time.time() < login.expires_at:
            return login
    return None
