"""One process's conversation with the service: events out, and the inbox sorted to its callers."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from batonlog.credentials import Address
from batonlog.encoding import decoder
from batonlog.errors import BatonlogError, Pending, Unreachable, error_for, refusal
from batonlog.link import Link
from batonlog.publisher import Publisher
from batonlog_events.envelope import NONCE_BYTES, VIA_MARK, Purpose, sign_message
from batonlog_events.parsing import check_size, heading_of
from batonlog_events.protocol import PART_FIRST, PART_LAST, PART_MORE, Answered, Push, Reply
from batonlog_events.subjects import EVERY_SESSION, Subjects
from batonlog_events.verdict import Refusal

log = logging.getLogger("batonlog")

_TICK_SECONDS = 0.25


@dataclass(slots=True)
class _Question:
    purpose: Purpose
    nonce: bytes
    body: bytes
    future: asyncio.Future[Reply | Answered]
    repeat_seconds: float
    asked_at: float = 0.0


class Session:
    def __init__(self, address: Address, via: str | None = None, exact: bool = False) -> None:
        self.exact, self._decode_push = exact, decoder(Push, exact).decode
        credentials = address.credentials()
        self.name, self.workspace = credentials.name, credentials.workspace
        self._id = (f"{via}{VIA_MARK}" if via else "") + os.urandom(12).hex()
        subjects = Subjects(self.workspace)
        self._ask_subject = subjects.ask(self.name)
        self.link = Link(address, subjects.replies(self.name))
        self.link.listen(subjects.inbox(self.name, self._id), self._on_message)
        self.link.listen(subjects.inbox(self.name, EVERY_SESSION), self._on_message)
        self.link.on_connect.append(self._on_connect)
        self.link.on_revoked.append(self._end)
        self.on_push: list[Callable[[Push], None]] = []
        self._publisher = Publisher(self.link, self._sign)
        self._questions: dict[str, _Question] = {}
        self._parts: dict[bytes, list[bytes]] = {}
        self._ticker: asyncio.TimerHandle | None = None
        self.ended: BatonlogError | None = None

    async def close(self) -> None:
        self._end(Unreachable("the agent has been closed"))
        await self.link.close()

    def submit(self, body: bytes, timeout: float, waits: bool = True) -> asyncio.Future[Any]:
        """Events are decided in the order of these calls. The future holds an `Answered`."""
        if self.ended is not None:
            raise self.ended
        try:
            check_size(body)
        except Refusal as too_large:
            raise error_for(too_large.verdict(heading_of(body).id, None)) from None
        self._keep_ticking()
        return self._publisher.submit(body, timeout, waits).future

    async def query(self, body: bytes, timeout: float, repeat_seconds: float = 1.0) -> msgspec.Raw:
        nonce = os.urandom(NONCE_BYTES)
        try:
            check_size(body)
            async with asyncio.timeout(timeout):
                reply = await self.ask("query", nonce, body, repeat_seconds)
        except Refusal as too_large:
            raise refusal(too_large.code, "the query is too large") from None
        except TimeoutError:
            raise Pending(
                f"the service did not answer within {timeout:g} s; is its aggregator running?"
            ) from None
        assert isinstance(reply, Reply)
        return reply.value

    async def ask(
        self, purpose: Purpose, nonce: bytes, body: bytes, repeat_seconds: float = 1.0
    ) -> Reply | Answered:
        """Sends on the ask subject, again and again until there is an answer."""
        if self.ended is not None:
            raise self.ended
        future = asyncio.get_running_loop().create_future()
        question = _Question(purpose, nonce, body, future, repeat_seconds)
        self._questions[name := nonce.hex()] = question
        self._keep_ticking()
        self._put(question)
        try:
            answer: Reply | Answered = await future
        finally:
            self._questions.pop(name, None)
        if isinstance(answer, Reply) and answer.code != "ok":
            raise refusal(answer.code, answer.message)
        return answer

    def _sign(self, purpose: Purpose, events: list[tuple[bytes, bytes]]) -> bytes:
        signer = self.link.credentials.signer
        return sign_message(signer, purpose, self.workspace, self.name, self._id, events)

    def _put(self, question: _Question) -> None:
        question.asked_at = time.monotonic()
        message = self._sign(question.purpose, [(question.nonce, question.body)])
        self.link.send(self._ask_subject, message)

    def _keep_ticking(self) -> None:
        if self._ticker is None:
            self._ticker = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._ticker, now = None, time.monotonic()
        self._publisher.tick(now)
        for question in self._questions.values():
            if now - question.asked_at >= question.repeat_seconds:
                self._put(question)
        if self._questions or not self._publisher.is_idle:
            self._keep_ticking()

    def _on_connect(self) -> None:
        self._parts.clear()
        self._publisher.tick(time.monotonic(), reconnected=True)
        for question in self._questions.values():
            self._put(question)

    def _end(self, error: BatonlogError) -> None:
        self.ended = self.ended or error
        self._publisher.fail_all(error)
        for question in self._questions.values():
            if not question.future.done():
                question.future.set_exception(error)

    def _on_message(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        mark = data[:1]
        if mark == PART_FIRST:
            self._parts[subject] = [data[1:]]
            return
        if mark in (PART_MORE, PART_LAST):
            self._parts.setdefault(subject, []).append(data[1:])
            if mark == PART_MORE:
                return
            data = b"".join(self._parts.pop(subject))
        try:
            push = self._decode_push(data)
        except ValueError as error:
            # Other agents can make the broker drop its acknowledgements here.
            log.debug("ignored a message that the service did not send: %s", error)
            return
        self._on_push(push)

    def _on_push(self, push: Push) -> None:
        for answered in push.verdicts:
            # With a rotated key it is signed anew, if the credentials file has the new one.
            if answered.verdict.code == "key_retired":
                continue
            if not self._publisher.on_verdict(answered):
                self._answer(answered)
        for reply in push.replies:
            if reply.code == "slow_down":
                self._publisher.slow_down(reply.message)
                continue
            if reply.code == "key_retired" or self._answer(reply):
                continue
            if isinstance(next_sequence := msgspec.json.decode(reply.value), int):
                self._publisher.on_intake_read(reply.nonce, next_sequence)
        for verdict in push.unreadable:
            log.warning("the service passed over a message: %s", verdict.message)
        if push.changes or push.alerts or push.hint:
            for callback in self.on_push:
                callback(push)

    def _answer(self, answer: Reply | Answered) -> bool:
        question = self._questions.get(answer.nonce)
        if question is not None and not question.future.done():
            question.future.set_result(answer)
        return question is not None
