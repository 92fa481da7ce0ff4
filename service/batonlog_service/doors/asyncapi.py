"""The AsyncAPI document of what agents and the service send each other over NATS."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from batonlog_events import protocol as p
from batonlog_events.envelope import Envelope
from batonlog_events.events import Event
from batonlog_events.subjects import EVERY_SESSION, Subjects
from batonlog_service.doors.schemas import Schema, components

_PARAMETERS = {
    "workspace": "The workspace's ID, from the `workspace:` tag of the agent's JWT.",
    "agent": "The agent's name. It can reach no other agent's subjects.",
    "session": f"The envelope's `session`, or `{EVERY_SESSION}` for what all its processes hear.",
}
_SIGNED = (
    "Each item of `events` is a random nonce of 16 bytes and the JSON bytes of one {}. "
    "The Ed25519 signature covers the line `batonlog 1 PURPOSE WORKSPACE AUTHOR SESSION`, "
    "its line feed, and then each nonce with the SHA-256 of its JSON bytes."
)
_PARTS = (
    f"One over {p.PUSH_PART_BYTES:,} bytes comes in parts, each led by one byte: "
    f"`{p.PART_FIRST.decode()}` the first, `{p.PART_MORE.decode()}` any in between, "
    f"`{p.PART_LAST.decode()}` the last. Ignore any message that is not a push."
)


class Reply(p.Reply, omit_defaults=True):
    """A query's answer, or why it was refused."""

    # msgspec can't put the original's default, which is raw JSON, into a schema.
    value: Any = None


class Push(p.Push, omit_defaults=True):
    replies: Sequence[Reply] = ()  # type: ignore[assignment]


def asyncapi() -> Schema:
    (envelope, push, event, query), schemas = components(
        [Envelope, Push, Event, p.Query], "#/components/schemas"
    )
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            _as_draft_7(field)
    # AsyncAPI has a `discriminator` of its own, which is only a name.
    schemas |= {"Event": {"oneOf": event["anyOf"]}, "Query": {"oneOf": query["anyOf"]}}
    subjects = Subjects("{workspace}")
    message_id = {"type": "string", "description": "The payload's SHA-256, in hex."}
    messages = {
        "intake": {
            "name": "SignedEvents",
            "description": _SIGNED.format("`Event`, which here must have an `id`"),
            "contentType": "application/msgpack",
            "headers": {"type": "object", "properties": {"Nats-Msg-Id": message_id}},
            "payload": envelope,
        },
        "ask": {
            "name": "SignedQuestion",
            "description": _SIGNED.format("`Query`, or of an event whose verdict is late"),
            "contentType": "application/msgpack",
            "payload": envelope,
        },
        "inbox": {"name": "Push", "description": _PARTS, "payload": push},
    }
    channels = {
        "intake": (subjects.intake("{agent}"), "receive", "Store events, to be decided in order."),
        "ask": (subjects.ask("{agent}"), "receive", "Ask a query, or for a missed verdict."),
        "inbox": (subjects.inbox("{agent}", "{session}"), "send", "Verdicts, answers and news."),
    }
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "batonlog",
            "version": version("batonlog"),
            "description": "Operations are the service's: it receives what agents send.",
        },
        "defaultContentType": "application/json",
        "servers": {
            "broker": {
                "host": "{address}",
                "pathname": "",
                "protocol": "nats",
                "description": "Log in with the agent's `.creds` file.",
                "variables": {"address": {"description": "As `batonlog serve` prints it."}},
            }
        },
        "channels": {
            name: {
                "address": address,
                "parameters": {
                    parameter: {"description": text}
                    for parameter, text in _PARAMETERS.items()
                    if f"{{{parameter}}}" in address
                },
                "messages": {name: {"$ref": f"#/components/messages/{name}"}},
            }
            for name, (address, _, _) in channels.items()
        },
        "operations": {
            name: {
                "action": action,
                "summary": summary,
                "channel": {"$ref": f"#/channels/{name}"},
                "messages": [{"$ref": f"#/channels/{name}/messages/{name}"}],
            }
            for name, (_, action, summary) in channels.items()
        },
        "components": {"messages": messages, "schemas": schemas},
    }


def _as_draft_7(node: Any) -> None:
    """AsyncAPI's dialect spells tuples otherwise, and MessagePack carries bytes as they are."""
    if not isinstance(node, dict):
        return
    if node.pop("contentEncoding", None):
        node.clear()
        node |= {"type": "string", "format": "binary"}
    if "prefixItems" in node:
        node["items"], node["additionalItems"] = node.pop("prefixItems"), False
    items = node.get("items")
    for item in items if isinstance(items, list) else [items]:
        _as_draft_7(item)
