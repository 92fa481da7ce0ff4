"""What it means for two JSON values to be the same content."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from hashlib import sha256
from itertools import islice
from typing import Any

import msgspec

DIFFERS_MAX = 20
_PATH_LENGTH_MAX = 512
_NOT_CONTENT = ("trace", "parent_epoch")
_ABSENT = object()
# What bytes that are no JSON object raise on the way to their content.
_UNREADABLE = (ValueError, ArithmeticError, RecursionError)
_UNROUNDED = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
# Longer ones keep their exponent, or a short text could stand for a great many digits.
_DIGITS_MAX = 64


def exact_number(text: str) -> int | Decimal:
    """No float, so that 9007199254740993.0 is not rounded into its neighbour."""
    number = Decimal(text).normalize(_UNROUNDED)
    is_whole = number.adjusted() < _DIGITS_MAX and number == number.to_integral_value()
    return int(number) if is_whole else number


_exact = msgspec.json.Decoder(dict[str, Any], float_hook=exact_number)
_sorted = msgspec.json.Encoder(order="sorted", decimal_format="number")


def _content(body: bytes, ignore: tuple[str, ...] = ()) -> dict[str, Any]:
    fields = _exact.decode(body)
    for name in _NOT_CONTENT + ignore:
        fields.pop(name, None)
    return fields


def content_digest(body: bytes) -> str:
    """The same for every spelling of an event. Bytes that are none stand for themselves."""
    with suppress(*_UNREADABLE):
        body = _sorted.encode(_content(body))
    return sha256(body).hexdigest()


def differing_paths(first: bytes, second: bytes, ignore: tuple[str, ...] = ()) -> list[str]:
    """Where two events differ in content; empty if they are the same."""
    if first == second:
        return []
    try:
        return value_differences(_content(first, ignore), _content(second, ignore))
    except _UNREADABLE:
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
    """One spelling for each JSON value: sorted keys, and numbers as `exact_number` has them."""
    return _sorted.encode(_without_floats(value)).decode()


def digest_of(*values: Any) -> str:
    return sha256(canonical(values).encode()).hexdigest()


def _without_floats(value: Any) -> Any:
    if isinstance(value, float):
        return exact_number(repr(value))
    if isinstance(value, dict):
        return {key: _without_floats(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_floats(item) for item in value]
    return value
