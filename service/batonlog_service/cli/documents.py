"""A case's documents."""

import mimetypes
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from batonlog import Agent
from batonlog_service.cli.common import as_agent, json_option
from batonlog_service.cli.files import NEW_FILE, OLD_FILE
from batonlog_service.cli.output import print_json, printable

_case_option = click.option("--case", help="The case, by its ID.")
_handoff_option = click.option("--handoff", help="The case, by one of its handoffs.")


def _require_one(where: dict[str, Any]) -> None:
    if (where["case"] is None) == (where["handoff"] is None):
        raise click.UsageError("give either --case or --handoff")


@click.group()
def document() -> None:
    """Add and read the documents of a case."""


@document.command()
@click.argument("name")
@click.argument("file", type=OLD_FILE)
@_case_option
@_handoff_option
@click.option("--epoch", type=int, help="If you write as the handoff's holder.")
@click.option("--version", type=click.IntRange(1), default=1, show_default=True)
@json_option
@as_agent()
async def put(me: Agent, name: str, file: Path, as_json: bool, **where: Any) -> None:
    """Add FILE as a version of the document NAME. Briefs cite it as doc:NAME."""
    _require_one(where)
    cited = await me.put_document(name, file, media_type=mimetypes.guess_type(file)[0], **where)
    if as_json:
        print_json(cited)
    else:
        click.echo(printable(f"{cited.uri} is at {cited.version}"))


@document.command()
@click.argument("name")
@_case_option
@_handoff_option
@click.option("--version", type=click.IntRange(1), help="[default: the latest]")
@click.option("--output", "-o", type=NEW_FILE)
@as_agent()
async def get(me: Agent, name: str, output: Path | None, **where: Any) -> None:
    """Write a document to a file or a pipe, once it has been checked against its digest."""
    _require_one(where)
    if output is not None:
        await me.save_document(name, output, **where)
        return
    if sys.stdout.isatty():
        raise click.UsageError("a document may hold anything; give --output, or use a pipe")
    with tempfile.TemporaryDirectory() as folder:
        await me.save_document(name, checked := Path(folder, "document"), **where)
        with checked.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
