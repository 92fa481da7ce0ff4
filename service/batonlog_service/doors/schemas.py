"""JSON Schemas, made from the msgspec types that the service itself decodes with."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from batonlog_events import protocol as p
from batonlog_events.events import EVENT_TYPES, Event
from batonlog_events.verdict import Verdict

Schema = dict[str, Any]

DIALECT = "https://json-schema.org/draft/2020-12/schema"
NAMED_TYPES: dict[str, Any] = {
    "events": Event,
    **EVENT_TYPES,
    "verdict": Verdict,
    "queries": p.Query,
    "handoff": p.HandoffView,
    "inbox": list[p.InboxItem],
}

# What a name and a type don't tell. A field means the same in every event that has it.
_EVENT_FIELDS = {
    "id": "Made for you if left out. Reuse one only to repeat exactly the same event.",
    "trace": "A W3C traceparent.",
    "handoff": "The handoff's ID. Its sender chooses it, and it is unique in the workspace.",
    "epoch": "The epoch that your accept returned.",
    "to": "An agent's name, or role:NAME.",
    "case": "Groups handoffs. By default, the root handoff's ID.",
    "parent": "A handoff that you hold, of which this one is a part.",
    "parent_epoch": "Your epoch of the parent.",
    "scope": "The outside effects that the holder may have. By default, none.",
    "accept_within": "Seconds.",
    "complete_within": "Seconds, from the accept.",
    "escalate_to": "Agents who get it in turn after a decline or a missed deadline.",
    "lease": "Seconds between `progress` events before you lose it. By default there is no lease.",
    "max": "In place of `handoff`: take up to this many of your oldest offers.",
    "relies_on": "IDs of claims that must be confirmed.",
    "within": "Seconds for which the `go` holds.",
    "expires_in": "Seconds.",
    "holds": "Whether the claims that cite the source are still true.",
    "keep": "The ID of the claim that stands.",
}


def components(types: Sequence[Any], at: str) -> tuple[tuple[Schema, ...], dict[str, Schema]]:
    """A schema for each type, and the definitions that these refer to under `at`."""
    schemas, definitions = msgspec.json.schema_components(types, ref_template=f"{at}/{{name}}")
    for node in _objects([schemas, definitions]):
        if isinstance(pattern := node.get("pattern"), str):
            # JSON Schema's patterns are ECMAScript's, where `$` is what `\Z` is in Python.
            node["pattern"] = pattern.replace(r"\Z", "$")
    for kind in EVENT_TYPES.values():
        if definition := definitions.get(kind.__name__):
            definition["required"].remove("id")
            for name, field in definition["properties"].items():
                if name in _EVENT_FIELDS:
                    field["description"] = _EVENT_FIELDS[name]
    return schemas, definitions


def json_schema(name: str) -> Schema:
    [schema], definitions = components([NAMED_TYPES[name]], "#/$defs")
    return {"$schema": DIALECT, **schema, "$defs": definitions}


def inline_schema(kind: Any) -> Schema:
    """With no references and no nullable wrappers, which some models' tool calling can't take."""
    [schema], definitions = components([kind], "")

    def inline(node: Schema) -> Schema:
        node = definitions.get(node.get("$ref", "")[1:], {}) | node
        if {"type": "null"} in (options := node.get("anyOf", ())) and len(options) == 2:
            node = inline(next(o for o in options if o != {"type": "null"})) | node
            del node["anyOf"]
        if "items" in node:
            node["items"] = inline(node["items"])
        if "properties" in node:
            node["properties"] = {name: inline(f) for name, f in node["properties"].items()}
        if node.get("default") in (None, [], ()):
            node.pop("default", None)
        return {key: value for key, value in node.items() if key not in ("$ref", "title")}

    return inline(schema)


def _objects(value: Any) -> Iterator[Schema]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _objects(item)
