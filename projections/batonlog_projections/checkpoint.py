"""A head of the ledger, signed by the service, for someone else to keep."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from batonlog_events.keys import Signer, is_signed_by, public_bytes
from batonlog_events.ledger import Head


class Checkpoint(Struct, frozen=True, forbid_unknown_fields=True):
    workspace: str
    records: int
    seq: int
    head: str
    key: str
    signature: str = ""

    @classmethod
    def of(cls, head: Head, workspace: str, signer: Signer) -> Self:
        unsigned = cls(workspace, head.number, head.seq, head.hash.hex(), signer.public)
        return replace(unsigned, signature=signer.sign(unsigned._signed_text()).hex())

    def is_genuine(self) -> bool:
        try:
            signature = bytes.fromhex(self.signature)
            return signature.hex() == self.signature and is_signed_by(
                public_bytes(self.key), self._signed_text(), signature
            )
        except ValueError:
            return False

    def _signed_text(self) -> bytes:
        place = f"{self.workspace} {self.records} {self.seq} {self.head}"
        return f"batonlog 1 checkpoint\n{place}".encode()
