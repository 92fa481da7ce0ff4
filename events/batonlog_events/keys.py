"""Ed25519 keys in NATS's nkey spelling, so that one key both logs in and signs."""

from base64 import b32decode, b32encode
from binascii import crc_hqx
from typing import Literal

from nacl.bindings import crypto_sign, crypto_sign_open, crypto_sign_seed_keypair
from nacl.exceptions import CryptoError

# Operator, account, user, server.
KeyKind = Literal["O", "A", "U", "N"]
SIGNATURE_BYTES = 64
_KEY_BYTES = 32
_SEED_PREFIX = (ord("S") - ord("A")) << 3


class Signer:
    def __init__(self, seed: bytes, kind: KeyKind = "U") -> None:
        self._seed, self._kind = seed, kind
        self.public_bytes, self._secret = crypto_sign_seed_keypair(seed)
        self.public = public_text(self.public_bytes, kind)

    @classmethod
    def from_seed_text(cls, text: str, kind: KeyKind = "U") -> "Signer":
        return cls(_unwrap(text)[2:], kind)

    @property
    def seed_text(self) -> str:
        kind = _prefix(self._kind)
        return _wrap(bytes([_SEED_PREFIX | kind >> 5, (kind & 31) << 3]) + self._seed)

    def sign(self, data: bytes) -> bytes:
        return crypto_sign(data, self._secret)[:SIGNATURE_BYTES]


def is_signed_by(key: bytes, data: bytes, signature: bytes) -> bool:
    if len(key) != _KEY_BYTES or len(signature) != SIGNATURE_BYTES:
        return False
    try:
        crypto_sign_open(signature + data, key)
    except CryptoError:
        return False
    return True


def public_text(key: bytes, kind: KeyKind = "U") -> str:
    return _wrap(bytes([_prefix(kind)]) + key)


def public_bytes(text: str) -> bytes:
    """Raises ValueError if the text is not a whole nkey."""
    return _unwrap(text)[1:]


def _prefix(kind: KeyKind) -> int:
    return (ord(kind) - ord("A")) << 3


def _checksum(raw: bytes) -> bytes:
    return crc_hqx(raw, 0).to_bytes(2, "little")


def _wrap(raw: bytes) -> str:
    return b32encode(raw + _checksum(raw)).decode().rstrip("=")


def _unwrap(text: str) -> bytes:
    raw = b32decode(text + "=" * (-len(text) % 8))
    if len(raw) <= _KEY_BYTES + 2 or _checksum(raw[:-2]) != raw[-2:]:
        raise ValueError("the key's checksum does not match")
    return raw[:-2]
