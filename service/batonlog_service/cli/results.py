"""A query's result as a table, JSON, CSV or Parquet, and the options that choose."""

import csv
import io
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, aclosing
from pathlib import Path
from typing import IO, Any

import click
import msgspec

from batonlog import BatonlogError
from batonlog_projections.answers import Page
from batonlog_service.auditor import Auditor
from batonlog_service.cli.common import Command
from batonlog_service.cli.files import NEW_FILE, replacing
from batonlog_service.cli.output import json_line, print_table, printable
from batonlog_service.cli.progress import progress_bar
from batonlog_service.projector import requests as r

_FORMATS = ("table", "json", "jsonl", "csv", "parquet")
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")  # noqa: RUF001
_ROW_GROUP_BYTES = 32 * 2**20
# As a float, a number could be rounded, or out of range.
_decode_rows = msgspec.json.Decoder(list[list[Any]], float_hook=msgspec.Raw).decode
_decode_cells = msgspec.json.Decoder(list[list[msgspec.Raw]]).decode


def format_option(command: Command) -> Command:
    """Passes `form`, which is None unless the user chose one."""
    as_json = click.option("--json", "form", flag_value="json", help="The same as --format json.")
    choice = click.Choice(_FORMATS)
    form = click.option("--format", "form", type=choice, help="[default: table]")
    return form(as_json(command))


def _pairs(context: click.Context, _: object, given: Sequence[str]) -> dict[str, str]:
    if any("=" not in pair for pair in given):
        raise click.BadParameter("write it as NAME=VALUE")
    return dict(pair.split("=", 1) for pair in given)


param_option = click.option(
    "-p", "--param", "params", multiple=True, metavar="NAME=VALUE", callback=_pairs,
    help="The text that $NAME stands for.",
)  # fmt: skip
output_option = click.option(
    "-o", "--output", type=NEW_FILE, help="Write to this file, in the format of its suffix."
)


def _csv_cell(value: Any) -> str:
    """A spreadsheet shows a cell that starts with an apostrophe as text."""
    if not isinstance(value, str):
        return "" if value is None else msgspec.json.encode(value).decode()
    risky = value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))
    return f"'{value}" if risky else value


async def _write_csv(pages: AsyncIterator[Page], file: IO[bytes]) -> None:
    is_first = True
    async for page in pages:
        rows = [page.columns] * is_first + _decode_rows(page.rows)
        # Quoting all keeps a spreadsheet that splits at semicolons from finding a formula there.
        writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerows(map(_csv_cell, row) for row in rows)
        written, is_first = text.getvalue(), False
        file.write((printable(written, keep_lines=True) if file.isatty() else written).encode())


async def _write_json(pages: AsyncIterator[Page], file: IO[bytes], as_lines: bool) -> None:
    """If a later page fails, the array stays unclosed, so no reader takes it for the whole."""
    mark = b"["
    async for page in pages:
        # Numbers pass through as they were written, whatever their precision.
        objects = [dict(zip(page.columns, row, strict=True)) for row in _decode_cells(page.rows)]
        if as_lines:
            file.writelines(map(json_line, objects))
        elif objects:
            file.write(mark + json_line(objects)[1:-2])
            mark = b","
    if not as_lines:
        file.write(b"[]\n" if mark == b"[" else b"]\n")


async def _write_parquet(pages: AsyncIterator[Page], file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    writer, tables = None, []
    async for page in pages:
        tables.append(pa.ipc.open_stream(page.arrow).read_all())
        if page.last or sum(table.nbytes for table in tables) >= _ROW_GROUP_BYTES:
            try:
                writer = writer or pq.ParquetWriter(file, tables[0].schema, compression="zstd")
                writer.write_table(pa.concat_tables(tables))
            except pa.ArrowNotImplementedError as error:
                raise BatonlogError(f"Parquet can't hold a column; cast it: {error}") from None
            tables = []
    assert writer is not None
    writer.close()


async def print_result(
    auditor: Auditor,
    query: str,
    params: dict[str, Any] | None = None,
    form: str | None = None,
    output: Path | None = None,
) -> None:
    """Page by page, so that a result may be larger than memory."""
    form = form or (output.suffix[1:].lower() if output else "table")
    if output and form not in _FORMATS[1:]:
        raise click.UsageError(f"--output takes one of the formats {', '.join(_FORMATS[1:])}")
    if form == "parquet" and not output and sys.stdout.isatty():
        raise click.UsageError("Parquet is binary; give --output FILE")
    request = r.Sql(query, params or None, "arrow" if form == "parquet" else "json")
    with ExitStack() as stack:
        file: IO[bytes] = sys.stdout.buffer
        if output:
            file = stack.enter_context(stack.enter_context(replacing(output)).open("wb"))
            stack.enter_context(progress_bar("Writing", None))
        async with aclosing(auditor.pages(request)) as pages:
            if form == "table":
                async for page in pages:
                    if (rows := _decode_rows(page.rows)) or not page.number:
                        print_table(page.columns, rows)
            elif form == "csv":
                await _write_csv(pages, file)
            elif form == "parquet":
                await _write_parquet(pages, file)
            else:
                await _write_json(pages, file, as_lines=form == "jsonl")
        file.flush()
