"""A case declared as steps. The router carries it through, whether or not its starter stays."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, Unpack

import msgspec
from msgspec import Meta

from batonlog.credentials import PathLike
from batonlog.encoding import converted, to_json
from batonlog.errors import Mismatch
from batonlog_events.brief import Brief, Claim, Scope, Source, Strict
from batonlog_events.events import Names
from batonlog_events.facts import DEFAULT_TERMS
from batonlog_events.limits import Address, Attempts, Backoff, Hops, Id, Seconds, Text
from batonlog_events.state import ROUTER

if TYPE_CHECKING:
    from batonlog.agent import Agent, OfferTerms
    from batonlog.blocking_agent import BlockingCalls

STEPS_MAX = 1000
# What the router puts into each step's payload, beside the step's own entries.
_ROUTERS_KEYS = ("input", "results", "drafts")
_DEADLINE_SECONDS_MAX = 10 * 365 * 86400


class _Part(Strict, frozen=True, kw_only=True):
    """What a whole route and each of its steps have alike: evidence, and the terms of an offer."""

    summary: str | None = None
    open_points: Sequence[Text] = ()
    sources: Sequence[Source] = ()
    claims: Sequence[Claim] = ()
    scope: Sequence[Scope] = ()
    accept_within: Seconds | None = None
    complete_within: Seconds | None = None
    escalate_to: Names = ()
    fallback: Literal["return", "abort"] | None = None
    max_hops: Hops | None = None
    attempts: Attempts | None = None
    backoff: Backoff | None = None

    def brief(self, goal: str, next_step: str, payload: Any) -> Brief:
        evidence = self.open_points, self.sources, self.claims
        return Brief(goal, next_step, self.summary, payload, *evidence)

    def terms(self) -> "OfferTerms":
        names = _Part.__struct_fields__[_Part.__struct_fields__.index("scope") :]
        given: Any = {n: value for n in names if (value := getattr(self, n)) not in (None, ())}
        return given  # type: ignore[no-any-return]


class Step(_Part, frozen=True):
    """It waits for the steps in `after`, by default all above it, and gets their results."""

    name: Id
    to: Address
    goal: Text
    next_step: Text
    after: Sequence[Id] | None = None
    payload: dict[str, Any] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        if "/" in self.name:
            raise ValueError(f"the step name {self.name!r} has a `/`, which marks a child's ID")
        for key in _ROUTERS_KEYS:
            if isinstance(self.payload, Mapping) and key in self.payload:
                raise ValueError(f"the router fills in `payload.{key}`; use another key")

    @property
    def longest_seconds(self) -> float:
        """If its recipient and every escalation party take all their time."""
        accept = self.accept_within or DEFAULT_TERMS.accept_within_ms / 1000
        complete = self.complete_within or DEFAULT_TERMS.complete_within_ms / 1000
        return (accept + complete) * (1 + len(self.escalate_to))


class Route(_Part, frozen=True):
    """Its result maps each step's name to its result; with `result`, it is that one step's."""

    goal: Text
    steps: Annotated[Sequence[Step], Meta(min_length=1, max_length=STEPS_MAX)]
    result: Id | None = None

    def __post_init__(self) -> None:
        above: set[str] = set()
        for step in self.steps:
            if step.name in above:
                raise ValueError(f"two steps are named {step.name!r}")
            for name in step.after or ():
                if name not in above:
                    raise ValueError(
                        f"the step {step.name!r} comes after {name!r}, which is no step above it"
                    )
            above.add(step.name)
        if self.result is not None and self.result not in above:
            raise ValueError(f"`result` names {self.result!r}, which is no step")

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads a TOML file. Whatever is wrong in it raises `Mismatch`."""
        try:
            return msgspec.toml.decode(Path(path).read_text("utf-8-sig"), type=cls)
        except UnicodeDecodeError:
            raise Mismatch(f"{path} is not UTF-8 text; save it as UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise Mismatch(f"{path} is not a valid route: {error}") from None

    def awaited_by(self, step: Step) -> Sequence[str]:
        if step.after is not None:
            return step.after
        names = [each.name for each in self.steps]
        return names[: names.index(step.name)]

    def start(
        self,
        agent: "Agent | BlockingCalls",
        input: Any = None,
        *,
        id: str | None = None,
        **terms: Unpack["OfferTerms"],
    ) -> Any:
        """Offers the route to the router, and returns what the agent's `offer` does.

        With an `id` of your own this is safe to repeat.
        """
        brief, own_terms = self.offer(input)
        own_terms.update(terms)
        return agent.offer(ROUTER, brief, id=id, **own_terms)

    def offer(self, input: Any = None) -> tuple[Brief, "OfferTerms"]:
        """The brief and terms that start it, for `task.delegate`."""
        # Constructors check no types, and the router's refusal would come later and say less.
        route: Route = converted(msgspec.json.decode(to_json(self)), Route)
        longest = sum(step.longest_seconds for step in route.steps)
        usual: OfferTerms = {
            "scope": list(dict.fromkeys(scope for step in route.steps for scope in step.scope)),
            "complete_within": min(longest + 3600, _DEADLINE_SECONDS_MAX),
            # A router that dies spends one, and that should not end a route.
            "attempts": 100,
        }
        # The evidence travels in the brief, where the steps inherit it.
        plan = Plan(Route(route.goal, route.steps, route.result), input)
        brief = route.brief(route.goal, "Carry the route through its steps", plan)
        return brief, usual | route.terms()


class Plan(Strict, frozen=True):
    """The payload of an offer to the router."""

    route: Route
    input: Any = None
