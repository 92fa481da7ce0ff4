"""Two events side by side, line against line."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import groupby, islice, zip_longest
from typing import Any, NamedTuple

import msgspec

from batonlog_events.values import DIFFERS_MAX, value_differences
from batonlog_service.web.console.rendering import indented

# Decimals, so that no digit is lost in which the two might differ.
_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number", order="sorted").encode
_CONTEXT_LINES, _CONTEXT_CHARACTERS = 12, 300
# An event of a MiB can have half a million lines.
_COMPARED_LINES_MAX, _SHOWN_LINES_MAX = 20_000, 2000
_ABSENT = object()


class Line(NamedTuple):
    # `same`, `differs`, or `skipped` with a note on the left.
    kind: str
    left: str | None
    right: str | None


def side_by_side(first: str, second: str, differs: Sequence[str]) -> list[Line]:
    """Follows the values, so key order and spacing make no difference.

    `differs` are the verdict's paths. Fields that it does not count, such as a new event's ID,
    stay unmarked.
    """
    counted = {re.split(r"[.\[]", path)[0] for path in differs}
    whole = "$" in counted or len(differs) >= DIFFERS_MAX
    try:
        compared = _compare(_decode(first), _decode(second), "", "", None if whole else counted)
        lines = list(islice(compared, _COMPARED_LINES_MAX))
    except (ValueError, ArithmeticError, RecursionError):
        return [Line("differs", first, second)]
    folded = _folded(lines)
    if len(lines) == _COMPARED_LINES_MAX or len(folded) > _SHOWN_LINES_MAX:
        folded[_SHOWN_LINES_MAX:] = [Line("skipped", "Each event's own page has the rest", None)]
    return folded


def _text(value: Any, indent: str, label: str) -> list[str]:
    if value is _ABSENT:
        return []
    return [indent + line for line in (label + indented(_encode(value).decode())).split("\n")]


def _compare(
    first: Any, second: Any, indent: str, label: str, counted: set[str] | None = None
) -> Iterator[Line]:
    if isinstance(first, dict) and isinstance(second, dict) and (first or second):
        brackets = "{}"
        members = [
            (first.get(key, _ABSENT), second.get(key, _ABSENT), key) for key in first | second
        ]
    elif isinstance(first, list) and isinstance(second, list) and (first or second):
        brackets = "[]"
        members = [(*pair, None) for pair in zip_longest(first, second, fillvalue=_ABSENT)]
    else:
        kind = "differs" if value_differences(first, second) else "same"
        for pair in zip_longest(_text(first, indent, label), _text(second, indent, label)):
            yield Line(kind, *_shortened(*pair))
        return
    yield Line("same", opening := f"{indent}{label}{brackets[0]}", opening)
    for left, right, key in members:
        name = "" if key is None else f"{_encode(key).decode()}: "
        for line in _compare(left, right, f"{indent}  ", name):
            yield line if counted is None or key in counted else line._replace(kind="same")
    yield Line("same", closing := indent + brackets[1], closing)


def _shortened(left: str | None, right: str | None) -> tuple[str | None, str | None]:
    """Two long texts keep only the ends of what they share at their start and at their end."""
    if left is None or right is None:
        return left, right
    start = _shared_start(left, right)
    left, right = left[len(start) :], right[len(start) :]
    end = _shared_start(left[::-1], right[::-1])[::-1]
    before, after = _ends_of(start), _ends_of(end)
    return before + left.removesuffix(end) + after, before + right.removesuffix(end) + after


def _shared_start(first: str, second: str) -> str:
    unequal = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return first[: next(unequal, len(second))]


def _ends_of(text: str) -> str:
    if (skipped := len(text) - 2 * _CONTEXT_CHARACTERS) <= _CONTEXT_CHARACTERS:
        return text
    start, end = text[:_CONTEXT_CHARACTERS], text[-_CONTEXT_CHARACTERS:]
    return f"{start}\n[{skipped:,} equal characters]\n{end}"


def _folded(lines: list[Line]) -> list[Line]:
    """Long runs of equal lines keep only their ends."""
    folded: list[Line] = []
    for kind, group in groupby(lines, key=lambda line: line.kind):
        run = list(group)
        if kind == "same" and (skipped := len(run) - 2 * _CONTEXT_LINES) > _CONTEXT_LINES:
            run[_CONTEXT_LINES:-_CONTEXT_LINES] = [Line("skipped", f"{skipped:,} more lines", None)]
        folded += run
    return folded
