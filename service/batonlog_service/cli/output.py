"""Printing. Whatever an agent wrote stays text: it can't move the cursor or change a colour."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import click
import msgspec

_CONTROLS = "\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_CONTROL = re.compile(f"[\n{_CONTROLS}]")
_CONTROL_BUT_NEWLINE = re.compile(f"[{_CONTROLS}]")
# JSON escapes the other controls by itself.
_CONTROL_IN_JSON = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")


def printable(text: str, keep_lines: bool = False) -> str:
    pattern = _CONTROL_BUT_NEWLINE if keep_lines else _CONTROL
    return pattern.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def json_line(value: Any) -> bytes:
    data = msgspec.json.encode(value)
    if data.isascii() and b"\x7f" not in data:
        return data + b"\n"
    return _CONTROL_IN_JSON.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), data) + b"\n"


def print_json(value: Any) -> None:
    sys.stdout.buffer.write(json_line(value))
    sys.stdout.buffer.flush()


def cell(value: Any) -> str:
    if value is None:
        return ""
    return printable(value if isinstance(value, str) else msgspec.json.encode(value).decode())


def time_text(milliseconds: int | None) -> str:
    if milliseconds is None:
        return ""
    return f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Folded to fit a terminal; for a pipe or a file, one line a row."""
    cells = [[cell(value) for value in row] for row in rows]
    headings = [cell(column) for column in columns]
    if sys.stdout.isatty() and len(cells) <= 1000:
        _print_folded(headings, cells)
        return
    widths = [min(60, max(map(len, column))) for column in zip(headings, *cells, strict=True)]
    lines = [headings, ["-" * width for width in widths], *cells]
    click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def _print_folded(headings: list[str], cells: list[list[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        table.add_column(Text(heading), overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    Console().print(table)


def print_fields(fields: Mapping[str, Any]) -> None:
    shown = {name: value for name, value in fields.items() if value not in (None, "", [], ())}
    width = max(map(len, shown))
    for name, value in shown.items():
        click.echo(f"{click.style(name.ljust(width), bold=True)}  {cell(value)}")
