"""`python -m ...skewed FILE ARGUMENTS` runs `batonlog ARGUMENTS` on a clock that FILE shifts."""

import mmap
import struct
import sys
import time
from pathlib import Path

_SECONDS = struct.Struct("d")


def set_offset(path: Path, seconds: float) -> None:
    path.touch()
    with path.open("r+b") as file:
        file.write(_SECONDS.pack(seconds))


def main() -> None:
    from batonlog_service import cli

    with open(sys.argv[1], "rb") as file:
        offset = mmap.mmap(file.fileno(), _SECONDS.size, access=mmap.ACCESS_READ)
    true_time = time.time
    time.time = lambda: true_time() + _SECONDS.unpack(offset)[0]
    cli.main(sys.argv[2:])


if __name__ == "__main__":
    main()
