"""What it means for two JSON values to be the same content."""

from collections.abc import Iterator
from decimal import Decimal
from hashlib import sha256
from itertools import islice
from typing import Any

import msgspec

DIFFERS_MAX = 20
_PATH_LENGTH_MAX = 512
_NOT_CONTENT = ("trace", "parent_epoch")
_ABSENT = object()

# Decimals, so that 9007199254740993.0 is not rounded into its neighbour.
_exact = msgspec.json.Decoder(float_hook=Decimal)
_sorted = msgspec.json.Encoder(order="sorted")


def differing_paths(first: bytes, second: bytes, ignore: tuple[str, ...] = ()) -> list[str]:
    """Where two events differ in content; empty if they are the same."""
    if first == second:
        return []
    try:
        values = [_exact.decode(first), _exact.decode(second)]
        for value in values:
            for field in _NOT_CONTENT + ignore:
                value.pop(field, None)
        return value_differences(*values)
    except (ValueError, ArithmeticError, RecursionError):
        return ["$"]


def value_differences(first: Any, second: Any) -> list[str]:
    paths = islice(_walk(first, second, ""), DIFFERS_MAX)
    return [path.removeprefix(".")[:_PATH_LENGTH_MAX] or "$" for path in paths]


def _walk(first: Any, second: Any, path: str) -> Iterator[str]:
    if isinstance(first, dict) and isinstance(second, dict):
        for key in first | second:
            yield from _walk(first.get(key, _ABSENT), second.get(key, _ABSENT), f"{path}.{key}")
    elif isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        for index, pair in enumerate(zip(first, second, strict=True)):
            yield from _walk(*pair, f"{path}[{index}]")
    elif first != second or isinstance(first, bool) != isinstance(second, bool):
        yield path


def canonical(value: Any) -> str:
    """One spelling for each JSON value: sorted keys, whole numbers without a fraction."""
    return _sorted.encode(_whole_numbers(value)).decode()


def digest_of(*values: Any) -> str:
    return sha256(canonical(values).encode()).hexdigest()


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_whole_numbers(item) for item in value]
    return value
