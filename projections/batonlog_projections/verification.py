"""Checks a ledger with nothing but its own bytes. This module loads no DuckDB."""

import msgspec

from batonlog_events.facts import AgentSet, Founded
from batonlog_events.keys import public_bytes
from batonlog_events.ledger import UNSEALED, Entry, Head, LedgerDamaged, Record, read_record
from batonlog_events.state import ADMIN
from batonlog_projections.checkpoint import Checkpoint

# The only verdicts that an event may get if its key is not its author's at that moment.
_NOT_AUTHENTICATED = {"agent_revoked", "key_retired", "unknown_agent"}
_YEAR_10000 = 253_402_300_800_000


class _Naming(msgspec.Struct):
    name: str
    key: str | None = None


class Verifier:
    """Feed it every record in order. It raises `LedgerDamaged`, naming the first bad one.

    `key` is the service's public key, and `heads` are hashes of records, known from elsewhere.
    """

    def __init__(self, key: str | None = None, heads: frozenset[bytes] = frozenset()) -> None:
        self.head = Head()
        self.founded = Founded("", "")
        self.signatures = 0
        # The number of each record in `heads` that has come by.
        self.anchors: dict[bytes, int] = {}
        self.agents: dict[str, AgentSet] = {}
        self._key, self._heads = key, heads
        self._service_key = b""
        self._current_keys: dict[str, bytes] = {}

    def add(self, data: bytes) -> Record:
        if self.head.number == 0:
            self._found(read_record(data, self.head, None)[0])
        record, head = read_record(data, self.head, self._service_key)
        if record.time < self.head.time:
            raise LedgerDamaged(f"record {record.number} is dated before the one that it follows")
        if record.time >= _YEAR_10000:
            raise LedgerDamaged(f"record {record.number} is dated after the year 9999")
        for seal in record.seals:
            if not seal.is_genuine(self.founded.workspace):
                raise LedgerDamaged(
                    f"record {record.number} has a wrong signature, said to be {seal.author}'s"
                )
        for seq, entry in enumerate(record.entries, record.first_seq):
            if fault := self._fault(record, seq, entry):
                raise LedgerDamaged(f"record {record.number}, event {seq}: {fault}")
        self.head = head
        self.signatures += 1 + len(record.seals)
        if head.hash in self._heads:
            self.anchors[head.hash] = head.number
        return record

    def check_end(self, checkpoint: Checkpoint) -> None:
        """Requires that the service has signed this very end."""
        founded, head = self.founded, self.head
        if (checkpoint.key, checkpoint.workspace) != (founded.service_key, founded.workspace):
            raise LedgerDamaged("the checkpoint at the end is that of another ledger")
        if not checkpoint.is_genuine():
            raise LedgerDamaged("the checkpoint at the end does not carry the service's signature")
        if checkpoint.records > head.number:
            raise LedgerDamaged(
                f"record {head.number + 1} is missing: there should be {checkpoint.records}"
            )
        if checkpoint.head != head.hash.hex():
            raise LedgerDamaged(f"record {head.number} is not the one that the checkpoint names")

    def _found(self, record: Record) -> None:
        match record.entries:
            case [Entry(facts=[Founded() as founded, *_]), *_]:
                self.founded = founded
            case _:
                raise LedgerDamaged("record 1 does not found a workspace")
        if self._key not in (None, founded.service_key):
            raise LedgerDamaged(
                f"record 1 names the service key {founded.service_key}, not the one that was given"
            )
        try:
            self._service_key = public_bytes(founded.service_key)
        except ValueError:
            raise LedgerDamaged("record 1 names a service key that is not a key") from None

    def _fault(self, record: Record, seq: int, entry: Entry) -> str | None:
        author = None
        if entry.seal == UNSEALED:
            if entry.body:
                return "nobody has signed it"
        elif not 0 <= entry.seal < len(record.seals):
            return "its signature is missing"
        else:
            author = (seal := record.seals[entry.seal]).author
            if entry.position < 0 or not seal.covers(entry.position, entry.body):
                return f"it is not what {author} signed"
            if self._current_keys.get(author) != seal.key and (
                entry.facts or entry.verdict.code not in _NOT_AUTHENTICATED
            ):
                return f"it was decided, but its key was not {author}'s at that time"
        for fact in entry.facts:
            if type(fact) is AgentSet and (fault := self._change_agent(fact, seq, author, entry)):
                return fault
        return None

    def _change_agent(
        self, agent: AgentSet, seq: int, author: str | None, entry: Entry
    ) -> str | None:
        """Not even the service can give a name a key: admin must have signed for it."""
        before = self.agents.get(agent.name)
        try:
            if (seq, agent.name) != (1, ADMIN):
                named = msgspec.json.decode(entry.body, type=_Naming)
                key = named.key or (before and before.key)
                if (author, named.name, key) != (ADMIN, agent.name, agent.key):
                    raise ValueError
            self._current_keys[agent.name] = public_bytes(agent.key)
        except (ValueError, RecursionError):
            return f"it changes the agent {agent.name} without admin's signature"
        if before and before.revoked:
            return f"it brings back the revoked agent {agent.name}"
        if agent.revoked:
            del self._current_keys[agent.name]
        self.agents[agent.name] = agent
        return None
