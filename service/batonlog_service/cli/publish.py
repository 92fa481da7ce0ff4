"""Events in as JSON Lines, verdicts out."""

import asyncio
import codecs
import os
import sys
from collections.abc import AsyncIterator
from io import BufferedReader
from typing import Any

import click

from batonlog import Agent, BatonlogError, Pending, Refused, Revoked, Verdict
from batonlog.encoding import event_bytes
from batonlog.session import Session
from batonlog.threads import Threads
from batonlog_events.limits import EVENT_BYTES_MAX, MIB
from batonlog_events.parsing import heading_of
from batonlog_service.cli.common import EXIT_PENDING, EXIT_REFUSED, as_agent
from batonlog_service.cli.output import json_line

_READ_BYTES = MIB // 4
# Enough of a longer line to refuse it; the rest is not kept.
_LINE_BYTES_MAX = 2 * EVENT_BYTES_MAX
_CHUNKS_AHEAD = 4

# An event's bytes, and the future of its answer or the reason why it was not sent.
Sent = tuple[bytes, asyncio.Future[Any] | Refused]


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--no-wait", is_flag=True, help="Return once JetStream has stored the events.")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
@as_agent()
async def publish(me: Agent, file: BufferedReader, no_wait: bool) -> int:
    """Publish events, one JSON object a line, and print one verdict a line in the same order."""
    session: Session | Revoked
    try:
        session, _ = await me.connect()
    except Revoked as revoked:
        session = revoked
    chunks: asyncio.Queue[list[Sent] | None] = asyncio.Queue(_CHUNKS_AHEAD)

    async def send_all() -> None:
        try:
            async for lines in _lines(file):
                await chunks.put([_send(session, line, me.timeout, no_wait) for line in lines])
        except Exception:  # Not when it is cancelled: nobody would make room in the queue.
            await chunks.put(None)
            raise
        await chunks.put(None)

    sending, outcomes = asyncio.create_task(send_all()), set()
    try:
        while (chunk := await chunks.get()) is not None:
            for body, answer in chunk:
                if isinstance(answer, asyncio.Future) and not answer.done():
                    sys.stdout.buffer.flush()
                verdict = await _verdict(body, answer)
                outcomes.add("stored" if verdict.code == "stored" else verdict.outcome)
                sys.stdout.buffer.write(json_line(verdict))
            sys.stdout.buffer.flush()
        await sending
    finally:
        sending.cancel()
    if outcomes & {"rejected", "conflict"}:
        return EXIT_REFUSED
    return EXIT_PENDING if "pending" in outcomes else 0


async def _lines(file: BufferedReader) -> AsyncIterator[list[bytes]]:
    """As they arrive, so that a program on the other end of a pipe can wait for each verdict."""
    threads, rest, first = Threads(), b"", True
    # Not through `file`: a thread that holds its buffer's lock at exit aborts the interpreter.
    while data := await threads.call(os.read, file.fileno(), _READ_BYTES):
        if first and data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise BatonlogError("the input is UTF-16 text; save it as UTF-8")
        first = False
        *lines, rest = (rest + data).replace(b"\r", b"\n").split(b"\n")
        rest = rest[:_LINE_BYTES_MAX]
        yield _events_in(lines)
    yield _events_in([rest])


def _events_in(lines: list[bytes]) -> list[bytes]:
    # Files joined with `cat` have a byte order mark in the middle, too.
    return [event for line in lines if (event := line.removeprefix(codecs.BOM_UTF8).strip())]


def _send(session: Session | Revoked, line: bytes, timeout: float, no_wait: bool) -> Sent:
    body = event_bytes(line)
    if isinstance(session, Revoked):
        return body, session
    try:
        return body, session.submit(body, timeout, waits=not no_wait)
    except Refused as refused:
        return body, refused


async def _verdict(body: bytes, answer: asyncio.Future[Any] | Refused) -> Verdict:
    try:
        if isinstance(answer, Refused):
            raise answer.with_traceback(None)
        if (answered := await answer) is not None:
            verdict: Verdict = answered.verdict
            return verdict
    except Pending as pending:
        return pending.verdict
    except Refused as refused:
        return Verdict(
            heading_of(body).id, "rejected", False, refused.code, refused.verdict.message, None
        )
    message = "stored, and not decided yet; publish it again to learn its verdict"
    return Verdict(heading_of(body).id, "pending", False, "stored", message, None)
