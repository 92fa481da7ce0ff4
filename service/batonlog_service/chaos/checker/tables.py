"""What the checker must remember for the whole run, kept on disk and judged by `checks.sql`."""

import re
import sqlite3
from collections import defaultdict
from importlib.resources import files
from typing import Any

import msgspec

from batonlog_events.verdict import Verdict
from batonlog_service.chaos.checker.report import Report

_ROWS_BUFFERED = 5000
_SCHEMA, *_PARTS = re.split(
    r"^-- check (\w+): (.*)$", (files(__package__) / "checks.sql").read_text(), flags=re.MULTILINE
)


def _number(text: str) -> float:
    return int(value) if (value := float(text)).is_integer() else value


read_json = msgspec.json.Decoder(float_hook=_number).decode
canonical = msgspec.json.Encoder(order="sorted").encode


def gist(verdict: Verdict) -> int:
    """All of a verdict that may never change."""
    taken = tuple(verdict.handoffs or ())
    return hash((verdict.seq, verdict.outcome, verdict.code, verdict.message, verdict.epoch, taken))


class Tables:
    def __init__(self) -> None:
        # With no name, SQLite makes a temporary file once its cache is full.
        self.db = sqlite3.connect("")
        self.db.executescript(_SCHEMA)
        self._rows: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)

    def close(self) -> None:
        self.db.close()

    def add(self, table: str, *row: Any) -> None:
        (rows := self._rows[table]).append(row)
        if len(rows) >= _ROWS_BUFFERED:
            self.flush()

    def flush(self) -> None:
        for table, rows in self._rows.items():
            self.db.executemany(f"INSERT INTO {table} VALUES (?{',?' * (len(rows[0]) - 1)})", rows)
        self._rows.clear()

    def judge(self, report: Report, without: str | None) -> None:
        """Each query gives one row for each thing that it judges: whether it holds, and which."""
        self.flush()
        for check, finding, query in zip(_PARTS[::3], _PARTS[1::3], _PARTS[2::3], strict=True):
            if check == without:
                continue
            judged = 0
            for row in self.db.execute(query):
                judged += 1
                if not row[0]:
                    report.fail(check, finding.format(*row[1:]))
            report.judged[check] += judged
