"""Bearer tokens. Each stands for one agent at a gateway that holds that agent's key.

A token is one file, named by the token's hash and read at every use. So no secret is stored,
and a revocation holds at once in every process.
"""

import secrets
import time
from hashlib import sha256
from pathlib import Path

import msgspec

from batonlog.errors import Refused
from batonlog_events.verdict import Verdict, shown
from batonlog_service.workspace import Fatal, Workspace, write_private

# Lets secret scanners know a token when they see one.
_PREFIX = "batonlog_"
_ID_LENGTH = 12


class BadToken(Refused):
    """The token is missing, unknown, revoked or expired."""


def bad_token(message: str) -> BadToken:
    return BadToken(Verdict(None, "rejected", False, "bad_token", message, None))


class Token(msgspec.Struct):
    """Times are milliseconds since the Unix epoch."""

    id: str
    agent: str
    label: str | None
    created_at: int
    expires_at: int | None = None
    revoked_at: int | None = None

    @property
    def status(self) -> str:
        if self.revoked_at is not None:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= _now() else "active"


class Tokens:
    def __init__(self, workspace: Workspace) -> None:
        self._folder = workspace.keys_folder / "tokens"

    def add(
        self, agent: str, label: str | None = None, expires_in: float | None = None
    ) -> tuple[str, Token]:
        """The secret, which can't be had again, and what is kept of it."""
        secret, now = _PREFIX + secrets.token_hex(32), _now()
        path = self._path(secret)
        expires_at = None if expires_in is None else now + round(expires_in * 1000)
        token = Token(path.stem[:_ID_LENGTH], agent, label, now, expires_at)
        write_private(path, msgspec.json.encode(token))
        return secret, token

    def all(self) -> list[Token]:
        return sorted(map(_read, self._folder.glob("*.json")), key=lambda token: token.created_at)

    def revoke(self, id_or_secret: str) -> Token:
        wanted = id_or_secret, self._path(id_or_secret).stem[:_ID_LENGTH]
        for path in self._folder.glob("*.json"):
            if path.stem[:_ID_LENGTH] in wanted:
                token = _read(path)
                token.revoked_at = token.revoked_at or _now()
                write_private(path, msgspec.json.encode(token))
                return token
        named = "that" if id_or_secret.startswith(_PREFIX) else shown(id_or_secret)
        raise bad_token(f"{named} is no token of this workspace; see `batonlog token list`")

    def check(self, authorization: str | None) -> Token:
        """Takes the value of an `Authorization` header."""
        scheme, _, secret = (authorization or "").strip().partition(" ")
        if scheme.lower() != "bearer":
            raise bad_token("send `Authorization: Bearer TOKEN`; `batonlog token add` makes one")
        try:
            token = _read(self._path(secret.strip()))
        except FileNotFoundError:
            raise bad_token("the token is not one of this workspace") from None
        if token.status != "active":
            raise bad_token(f"the token {token.id} is {token.status}")
        return token

    def _path(self, secret: str) -> Path:
        return self._folder / f"{sha256(secret.encode(errors='replace')).hexdigest()}.json"


def _read(path: Path) -> Token:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Token)
    except ValueError as error:
        raise Fatal(f"can't read {path}: {error}") from None


def _now() -> int:
    return time.time_ns() // 1_000_000
