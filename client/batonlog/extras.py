"""Libraries that are not installed with batonlog itself."""

from collections.abc import Iterator
from contextlib import contextmanager

from batonlog.errors import BatonlogError


class MissingExtra(ModuleNotFoundError, BatonlogError):
    """The message says what to install."""


@contextmanager
def needing(requirement: str) -> Iterator[None]:
    """Goes around the imports that `requirement` makes possible."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"this needs an extra: pip install '{requirement}'"
        raise MissingExtra(message, name=error.name) from error
