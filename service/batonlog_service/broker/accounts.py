"""The broker's view of who may do what, as NATS JWTs.

The streams live in the service's account. Agents live in another, without JetStream, so that
no reply subject of their choosing can reach the ledger or the JetStream API.
"""

import time
from base64 import b32encode, urlsafe_b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import msgspec

from batonlog.credentials import WORKSPACE_TAG
from batonlog_events.keys import Signer
from batonlog_events.limits import MESSAGE_BYTES_MAX
from batonlog_events.subjects import Subjects

# A JWT issued after its key's revocation time would work again.
_FAR_FUTURE = 2**40
_UNLIMITED = -1
_HEADER_BYTES_MAX = 4096
AGENT_PAYLOAD_BYTES_MAX = MESSAGE_BYTES_MAX + _HEADER_BYTES_MAX
_ACCOUNT_LIMITS = ("subs", "data", "payload", "imports", "exports", "conn")
_JETSTREAM_LIMITS = ("mem_storage", "disk_storage", "streams", "consumer")


def _base64(data: bytes) -> bytes:
    return urlsafe_b64encode(data).rstrip(b"=")


def _jwt(issuer: Signer, subject: str, name: str, kind: str, **claims: Any) -> str:
    content = {
        # Nodes keep the later of two versions. Within one second, it is the one that revokes more.
        "iat": int(time.time()) + len(claims.get("revocations", ())),
        "iss": issuer.public,
        "sub": subject,
        "name": name,
        "nats": {"type": kind, "version": 2, **claims},
    }
    content["jti"] = b32encode(sha256(msgspec.json.encode(content)).digest()).decode().rstrip("=")
    parts = ({"typ": "JWT", "alg": "ed25519-nkey"}, content)
    signed = b".".join(_base64(msgspec.json.encode(part)) for part in parts)
    return (signed + b"." + _base64(issuer.sign(signed))).decode()


@dataclass(frozen=True)
class Authority:
    workspace: str
    operator: Signer
    system_account: Signer
    service_account: Signer
    agents_account: Signer

    def operator_jwt(self) -> str:
        me, system = self.operator, self.system_account.public
        return _jwt(me, me.public, "batonlog", "operator", system_account=system)

    def system_account_jwt(self) -> str:
        return self._account(self.system_account, "system", _ACCOUNT_LIMITS)

    def service_account_jwt(self) -> str:
        limits = _ACCOUNT_LIMITS + _JETSTREAM_LIMITS
        return self._account(self.service_account, "service", limits, exports=self._doors())

    def agents_account_jwt(self, retired_keys: Iterable[str]) -> str:
        """It replaces the last one, so it must list every key that was ever retired."""
        return self._account(
            self.agents_account,
            "agents",
            _ACCOUNT_LIMITS,
            imports=[door | {"account": self.service_account.public} for door in self._doors()],
            revocations=dict.fromkeys(retired_keys, _FAR_FUTURE),
        )

    def agent_jwt(self, name: str, key: str) -> str:
        subjects = Subjects(self.workspace)
        return _jwt(
            self.agents_account,
            key,
            name,
            "user",
            pub={"allow": [subjects.intake(name), subjects.ask(name)]},
            sub={"allow": [subjects.inbox(name, "*"), f"{subjects.replies(name)}.>"]},
            subs=256,
            data=_UNLIMITED,
            payload=AGENT_PAYLOAD_BYTES_MAX,
            tags=[WORKSPACE_TAG + self.workspace],
        )

    def service_jwt(self, key: str, system: bool) -> str:
        account = self.system_account if system else self.service_account
        limits = dict.fromkeys(("subs", "data", "payload"), _UNLIMITED)
        return _jwt(account, key, "service", "user", **limits)

    def _doors(self) -> list[dict[str, str]]:
        subjects = Subjects(self.workspace)
        return [
            {"name": "intake", "subject": subjects.intake("*"), "type": "service"},
            {"name": "ask", "subject": subjects.ask("*"), "type": "service"},
            {"name": "inbox", "subject": subjects.inbox("*", "*"), "type": "stream"},
        ]

    def _account(self, account: Signer, name: str, unlimited: Iterable[str], **claims: Any) -> str:
        limits = dict.fromkeys(unlimited, _UNLIMITED) | {"wildcards": True}
        name = name if account is self.system_account else f"{self.workspace} {name}"
        return _jwt(self.operator, account.public, name, "account", limits=limits, **claims)
