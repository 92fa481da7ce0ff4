"""What the agents' processes leave behind for the checker. A kill -9 loses none of it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from batonlog_events.protocol import Push

_decode_line = msgspec.json.Decoder(tuple[str, Push]).decode


class Journal:
    """Every push that one process has received."""

    def __init__(self, folder: Path, name: str) -> None:
        folder.mkdir(exist_ok=True)
        self._file = os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def record(self, agent: str, push: Push) -> None:
        os.write(self._file, msgspec.json.encode((agent, push)) + b"\n")


def read_journals(folder: Path) -> Iterator[tuple[str, Push]]:
    for path in sorted(folder.iterdir()):
        with path.open("rb") as lines:
            yield from (_decode_line(line) for line in lines if line.endswith(b"\n"))


class FolderTarget:
    """A symbolic link for each run: whoever makes it first decides between hit and called off."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder

    def hit(self, case: str, key: str, run: int) -> bool:
        path = f"{self._folder}/{case} {key} {run}"
        try:
            os.symlink("hit", path)
        except FileExistsError:
            if os.readlink(path) != "hit":
                return False
            os.symlink("hit", f"{path} {os.urandom(8).hex()}")
        return True

    def call_off(self, case: str, key: str, run: int) -> bool:
        path = f"{self._folder}/{case} {key} {run}"
        with suppress(FileExistsError):
            os.symlink("off", path)
        return os.readlink(path) == "off"

    def hits(self) -> Iterator[tuple[str, str]]:
        with os.scandir(self._folder) as links:
            for link in links:
                if os.readlink(link) == "hit":
                    case, key, *_ = link.name.split()
                    yield case, key
