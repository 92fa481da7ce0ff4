"""From an event's bytes to a typed event, or to the reason why they are not one."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from batonlog_events.brief import Brief, Claim, Source
from batonlog_events.events import EVENT_TYPES, Event
from batonlog_events.limits import EVENT_BYTES_MAX, EVENT_DEPTH_MAX, ID_LENGTH_MAX
from batonlog_events.values import exact_number
from batonlog_events.verdict import Refusal, shown

_MESSAGE_LENGTH_MAX = 400
_FREE_FORM = {"payload", "result", "args", "value"}
_SQUARED = bytes.maketrans(b"{}", b"[]")
_NO_MARKS = bytes(byte for byte in range(256) if byte not in b'[]{}:"')
_KINDS: list[type[Struct]] = [*EVENT_TYPES.values(), Brief, Claim, Source]
_FIELD_NAMES = {name for kind in _KINDS for name in kind.__struct_fields__}


class Heading(Struct, gc=False):
    """What can be told of an event, even of one that is not valid."""

    id: Any = None
    type: Any = None
    handoff: Any = None


_decode_heading = msgspec.json.Decoder(Heading).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


class _Reader:
    def __init__(self, float_hook: Callable[[str], Any] | None) -> None:
        self._event = msgspec.json.Decoder(Event, float_hook=float_hook).decode
        self._value = msgspec.json.Decoder(float_hook=float_hook).decode

    def read(self, body: bytes) -> Event:
        event: Event
        try:
            event = self._event(body)
        except msgspec.ValidationError:
            # Many serializers write null for a field that is not set, and 1.0 for 1.
            respelled = _encode(_respelled(self._value(body)))
            try:
                event = self._event(respelled)
            except msgspec.ValidationError as error:
                raise _invalid(error) from None
        return event


_read_quickly, _read_exactly = _Reader(None).read, _Reader(exact_number).read


def parse_event(body: bytes) -> Event:
    check_size(body)
    try:
        event = _read_quickly(body)
        # Bytes that our own encoder would write hold no key twice, and no digit that a float loses.
        if (written := _encode(event)) != body:
            _check_depth(structure := _structure(body))
            if structure.count(b":") != _structure(written).count(b":"):
                json.loads(body, object_pairs_hook=unique_keys)
            if _is_weighed(event):
                event = _read_exactly(body)
        elif _brackets(body) > EVENT_DEPTH_MAX:
            _check_depth(_structure(body))
    except RecursionError:
        raise _too_deep() from None
    except (ValueError, ArithmeticError) as error:
        raise _not_json(error) from None
    return event


def _brackets(body: bytes) -> int:
    # Unlike `count`, `replace` finds a byte with memchr, which is several times quicker.
    return len(body) - len(body.replace(b"[", b"").replace(b"{", b""))


def _is_weighed(event: Event) -> bool:
    """Whether the rules compare or digest its values. Payloads and results they only pass on."""
    return hasattr(event, "args") or bool(getattr(getattr(event, "brief", event), "claims", ()))


def _respelled(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: item if key in _FREE_FORM else _respelled(item)
            for key, item in value.items()
            if item is not None or key in _FREE_FORM or key not in _FIELD_NAMES
        }
    if isinstance(value, list):
        return [_respelled(item) for item in value]
    # A larger float may be the neighbour of the number that was written.
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def check_size(body: bytes) -> None:
    if len(body) > EVENT_BYTES_MAX:
        raise Refusal(
            "too_large",
            f"the event is too large: {len(body):,} bytes, over the limit of {EVENT_BYTES_MAX:,}; "
            "put large content in a document",
        )


def heading_of(body: bytes) -> Heading:
    """The event's ID, type and handoff, each None unless it is usable text."""
    try:
        heading = _decode_heading(body)
    except (ValueError, RecursionError):
        return Heading()
    return Heading(*map(_usable, msgspec.structs.astuple(heading)))


def _usable(value: Any) -> str | None:
    return value if isinstance(value, str) and 0 < len(value) <= ID_LENGTH_MAX else None


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Parsers disagree on which of two equal keys counts, so an auditor could read another
    # amount than the gate did.
    value = dict(pairs)
    if len(value) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise Refusal("duplicate_key", f"the key {shown(key)} appears twice in one object")
    return value


def _structure(text: bytes) -> bytes:
    """The brackets and colons of valid JSON that are outside its strings, all brackets square."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = text.translate(_SQUARED, _NO_MARKS).replace(b'""', b"")
    return b"".join(marks.split(b'"')[::2])


def _check_depth(structure: bytes) -> None:
    brackets = structure.replace(b":", b"")
    for _ in range(EVENT_DEPTH_MAX):
        # Each round takes away the innermost level.
        if not (brackets := brackets.replace(b"[]", b"")):
            return
    raise _too_deep()


def _invalid(error: msgspec.ValidationError) -> Refusal:
    message = str(error)[:_MESSAGE_LENGTH_MAX]
    if message.endswith("`$.type`"):
        message += f"; the event types are {', '.join(EVENT_TYPES)}"
    return Refusal("invalid_event", message)


def _too_deep() -> Refusal:
    return Refusal("too_deep", f"the event is nested more than {EVENT_DEPTH_MAX} levels deep")


def _not_json(error: Exception) -> Refusal:
    if isinstance(error, msgspec.ValidationError | ArithmeticError):
        return Refusal("invalid_json", "a number is out of range; send it as text")
    cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else str(error)
    return Refusal("invalid_json", f"the event is not valid JSON: {cause[:_MESSAGE_LENGTH_MAX]}")
