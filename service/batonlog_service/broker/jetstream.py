"""JetStream's request API, over a `Link`."""

import asyncio
import logging
from base64 import b64decode
from typing import Any

import msgspec

from batonlog.link import Link, NoAnswer

log = logging.getLogger("batonlog")

STREAM_NOT_FOUND = 10059
MESSAGE_NOT_FOUND = 10037
WRONG_LAST_SEQUENCE = 10071
_UNAVAILABLE = 503
_REQUEST_SECONDS = 2.0
_RETRY_SECONDS = 0.1


class BrokerError(Exception):
    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(error.get("description", "unknown error"))
        self.status, self.code = error.get("code"), error.get("err_code")


def patience(failures: int) -> float:
    """During an election requests vanish, so try often; now and then, allow for a slow broker."""
    return 5.0 if failures % 20 == 19 else 0.5


def checked(answer: bytes) -> dict[str, Any]:
    decoded: dict[str, Any] = msgspec.json.decode(answer)
    if "error" in decoded:
        raise BrokerError(decoded["error"])
    return decoded


def is_led(info: dict[str, Any]) -> bool:
    """With no leader, any replica answers for a stream, however far behind it is."""
    return "cluster" not in info or bool(info["cluster"].get("leader"))


class JetStream:
    def __init__(self, link: Link) -> None:
        self.link = link

    async def try_call(
        self, action: str, request: Any = None, timeout: float = _REQUEST_SECONDS
    ) -> dict[str, Any]:
        data = b"" if request is None else msgspec.json.encode(request)
        return checked(await self.link.request(f"$JS.API.{action}", data, timeout))

    async def call(self, action: str, request: Any = None) -> dict[str, Any]:
        """Waits out a broker that is away or electing a leader. Only for what is safe to repeat."""
        failures = 0
        while True:
            try:
                return await self.try_call(action, request, patience(failures))
            except (NoAnswer, BrokerError) as error:
                if isinstance(error, BrokerError) and error.status != _UNAVAILABLE:
                    raise
                if (failures := failures + 1) % 50 == 0:
                    log.warning("still waiting for JetStream (%s): %s", action, error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def stream(self, name: str, from_leader: bool = True) -> dict[str, Any] | None:
        while True:
            try:
                info = await self.call(f"STREAM.INFO.{name}")
            except BrokerError as error:
                if error.code == STREAM_NOT_FOUND:
                    return None
                raise
            if is_led(info) or not from_leader:
                return info
            await asyncio.sleep(_RETRY_SECONDS)

    async def last_sequence(self, name: str) -> int | None:
        info = await self.stream(name)
        return None if info is None else int(info["state"]["last_seq"])

    async def message(self, stream: str, sequence: int) -> bytes | None:
        return await self.find(stream, {"seq": sequence})

    async def find(self, stream: str, wanted: dict[str, Any]) -> bytes | None:
        try:
            answer = await self.call(f"STREAM.MSG.GET.{stream}", wanted)
        except BrokerError as error:
            if error.code in (MESSAGE_NOT_FOUND, STREAM_NOT_FOUND):
                return None
            raise
        return b64decode(answer["message"].get("data", ""))
