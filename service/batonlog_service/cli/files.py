"""Files that commands write: whole or not at all, and readable by their owner alone."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from batonlog import BatonlogError

NEW_FILE = click.Path(dir_okay=False, path_type=Path)
OLD_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a path to write to. What is there takes the target's place if all goes well."""
    if target == Path("-"):
        raise BatonlogError("this can't be written to standard output; name a file")
    if target.exists() and not target.is_file():
        raise BatonlogError(f"can't write {target}: it is not a regular file")
    try:
        with tempfile.TemporaryDirectory(prefix=f".{target.name}-", dir=target.parent) as folder:
            yield (written := Path(folder, target.name))
            written.chmod(0o600)
            with written.open("rb") as file:
                os.fsync(file.fileno())
            written.replace(target)
    except OSError as error:
        raise BatonlogError(f"can't write {target}: {error.strerror or error}") from None
