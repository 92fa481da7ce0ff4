"""The geometry of the overview's activity chart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from batonlog_service.web.console.rendering import instant

SERIES = ("applied", "duplicate", "rejected", "conflict")


class Period(NamedTuple):
    label: str
    bucket_ms: int
    buckets: int
    tick_format: str

    @property
    def length_ms(self) -> int:
        return self.bucket_ms * self.buckets

    def start(self, now: int) -> int:
        """Such that `now` falls into the last bucket."""
        return (now // self.bucket_ms + 1) * self.bucket_ms - self.length_ms


PERIODS = {
    "1m": Period("1 min", 1000, 60, "%H:%M:%S"),
    "10m": Period("10 min", 10_000, 60, "%H:%M:%S"),
    "1h": Period("1 h", 60_000, 60, "%H:%M"),
    "24h": Period("24 h", 1_800_000, 48, "%H:%M"),
    "7d": Period("7 d", 10_800_000, 56, "%b %d %H:%M"),
    "30d": Period("30 d", 43_200_000, 60, "%b %d"),
}


def period_since(first: int, now: int) -> str:
    """The shortest that shows everything, or else the longest."""
    return next((name for name, period in PERIODS.items() if period.start(now) <= first), "30d")


class Segment(NamedTuple):
    series: str
    # Both in percent of the chart's height, from its top.
    y: float
    height: float


@dataclass
class Column:
    # In percent of the chart's width.
    x: float
    label: str
    counts: dict[str, int]
    segments: list[Segment]


@dataclass
class Activity:
    columns: list[Column]
    column_width: float
    top: int
    totals: dict[str, int]


def _round_up(count: int) -> int:
    """To a number whose half is a round one too."""
    scale: int = 10 ** (len(str(count)) - 1)
    return next(step * scale for step in (2, 4, 6, 8, 10) if step * scale >= count)


def activity(rows: Sequence[Mapping[str, Any]], period: Period, start: int) -> Activity:
    counts = {row["bucket"]: {series: row[series] for series in SERIES} for row in rows}
    top = _round_up(max((sum(bucket.values()) for bucket in counts.values()), default=0))
    width, columns = 100 / period.buckets, []
    for index in range(period.buckets):
        bucket, y, segments = counts.get(index, {}), 100.0, []
        for series, count in bucket.items():
            if count:
                y -= (height := 100 * count / top)
                segments.append(Segment(series, round(y, 3), round(height, 3)))
        label = instant(start + index * period.bucket_ms).strftime(period.tick_format)
        columns.append(Column(round(index * width, 3), label, bucket, segments))
    totals = {series: sum(bucket[series] for bucket in counts.values()) for series in SERIES}
    return Activity(columns, round(width * 0.72, 3), top, totals)
