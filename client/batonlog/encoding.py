"""Between Python values and JSON: event IDs, and payloads of the user's own types."""

import json
import os
import re
import sys
import time
from collections.abc import Mapping
from itertools import count
from typing import Any, TypeVar

import msgspec

from batonlog.errors import Mismatch, refusal
from batonlog_events.brief import ReceivedBrief
from batonlog_events.events import Base

Value = TypeVar("Value")
EventLike = Base | Mapping[str, Any] | bytes | str


class _Ids:
    """Time-ordered, and unique without a system call for each."""

    def __init__(self) -> None:
        self.reseed()
        os.register_at_fork(after_in_child=self.reseed)

    def reseed(self) -> None:
        self._numbers, self._process = count(), os.urandom(7).hex()

    def __call__(self) -> str:
        milliseconds = time.time_ns() // 1_000_000
        return f"{milliseconds:012x}{next(self._numbers) & 0xFFFFFF:06x}{self._process}"


new_id = _Ids()


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        # In its JSON mode, pydantic too writes NaN as null.
        json.dumps(value.model_dump(), allow_nan=False, default=str, skipkeys=True)
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, msgspec.Raw):  # The encoder takes it, but `to_builtins` does not.
        return msgspec.json.decode(value)
    raise TypeError(f"a value of type {type(value).__name__} can't be sent as JSON")


_encode = msgspec.json.Encoder(enc_hook=_plain).encode
_pack = msgspec.msgpack.Encoder(enc_hook=_plain).encode
# A double whose exponent is all ones.
_INFINITE_FLOAT = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


def _may_be_infinite(value: Any) -> bool:
    """MessagePack keeps a float's bits, and is far quicker to search than the value to walk."""
    try:
        return _INFINITE_FLOAT.search(_pack(value)) is not None
    except OverflowError:
        return True


def to_json(value: Any) -> bytes:
    try:
        data = _encode(value)
        # msgspec writes NaN and infinity as null, which would change the content unnoticed.
        if b"null" in data and _may_be_infinite(value):
            plain = msgspec.to_builtins(value, enc_hook=_plain, builtin_types=(), str_keys=True)
            json.dumps(plain, allow_nan=False)
    except RecursionError:
        raise refusal("too_deep", "the value is nested too deeply to be sent") from None
    except (TypeError, ValueError) as error:
        raise refusal("invalid_json", f"the value can't be sent as JSON: {error}") from None
    return data


def _unaltered(text: str) -> float | msgspec.Raw:
    return number if _encode(number := float(text)) == text.encode() else msgspec.Raw(text)


def decoder(kind: type[Value], exact: bool) -> msgspec.json.Decoder[Value]:
    """With `exact`, an untyped number stays `Raw` unless a float is written with its digits."""
    return msgspec.json.Decoder(kind, float_hook=_unaltered if exact else None)


def from_json(data: bytes | msgspec.Raw, kind: type[Value], exact: bool) -> Value:
    return decoder(kind, exact).decode(data)


def event_bytes(event: EventLike) -> bytes:
    """Adds an ID where there is none. Text is otherwise sent as it is, even if it is broken."""
    if isinstance(event, Base):
        return to_json(event)
    if isinstance(event, Mapping):
        return to_json(event if event.get("id") is not None else {**event, "id": new_id()})
    body = (event.encode(errors="surrogatepass") if isinstance(event, str) else event).strip()
    try:
        fields = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError):
        return body
    if "id" in fields:
        is_null = bytes(fields["id"]) == b"null"
        return _encode(fields | {"id": new_id()}) if is_null else body
    return b'{"id":"%s"%s%s' % (new_id().encode(), b"," if fields else b"", body[1:])


def sendable(brief: Any) -> Any:
    return brief.restated() if isinstance(brief, ReceivedBrief) else brief


def _uses_pydantic(kind: Any) -> bool:
    return hasattr(kind, "model_validate") or any(
        map(_uses_pydantic, getattr(kind, "__args__", ()))
    )


def converted(value: Any, kind: Any, exact: bool = False) -> Any:
    """A JSON value as a msgspec struct, dataclass, pydantic model or any type that they take."""
    try:
        if _uses_pydantic(kind):
            return sys.modules["pydantic"].TypeAdapter(kind).validate_json(_encode(value))
        return from_json(_encode(value), kind, exact)
    except ValueError as error:
        raise Mismatch(f"not a valid {getattr(kind, '__name__', kind)}: {error}") from None
