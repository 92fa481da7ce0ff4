"""What a bridge must remember, kept as progress notes so that it needs no files of its own."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from batonlog_events.facts import OPEN
from batonlog_events.protocol import HandoffView


class Note(Struct, tag_field="a2a", omit_defaults=True):
    # The ID of the message that starts the remote task.
    message: str


class Sending(Note, tag="sending"):
    url: str
    # Whom the handoff was offered to at the time.
    recipient: str


class Started(Note, tag="started"):
    # None once the remote agent has lost it.
    task: str | None


class Asking(Note, tag="asking"):
    # What the remote agent's question is known by.
    marks: list[str]


_decode_note = msgspec.json.Decoder(Sending | Started | Asking).decode


class Journal:
    def __init__(self, view: HandoffView, me: str) -> None:
        self._view, self._me = view, me
        self.sent: dict[str, Sending] = {}
        self.tasks: dict[str, str | None] = {}
        # By message and mark: the question's first mark, and the sender's answer.
        self.answers: dict[tuple[str, str], tuple[str, str]] = {}
        asking = None
        for line in view.dialogue:
            if line.kind == "answer" and asking:
                for mark in asking.marks:
                    self.answers[asking.message, mark] = asking.marks[0], line.text
                asking = None
            elif line.by != me:
                asking = None
            elif line.kind == "note":
                with suppress(msgspec.DecodeError):
                    note = _decode_note(line.text)
                    if isinstance(note, Sending):
                        self.sent[note.message] = note
                    elif isinstance(note, Started):
                        self.tasks[note.message] = note.task
                    else:
                        asking = note

    def is_abandoned(self, message: str) -> bool:
        """Whether we sent this message for work that is no longer coming back to us."""
        view, sending = self._view, self.sent.get(message)
        return sending is not None and not (
            view.state in OPEN
            and view.recipient == sending.recipient
            and view.holder in (None, self._me)
        )
