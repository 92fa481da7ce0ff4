"""The signed message in which an agent sends events, or a query."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from batonlog_events.facts import Stored
from batonlog_events.keys import Signer, is_signed_by
from batonlog_events.limits import MESSAGE_EVENTS_MAX, Name
from batonlog_events.verdict import Refusal

NONCE_BYTES = 16
# A session `http_3fa9` says that the gateway `http` signed for the agent.
VIA_MARK = "_"
_PROOF_BYTES = NONCE_BYTES + 32

# `take` carries one accept, which the service holds for a moment until there is work for it.
Purpose = Literal["publish", "take", "query"]
Nonce = Annotated[bytes, Meta(min_length=NONCE_BYTES, max_length=NONCE_BYTES)]


class Envelope(Struct, forbid_unknown_fields=True, gc=False):
    version: Literal[1]
    purpose: Purpose
    author: Name
    # Tells one agent's processes apart; answers go to this part of its inbox.
    session: Name
    key: Annotated[bytes, Meta(min_length=32, max_length=32)]
    events: Annotated[list[tuple[Nonce, bytes]], Meta(min_length=1, max_length=MESSAGE_EVENTS_MAX)]
    signature: Annotated[bytes, Meta(min_length=64, max_length=64)]


class Seal(Stored):
    """A signature and what it covers, without the events: enough to prove any one of them."""

    purpose: Purpose
    author: str
    session: str
    key: bytes
    # Each event's nonce and SHA-256, back to back.
    proofs: bytes
    signature: bytes

    @property
    def via(self) -> str | None:
        return self.session.rpartition(VIA_MARK)[0] or None

    def is_genuine(self, workspace: str) -> bool:
        signed = _signed_text(self.purpose, workspace, self.author, self.session, self.proofs)
        return is_signed_by(self.key, signed, self.signature)

    def nonce(self, position: int) -> bytes:
        start = position * _PROOF_BYTES
        return self.proofs[start : start + NONCE_BYTES]

    def covers(self, position: int, body: bytes) -> bool:
        start = position * _PROOF_BYTES
        return self.proofs[start + NONCE_BYTES : start + _PROOF_BYTES] == sha256(body).digest()


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Envelope).decode


def sign_message(
    signer: Signer,
    purpose: Purpose,
    workspace: str,
    author: str,
    session: str,
    events: list[tuple[bytes, bytes]],
) -> bytes:
    signature = signer.sign(_signed_text(purpose, workspace, author, session, _proofs(events)))
    return _encode(Envelope(1, purpose, author, session, signer.public_bytes, events, signature))


def open_message(data: bytes, workspace: str) -> tuple[Seal, list[tuple[bytes, bytes]]]:
    """Checks the signature. Whether the key is the author's is for the rules to say."""
    try:
        sent = _decode(data)
    except ValueError as error:
        raise Refusal("unreadable_message", f"not a signed message: {str(error)[:200]}") from None
    seal = Seal(
        sent.purpose, sent.author, sent.session, sent.key, _proofs(sent.events), sent.signature
    )
    if not seal.is_genuine(workspace):
        raise Refusal(
            "bad_signature", f"the signature of a message said to be from {sent.author} is wrong"
        )
    return seal, sent.events


def message_id(data: bytes) -> str:
    """The broker's deduplication ID. An event's ID would let it swallow conflicts."""
    return sha256(data).hexdigest()


def _proofs(events: Sequence[tuple[bytes, bytes]]) -> bytes:
    return b"".join([nonce + sha256(body).digest() for nonce, body in events])


def _signed_text(purpose: str, workspace: str, author: str, session: str, proofs: bytes) -> bytes:
    return f"batonlog 1 {purpose} {workspace} {author} {session}\n".encode() + proofs
