"""The fenced append, which is all that keeps two writers from forking a ledger."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from batonlog.link import NoAnswer
from batonlog_events.subjects import Subjects
from batonlog_service.broker.jetstream import (
    STREAM_NOT_FOUND,
    WRONG_LAST_SEQUENCE,
    BrokerError,
    JetStream,
    checked,
)
from batonlog_service.workspace import Fatal

log = logging.getLogger("batonlog")

_APPEND_SECONDS = 1.0
_APPEND_SECONDS_MAX = 16.0
_RETRY_SECONDS = 0.05
_REFUSED_SECONDS = 0.5


class FenceLost(Exception):
    """Another aggregator has written to the ledger."""


async def append(
    jetstream: JetStream,
    subjects: Subjects,
    number: int,
    record: bytes,
    require_end: Callable[[int], Awaitable[None]],
) -> None:
    """Returns once these bytes are record `number`. Sending them again is safe: one try can land.

    `require_end` raises if the ledger has lost its end, up to the record that it is given.
    """
    fence = {"Nats-Expected-Last-Sequence": str(number - 1)}
    # A large record on a slow disk must not be sent over and over.
    patience = min(_APPEND_SECONDS + len(record) / 1e6, _APPEND_SECONDS_MAX)
    failures = 0
    while True:
        try:
            answer = await jetstream.link.request(subjects.ledger, record, patience, fence)
            if (place := checked(answer)["seq"]) != number:
                raise Fatal(f"the broker ignores the fence: it stored record {number} as {place}")
            return
        except NoAnswer as silence:
            failure: Exception = silence
            # Asking takes long while there is no leader, and would delay the next try.
            is_in_doubt = failures % 20 == 19 and not await _exists(jetstream, subjects)
        except BrokerError as error:
            failure, is_in_doubt = error, error.code == WRONG_LAST_SEQUENCE
            if not is_in_doubt:
                await asyncio.sleep(_REFUSED_SECONDS)
        if is_in_doubt:
            # An earlier try may have landed. Only the bytes at its place can tell.
            if (stored := await jetstream.message(subjects.ledger_stream, number)) is not None:
                if stored != record:
                    raise FenceLost
                return
            await require_end(number - 1)
        if (failures := failures + 1) >= 4 and failures.bit_count() == 1:
            log.warning("the broker has not taken record %d yet: %s", number, failure)
        await asyncio.sleep(_RETRY_SECONDS)


async def _exists(jetstream: JetStream, subjects: Subjects) -> bool:
    """Unless the broker says at once that it does not."""
    try:
        await jetstream.try_call(f"STREAM.INFO.{subjects.ledger_stream}", timeout=0.2)
    except BrokerError as error:
        return error.code != STREAM_NOT_FOUND
    except NoAnswer:
        pass
    return True
