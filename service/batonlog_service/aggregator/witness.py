"""The ledger's latest head, kept with the keys.

After one flipped bit the broker may cut a stream short, say nothing, and use its sequences again.
"""

import os
from pathlib import Path

from batonlog_events.ledger import Head

_PREFIX = "head-"


class Witness:
    def __init__(self, keys_folder: Path, name: str) -> None:
        self._file = os.open(keys_folder / f"{_PREFIX}{name}", os.O_WRONLY | os.O_CREAT, 0o600)
        self._number = max((number for number, _ in witnessed(keys_folder)), default=0)

    def note(self, head: Head) -> None:
        if head.number > self._number:
            self._number = head.number
            os.pwrite(self._file, b"%020d %s\n" % (head.number, head.hash.hex().encode()), 0)

    def sync(self) -> None:
        os.fsync(self._file)


def witnessed(keys_folder: Path) -> list[tuple[int, bytes]]:
    """The record number and hash that each aggregator of this folder saw last."""
    lines = (path.read_text().strip("\0").split() for path in keys_folder.glob(f"{_PREFIX}*"))
    return [(int(line[0]), bytes.fromhex(line[1])) for line in lines if line]


def forget_witnesses(keys_folder: Path) -> None:
    for path in keys_folder.glob(f"{_PREFIX}*"):
        path.unlink()
