"""The machine-readable descriptions of events and APIs."""

import click
import msgspec

from batonlog_service.doors.asyncapi import asyncapi
from batonlog_service.doors.http.openapi import openapi
from batonlog_service.doors.schemas import NAMED_TYPES, json_schema

_DOCUMENTS = {"openapi": openapi, "asyncapi": asyncapi}


@click.command()
@click.argument(
    "name", type=click.Choice([*_DOCUMENTS, *NAMED_TYPES]), default="events", metavar="[NAME]"
)
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def schema(name: str) -> None:
    """Print a JSON Schema, or the OpenAPI or AsyncAPI document. It needs no service.

    NAME is openapi, asyncapi, events (the default), one event's type such as offer, verdict,
    queries, handoff or inbox.
    """
    document = _DOCUMENTS[name]() if name in _DOCUMENTS else json_schema(name)
    click.echo(msgspec.json.format(msgspec.json.encode(document)))
