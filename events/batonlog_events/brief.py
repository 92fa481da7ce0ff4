"""A brief and its evidence: as an author writes them, and as a reader receives them."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from batonlog_events.limits import Id, Text, Uri, Version
from batonlog_events.rendering import render_brief

ClaimKind = Literal["observation", "inference", "assumption", "instruction"]


class Strict(Struct, forbid_unknown_fields=True, omit_defaults=True, frozen=True):
    """Anything an agent writes. Unknown fields are refused by name."""


class SourceVersion(Strict, frozen=True):
    uri: Uri
    version: Version


class Source(SourceVersion, frozen=True):
    checked: bool = False
    binding: bool = False
    decisive: bool = True


class Claim(Strict, frozen=True):
    id: Id
    kind: ClaimKind
    text: Text
    sources: Sequence[Uri] = ()
    draft: bool = True
    about: Id | None = None
    value: Any = None


class Scope(Strict, frozen=True):
    action: Uri
    object: Uri


class Brief(Strict, frozen=True):
    """What is wanted, what to do next, and what it rests on."""

    goal: Text
    next_step: Text
    summary: str | None = None
    payload: Any = None
    open_points: Sequence[Text] = ()
    sources: Sequence[Source] = ()
    claims: Sequence[Claim] = ()

    def render(self) -> str:
        """Text for a model's prompt, with everything that agents wrote quoted as data."""
        return render_brief(self)


class SeenSource(Source, frozen=True, omit_defaults=False, forbid_unknown_fields=False):
    status: Literal["current", "changed", "untracked"] = "untracked"
    current_version: str | None = None
    # Versions that joined children had used, where theirs was not the pinned one.
    other_versions: Sequence[str] = ()
    by: str = ""


class SeenClaim(Claim, frozen=True, omit_defaults=False, forbid_unknown_fields=False):
    by: str = ""
    confirmed_by: str | None = None
    overruled_by: str | None = None


class Contradiction(Struct, frozen=True):
    about: str
    claims: Sequence[str]


class SettledPoint(Struct, frozen=True):
    point: str
    by: str
    reason: str


class ReceivedBrief(Brief, frozen=True, forbid_unknown_fields=False):
    """A brief as it stands now, with the evidence that it inherited and gathered."""

    sources: Sequence[SeenSource] = ()
    claims: Sequence[SeenClaim] = ()
    contradictions: Sequence[Contradiction] = ()
    settled_points: Sequence[SettledPoint] = ()
    # Both come from signatures. The forwarder, if there is one, wrote `next_step`.
    author: str | None = None
    forwarded_by: str | None = None

    def restated(self) -> Brief:
        """The same brief in the form that an offer takes."""
        return Brief(
            self.goal,
            self.next_step,
            self.summary,
            self.payload,
            self.open_points,
            [Source(s.uri, s.version, s.checked, s.binding, s.decisive) for s in self.sources]
            or (),
            [
                Claim(c.id, c.kind, c.text, c.sources, c.draft, c.about, c.value)
                for c in self.claims
                if not c.overruled_by
            ]
            or (),
        )
