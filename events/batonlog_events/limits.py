"""Every stated limit, and the field types that carry one."""

from typing import Annotated

from msgspec import Meta

MIB = 1024 * 1024

EVENT_BYTES_MAX = MIB
EVENT_DEPTH_MAX = 64
MESSAGE_BYTES_MAX = 2 * MIB
MESSAGE_EVENTS_MAX = 1000
# A record is cut here; the entry that crosses the line still joins it.
RECORD_BYTES_TARGET = MIB // 2
# Above the largest record: the target, one event, and a whole handoff's evidence as facts.
BROKER_PAYLOAD_BYTES_MAX = 32 * MIB
# Of what one event sets off. Facts repeat IDs, so they can be far larger than their event.
FACTS_BYTES_MAX = 24 * MIB
EVIDENCE_BYTES_MAX = 8 * MIB
DOCUMENT_BYTES_MAX = 256 * MIB
DOCUMENT_PIECE_BYTES = MIB // 2
# Open work is kept in memory, so no one agent may open it without end.
OPEN_OFFERS_MAX = 1_000_000
ACCEPT_COUNT_MAX = 1000
ANSWER_BYTES_TARGET = 4 * MIB
ID_LENGTH_MAX = 256
GO_SECONDS_MAX = 30.0
GRACE_MS_MAX = 30_000

# A document is the source `doc:NAME` within its case.
DOCUMENT_PREFIX = "doc:"

# `\Z`, because `$` would let a trailing newline through.
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"

Id = Annotated[str, Meta(min_length=1, max_length=ID_LENGTH_MAX)]
Name = Annotated[str, Meta(pattern=rf"^{NAME_PATTERN}\Z")]
Address = Annotated[str, Meta(min_length=1, max_length=ID_LENGTH_MAX)]
Uri = Annotated[str, Meta(min_length=1, max_length=8192)]
Text = Annotated[str, Meta(min_length=1)]
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Seconds = Annotated[float, Meta(gt=0, le=10 * 366 * 86400)]
Hops = Annotated[int, Meta(ge=0, le=1000)]
Attempts = Annotated[int, Meta(ge=1, le=1000)]
Backoff = Annotated[float, Meta(ge=0, le=3600)]
Version = Annotated[str, Meta(min_length=1, max_length=1024)] | Count
