"""The ledger's latest head, kept with the keys.

After one flipped bit the broker may cut a stream short, say nothing, and use its sequences again.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from batonlog_events.ledger import Head

log = logging.getLogger("batonlog")

_PREFIX = "head-"


class Witness:
    def __init__(self, keys_folder: Path, name: str) -> None:
        self._path = keys_folder / f"{_PREFIX}{name}"
        self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        self._number = max((number for number, _ in _read(self._path)), default=0)

    def note(self, head: Head) -> None:
        if head.number > self._number:
            self._number = head.number
            os.pwrite(self._file, _line(head.number, head.hash), 0)

    def suspect(self, number: int) -> None:
        """So that no start goes ahead while this record can't be read."""
        with suppress(OSError):
            self._path.with_suffix(".suspect").write_bytes(_line(number, b""))

    def sync(self) -> None:
        os.fsync(self._file)


def _line(number: int, digest: bytes) -> bytes:
    text = b"%020d %s" % (number, digest.hex().encode())
    return b"%s %08x\n" % (text, crc32(text))


def _read(path: Path) -> list[tuple[int, bytes]]:
    if not (line := path.read_bytes().strip(b"\0")):
        return []
    with suppress(ValueError):
        number, digest, _ = line.decode().split(" ")
        if _line(*(head := (int(number), bytes.fromhex(digest)))) == line:
            return [head]
    # Its own damage says nothing against the ledger.
    log.warning("%s is damaged, so it can't vouch for the ledger's end", path)
    return []


def witnessed(keys_folder: Path) -> list[tuple[int, bytes]]:
    """The record number and hash that each aggregator of this folder saw last."""
    return [head for path in sorted(keys_folder.glob(f"{_PREFIX}*")) for head in _read(path)]


def forget_witnesses(keys_folder: Path) -> None:
    for path in keys_folder.glob(f"{_PREFIX}*"):
        path.unlink()
