"""What the broker's nodes say of themselves, asked through the system account."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from batonlog.link import Link

_FIRST_ANSWER_SECONDS = 2.0
_OTHER_ANSWERS_SECONDS = 0.2
_HALTING_ERROR = "stream write error: last msgid mismatch"


async def ask_all(
    link: Link, subject: str, question: Callable[[str], bytes], alone: bool = False
) -> list[Any]:
    """The JSON answers of whoever listens. If it is known to be `alone`, the first one ends it.

    `question` is given the subject on which they are awaited.
    """
    answers: list[Any] = []
    answered = asyncio.Event()

    def note(subject: bytes, reply: bytes, answer: bytes, headers: bytes | None) -> None:
        if answer:
            answers.append(msgspec.json.decode(answer))
        answered.set()

    link.listen(inbox := f"{link.reply_prefix}.all.{os.urandom(8).hex()}", note)
    try:
        link.send(subject, question(inbox), inbox)
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_ANSWER_SECONDS):
                await answered.wait()
            if answers and not alone:
                await asyncio.sleep(_OTHER_ANSWERS_SECONDS)
    finally:
        link.stop_listening(inbox)
    return answers


async def ask_nodes(
    system: Link, report: str, alone: bool = False, **options: Any
) -> list[dict[str, Any]]:
    subject = f"$SYS.REQ.SERVER.PING.{report}"
    answers = await ask_all(system, subject, lambda _: msgspec.json.encode(options), alone)
    return [answer for answer in answers if "data" in answer]


async def halted_at(system: Link, account: str, stream: str) -> int | None:
    """The last sequence of a stream that a wrong `Nats-Expected-Last-Msg-Id` has halted for good.

    Every replica halts at that same message, so one that has got there holds all that was ever
    acknowledged. No other failure counts: a restart or an election may still mend those.
    """
    health = await ask_nodes(system, "HEALTHZ", details=True, account=account, stream=stream)
    halted = {
        node["server"]["id"]
        for node in health
        for problem in node["data"].get("errors", ())
        if _HALTING_ERROR in problem.get("error", "")
    }
    if not halted:
        return None
    ends = [
        int(detail["state"]["last_seq"])
        for node in await ask_nodes(system, "JSZ", account=account, streams=True)
        if node["server"]["id"] in halted
        for held in node["data"].get("account_details", ())
        for detail in held.get("stream_detail", ())
        if detail["name"] == stream
    ]
    return max(ends, default=None)
