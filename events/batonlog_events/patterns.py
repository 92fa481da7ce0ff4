"""Patterns in grants and scopes, where `*` matches any run of characters."""

import re
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

Value = TypeVar("Value")

_DOT_SEGMENT = re.compile(r"(?:^|[/\\:])\.\.(?:[/\\]|\Z)")


def matches(pattern: str, text: str) -> bool:
    """Also says whether one pattern lies within another: only `*` can match a `*`."""
    first, *rest = pattern.split("*")
    if not rest:
        return pattern == text
    *middle, last = rest
    start, end = len(first), len(text) - len(last)
    if start > end or not text.startswith(first) or not text.endswith(last):
        return False
    for part in middle:
        if (found := text.find(part, start, end)) < 0:
            return False
        start = found + len(part)
    return True


def climbs_out(text: str) -> bool:
    return _DOT_SEGMENT.search(text) is not None


class PatternIndex(Generic[Value]):
    """Finds the patterns that match a text by their literal ends, not by trying each."""

    def __init__(self, make_value: Callable[[], Value]) -> None:
        self._make_value = make_value
        self._literal: dict[str, Value] = {}
        self._by_ends: dict[tuple[str, str], dict[str, Value]] = {}
        self._end_lengths: set[tuple[int, int]] = set()

    def slot(self, pattern: str) -> Value:
        bucket = self._literal
        if "*" in pattern:
            ends = pattern.partition("*")[0], pattern.rpartition("*")[2]
            self._end_lengths.add((len(ends[0]), len(ends[1])))
            bucket = self._by_ends.setdefault(ends, {})
        if pattern not in bucket:
            bucket[pattern] = self._make_value()
        return bucket[pattern]

    def matching(self, text: str) -> Iterator[Value]:
        if text in self._literal:
            yield self._literal[text]
        length = len(text)
        for head, tail in self._end_lengths:
            if head + tail <= length and (
                bucket := self._by_ends.get((text[:head], text[length - tail :]))
            ):
                yield from (value for pattern, value in bucket.items() if matches(pattern, text))
