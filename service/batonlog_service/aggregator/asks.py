"""What arrives on the ask subjects: queries, takes, and messages whose verdicts were missed."""

from collections import deque
from collections.abc import Iterator

import msgspec

from batonlog_events import protocol as p
from batonlog_events import queries
from batonlog_events.decide import recall
from batonlog_events.envelope import Seal
from batonlog_events.events import Accept
from batonlog_events.ledger import Head
from batonlog_events.limits import MIB
from batonlog_events.outbox import Outbox
from batonlog_events.parsing import parse_event
from batonlog_events.rules.turn import Turn
from batonlog_events.subjects import Subjects
from batonlog_events.verdict import Refusal

AUDIT_SERVICE, BLOB_SERVICE = "audit", "blob"
_WAITING_BYTES_MAX = 16 * MIB
_ASK_OVERHEAD_BYTES = 4096
_TURN_BYTES = 72 * _ASK_OVERHEAD_BYTES


class AskQueue:
    """Agents take turns, and what one has beyond its share is dropped: it will ask again."""

    def __init__(self) -> None:
        self._waiting: dict[str, deque[bytes]] = {}
        self._bytes: dict[str, int] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, agent: str, data: bytes) -> None:
        size = self._bytes.get(agent, 0)
        if size < _WAITING_BYTES_MAX:
            self._bytes[agent] = size + len(data) + _ASK_OVERHEAD_BYTES
            self._waiting.setdefault(agent, deque()).append(data)

    def turn(self) -> Iterator[tuple[str, bytes]]:
        """As many as may be answered before the intake is looked at again."""
        left = _TURN_BYTES
        while self._waiting and left > 0:
            queue = self._waiting.pop(agent := next(iter(self._waiting)))
            data = queue.popleft()
            if queue:
                self._waiting[agent] = queue
                self._bytes[agent] -= len(data) + _ASK_OVERHEAD_BYTES
            else:
                del self._bytes[agent]
            left -= len(data) + _ASK_OVERHEAD_BYTES
            yield agent, data


def tell_known_verdicts(
    turn: Turn, seal: Seal, events: list[tuple[bytes, bytes]], outbox: Outbox
) -> bool:
    """Returns whether there were any."""
    told = False
    for nonce, body in events:
        if (verdict := recall(turn.state, seal.author, nonce, body)) is not None:
            outbox.verdict(seal, nonce, verdict)
            told = True
    return told


def check_take(events: list[tuple[bytes, bytes]]) -> None:
    event = parse_event(events[0][1])
    if len(events) != 1 or not isinstance(event, Accept) or event.max is None:
        raise Refusal("invalid_query", "a take is one accept with `max`")


def answer_query(
    turn: Turn, head: Head, seal: Seal, nonce: bytes, body: bytes, outbox: Outbox
) -> tuple[str, bytes] | None:
    """Replies through the outbox, or returns what to pass on to another process."""
    query = queries.parse_query(body)
    if isinstance(query, p.AuditQuery):
        queries.require_auditor(turn)
        service, document = AUDIT_SERVICE, None
    elif isinstance(query, p.BlobQuery):
        service = BLOB_SERVICE
        document = queries.document(turn, query.document) if query.document else None
    else:
        value = msgspec.json.encode(queries.answer(turn, head, query))
        outbox.reply(seal, p.Reply(nonce.hex(), msgspec.Raw(value)))
        return None
    subjects = Subjects(turn.state.workspace.name)
    inbox = subjects.inbox(seal.author, seal.session)
    delegated = p.Delegated(seal.author, inbox, nonce.hex(), turn.seq, query.request, document)
    return subjects.internal(service), msgspec.json.encode(delegated)
