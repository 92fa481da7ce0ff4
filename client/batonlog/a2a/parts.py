"""Between our JSON values and A2A's parts.

A string is a text part and any other value a data part. What has no such plain form, such as a
file or several artifacts, is a value `{"a2a": {...}}` that holds A2A's own JSON.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from a2a.types import Artifact, Message, Part
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError
from google.protobuf.message import Message as ProtoMessage
from google.protobuf.struct_pb2 import Struct

from batonlog.encoding import to_json
from batonlog_events.rendering import quote
from batonlog_events.values import canonical

# The key of our own fields in a message's or a task's metadata.
OURS = "batonlog"
NATIVE = "a2a"
JSON_TYPE = "application/json"

# A data part is a protobuf value: its numbers are doubles, and its parser stops at 100 levels, of
# which each of ours takes up to three.
_EXACT_MAX = 2**53 - 1
_DEPTH_MAX = 24


def is_exact(value: Any) -> bool:
    """Whether a double holds each of its whole numbers beyond doubt."""
    if isinstance(value, dict | list):
        return all(map(is_exact, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, int) or abs(value) <= _EXACT_MAX


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _fits(value: Any) -> bool:
    return is_exact(value) and _depth(value) <= _DEPTH_MAX


def as_json(message: ProtoMessage) -> Any:
    """With whole numbers as integers again."""
    return msgspec.json.decode(canonical(MessageToDict(message)))


def native(value: Any, field: str) -> Any:
    """The `field` of `{"a2a": {field: ...}}`, if the value has that form."""
    inner = value.get(NATIVE) if isinstance(value, dict) and len(value) == 1 else None
    return inner.get(field) if isinstance(inner, dict) and len(inner) == 1 else None


def _parsed(items: Any, kind: Any) -> list[Any]:
    """Nothing for what only looks like A2A's JSON; that goes as data."""
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        return []
    try:
        return [ParseDict(item, kind()) for item in items]
    except ParseError:
        return []


def data_parts(value: Any) -> list[Part]:
    if parts := _parsed(native(value, "parts"), Part):
        return parts
    if _fits(value):
        return [ParseDict({"data": value, "mediaType": JSON_TYPE}, Part())]
    return [Part(text=to_json(value).decode(), media_type=JSON_TYPE)]


def is_prose(part: Part) -> bool:
    return part.HasField("text") and part.media_type != JSON_TYPE and not part.filename


def value_of(parts: Sequence[Part]) -> Any:
    if not parts:
        return None
    if all(map(is_prose, parts)):
        # Streamed text comes in many parts, cut anywhere.
        return "".join(part.text for part in parts)
    if len(parts) == 1 and not (part := parts[0]).filename:
        if part.HasField("data"):
            return as_json(part.data)
        if part.HasField("text"):
            return msgspec.json.decode(part.text)
    return {NATIVE: {"parts": [as_json(part) for part in parts]}}


def text_of(message: Message) -> str:
    """For questions, answers and reasons, which are text. Other parts are kept as JSON."""
    return "\n".join(
        part.text if part.HasField("text") else quote(as_json(part)) for part in message.parts
    )


def reply_in(result: Any) -> Message | None:
    """The direct reply that a result `{"a2a": {"message": ...}}` asks for."""
    return next((m for m in _parsed([native(result, "message")], Message) if m.parts), None)


def artifacts_of(result: Any) -> list[Artifact]:
    if result is None or reply_in(result):
        return []
    if artifacts := _parsed(native(result, "artifacts"), Artifact):
        for number, artifact in enumerate(artifacts, 1):
            artifact.artifact_id = artifact.artifact_id or f"result-{number}"
        return artifacts
    parts = [Part(text=result)] if isinstance(result, str) else data_parts(result)
    return [Artifact(artifact_id="result", parts=parts)]


def result_of(artifacts: Sequence[Artifact]) -> Any:
    if len(artifacts) == 1:
        return value_of(artifacts[0].parts)
    return {NATIVE: {"artifacts": [as_json(artifact) for artifact in artifacts]}}


def metadata_with(fields: Any) -> Struct:
    text = to_json(fields)
    value = msgspec.json.decode(text)
    return ParseDict({OURS: value if _fits(value) else text.decode()}, Struct())


def fields_in(metadata: Struct) -> dict[str, Any]:
    """Our own fields: an object, or its JSON text where a protobuf value would change it."""
    fields = as_json(metadata).get(OURS, {})
    if isinstance(fields, str):
        return msgspec.json.decode(fields, type=dict[str, Any])
    return msgspec.convert(fields, dict[str, Any])
