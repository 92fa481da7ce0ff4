"""What a bridge must remember. It is the handoff's progress note, so a bridge needs no files."""

import msgspec
from msgspec import Struct

from batonlog_events.facts import OPEN
from batonlog_events.limits import ID_LENGTH_MAX
from batonlog_events.protocol import HandoffView
from batonlog_events.values import digest_of

_PREFIX = "batonlog"
_DIGEST_LENGTH = 16


class Journal(Struct, omit_defaults=True):
    a2a: str
    # The ID of the message that starts the remote task. It is noted before it is sent.
    message: str
    # Whom the handoff was offered to at the time.
    recipient: str
    task: str | None = None
    report: str = ""
    # What the remote agent's latest question is known by, and how many answers came before it.
    question: list[str] = []
    answers: int = 0


def journal_in(view: HandoffView, me: str) -> Journal | None:
    notes = [line.text for line in view.dialogue if line.kind == "note" and line.by == me]
    try:
        return msgspec.json.decode(notes[-1], type=Journal) if notes else None
    except msgspec.DecodeError:
        return None


def is_wanted(view: HandoffView, me: str, message_id: str) -> bool:
    """Whether the work that this message started is still ours, or on its way back to us."""
    journal = journal_in(view, me)
    return (
        journal is not None
        and (journal.message, journal.recipient) == (message_id, view.recipient)
        and view.state in OPEN
        and view.holder in (None, me)
    )


class MessageIds:
    """They name their bridge and handoff, so that a remote task can be traced back."""

    def __init__(self, workspace: str, agent: str, url: str) -> None:
        self._bridge = f"{_PREFIX}:{digest_of(workspace, agent, url)[:_DIGEST_LENGTH]}:"

    def first(self, handoff: str, content: object) -> str:
        """The same on every attempt, unless the content has changed."""
        digest = digest_of(handoff, content)[:_DIGEST_LENGTH]
        named = f"{self._bridge}{digest}:{handoff}"
        # Cut short, it would name another handoff.
        return named if len(named) <= ID_LENGTH_MAX else f"{self._bridge}{digest}:"

    def handoff_behind(self, message_id: str) -> str:
        """Empty for a message of anyone else."""
        mine = message_id.startswith(self._bridge)
        return message_id[len(self._bridge) + _DIGEST_LENGTH + 1 :] if mine else ""
