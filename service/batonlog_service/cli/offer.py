"""Starting a handoff from flags or a file."""

import json
import tomllib
from collections.abc import Mapping
from typing import IO, Any

import click
import msgspec

from batonlog import Agent, BatonlogError, Brief, Pending
from batonlog.encoding import new_id
from batonlog_events.limits import EVENT_BYTES_MAX
from batonlog_events.parsing import unique_keys
from batonlog_events.verdict import Refusal
from batonlog_service.cli.common import POSITIVE_SECONDS, as_agent, json_option
from batonlog_service.cli.handoffs import print_ending
from batonlog_service.cli.output import print_json, printable

# Indentation and comments take room that the event does not.
_FILE_BYTES_MAX = 8 * EVENT_BYTES_MAX

wait_option = click.option("--wait", is_flag=True, help="Wait for the end, and print the result.")
id_option = click.option("--id", "handoff", help="The handoff's ID; with one, a repeat is safe.")


def _decoded(text: str, is_toml: bool = False) -> Any:
    if is_toml:
        return tomllib.loads(text)
    # As a float, a long number would be rounded.
    return json.loads(text, object_pairs_hook=unique_keys, parse_float=msgspec.Raw)


def _read(file: IO[bytes]) -> Any:
    """TOML if its name says so, and otherwise JSON."""
    name = getattr(file, "name", "the input")
    is_toml = name.lower().endswith(".toml")
    try:
        if len(data := file.read(_FILE_BYTES_MAX + 1)) > _FILE_BYTES_MAX:
            problem = f"too large: an offer holds at most {EVENT_BYTES_MAX:,} bytes"
        else:
            return _decoded(data.decode("utf-8-sig"), is_toml)
    except UnicodeDecodeError:
        problem = "not UTF-8 text; save it as UTF-8"
    except (ValueError, RecursionError, Refusal) as error:
        problem = f"not valid {'TOML' if is_toml else 'JSON'}: {error}"
    raise BatonlogError(printable(f"{name} is {problem}"))


def _fields(context: click.Context, _: object, file: IO[bytes] | None) -> Any:
    """Before the event loop runs, where Ctrl-C could not end a wait for input."""
    return {} if file is None else _read(file)


class JsonValue(click.ParamType[Any]):
    name = "json"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value.startswith("@"):
            return _read(click.File("rb").convert(value[1:], param, ctx))
        try:
            return _decoded(value)
        except (ValueError, RecursionError, Refusal) as error:
            self.fail(f"not valid JSON ({error}); text needs quotes, and a file is @FILE")


@click.command()
@click.argument("fields", metavar="[FILE]", type=click.File("rb"), required=False, callback=_fields)
@click.option("--to", metavar="NAME", help="An agent, or role:NAME.")
@click.option("--goal", help="The result that is wanted.")
@click.option("--next-step", help="What the recipient should do next.")
@click.option("--summary")
@click.option("--payload", type=JsonValue(), help="A JSON value, or @FILE.")
@click.option("--open-point", "open_points", multiple=True, help="May repeat.")
@id_option
@click.option("--case", help="The case's ID. [default: the handoff's]")
@click.option("--scope", nargs=2, multiple=True, metavar="ACTION OBJECT", help="May repeat.")
@click.option("--accept-within", type=POSITIVE_SECONDS, help="[default: a day]")
@click.option("--complete-within", type=POSITIVE_SECONDS, help="[default: a day]")
@click.option("--escalate-to", multiple=True, metavar="NAME", help="May repeat, in order.")
@click.option("--fallback", type=click.Choice(["return", "abort"]), help="[default: return]")
@click.option("--attempts", type=int, help="[default: 3]")
@click.option("--max-hops", type=int, help="[default: 32]")
@wait_option
@json_option
@as_agent(timeout=None)
async def offer(me: Agent, fields: Any, wait: bool, as_json: bool, **flags: Any) -> int:
    """Offer work, and print the handoff's ID.

    FILE (JSON, TOML, or - for JSON on standard input) holds the fields of an offer event; those of
    the brief may stand at its top. Flags replace what it says.
    """
    if not (isinstance(fields, dict) and isinstance(brief := fields.pop("brief", {}), dict)):
        raise BatonlogError("the file, and its `brief`, must each be one object")
    if fields.pop("type", "offer") != "offer":
        raise BatonlogError("the file holds another event than an offer; use `publish`")
    for name in brief.keys() & fields.keys():
        raise BatonlogError(f"the file has {name!r} both at its top and in `brief`")
    flags["scope"] = tuple({"action": action, "object": on} for action, on in flags["scope"])
    # With only an `id`, the file's author means the handoff, as with the flag.
    if "id" in fields and "handoff" not in fields:
        fields["handoff"] = fields.pop("id")
    fields |= {name: value for name, value in flags.items() if value not in (None, ())}
    brief |= {name: fields.pop(name) for name in Brief.__struct_fields__ if name in fields}
    for name in ("to", "goal", "next_step"):
        if name not in fields and name not in brief:
            raise click.UsageError(f"give --{name.replace('_', '-')}, or `{name}` in a file")
    return await send_offer(me, fields | {"brief": brief}, wait, as_json)


async def send_offer(me: Agent, fields: Mapping[str, Any], wait: bool, as_json: bool) -> int:
    event = {"type": "offer", "handoff": new_id(), **fields}
    handoff = event["handoff"]
    try:
        # Only the wait for the end is without limit.
        verdict = await me.apply(event, timeout=30 if me.timeout == float("inf") else None)
    except Pending:
        raise Pending(
            f"the offer has no verdict yet; to learn it, repeat this command with --id {handoff}"
        ) from None
    if wait:
        click.echo(f"waiting for {printable(handoff)}", err=True)
        return await print_ending(me, handoff, as_json)
    if as_json:
        print_json({"handoff": handoff, **msgspec.to_builtins(verdict)})
    else:
        click.echo(printable(handoff))
    return 0
