"""Events and queries that fit their types, and are otherwise as awkward as they can be.

They are made from the types themselves, so a new event or field is covered without being named.
Names come from small pools, so that they collide; and most events are aimed at open work by
someone who may act on it, or none would get past the first refusal.
"""

from functools import cache
from random import Random
from typing import Any, get_args

from msgspec import inspect

from batonlog_events.events import EVENT_TYPES
from batonlog_events.facts import HELD
from batonlog_events.protocol import Query
from batonlog_events.rules.outlook import Outlook
from batonlog_events.state import ADMIN, State

AGENTS = (ADMIN, "ann", "bo", "cy", "di")
Json = dict[str, Any]

_ODD_TEXTS = (
    "*",
    "..",
    "a/../b",
    "role:",
    "doc:",
    " ",
    "\x00",
    "1:a",
    "a b",
    "é\u202e😀",
    "x" * 256,
)
_VALUES: list[Any] = [None, 1, 1.0, 2, True, "1", [], {"a": [1.5]}, 10**30, -0.0, 1e308, {"": None}]
_ADDRESSES = (*AGENTS, "role:crew", "role:crew", "role:crew")
_POOLS_BY_FIELDS: dict[str, tuple[Any, ...]] = {
    "to accepts_from agent": _ADDRESSES,
    "name escalate_to": AGENTS[1:],
    "roles approval": ("crew", "crew", "guard", "auditor"),
    "uri sources": ("u", "v", "doc:d"),
    "version": (1, 2, "1"),
    "action": ("send", "send", "send", "*", "source.publish"),
    "object": ("o", "o", "o", "*", "u"),
    "case": ("h1", "h2", "k"),
    "claim keep relies_on": ("c1", "c2", "c3"),
    "about": ("p", "p", "c1"),
    "key grant": ("k1", "k2", "k3", "k4"),
    "text reason point open_points goal next_step": ("t1", "t2"),
    "digest": ("a" * 64, "b" * 64),
    "args": ({}, {}, 1),
}
_POOLS = {name: pool for names, pool in _POOLS_BY_FIELDS.items() for name in names.split()}
_BY_ADMIN = {"source", "grant", "revoke_grant", "register", "configure", "rotate", "revoke"}
_WEIGHTS = {
    "offer": 6, "accept": 6, "progress": 5, "effect": 7, "complete": 3, "approve": 2, "resolve": 2,
    "effect_result": 2, "revoke": 0.1, "rotate": 0.1, "register": 0.1, "configure": 0.3,
    "cancel": 0.3, "fail": 0.5, "revoke_grant": 0.3,
}  # fmt: skip
_type_info = cache(inspect.type_info)


class Hostile:
    def __init__(self, random: Random, spare_keys: list[str]) -> None:
        self._random, self._spare_keys = random, spare_keys
        self._count = 0
        # Each seed leaves some types out and dwells on others, and so gets deep into a few rules.
        self._weights = [
            _WEIGHTS.get(name, 1) * random.choice((0.1, 1, 1, 4)) for name in EVENT_TYPES
        ]
        # Those that the service has given out.
        self.permits = ["none"]

    def query(self, state: State) -> tuple[str, Json]:
        query: Json = self._value(_type_info(self._random.choice(get_args(Query))), "")
        known = [*state.handoffs.in_memory, "h1"]
        if "handoff" in query:
            query["handoff"] = self._random.choice(known)
        if "handoffs" in query:
            query["handoffs"] = known
        return self._random.choice(AGENTS), query

    def event(self, state: State) -> tuple[str, Json]:
        random = self._random
        is_idle = not any(handoff.status.state in HELD for handoff in state.open.values())
        [kind] = random.choices(list(EVENT_TYPES), self._weights)
        if is_idle and self._mostly():
            kind = "accept" if state.open and self._mostly() else "offer"
        event: Json = self._value(_type_info(EVENT_TYPES[kind]), "")
        self._count += 1
        event["id"] = f"e{self._count if self._mostly() else random.randint(1, self._count)}"
        if kind in ("register", "rotate"):
            event["key"] = random.choice(self._spare_keys)
        author = self._aim(kind, event, state) if self._mostly() else None
        return author if author in AGENTS and self._mostly() else random.choice(AGENTS), event

    def _mostly(self) -> bool:
        return self._random.random() < 0.94

    def _aim(self, kind: str, event: Json, state: State) -> str | None:
        """Points the event at something that exists, and returns a likely author."""
        random = self._random
        wanted = ("offered",) if kind in ("accept", "decline") else ("accepted", "waiting")
        fitting = [h for h in state.open.values() if h.status.state in wanted]
        handoff = random.choice(fitting) if fitting else None
        if kind in _BY_ADMIN:
            return ADMIN
        if kind == "offer":
            event["handoff"] = f"h{self._count}"
            for name in ("parent", "parent_epoch", "scope"):
                event.pop(name, None)
            event["scope"] = [{"action": "*", "object": "*"}]
            if handoff is None or random.random() < 0.4:
                return random.choice(AGENTS)
            event.pop("case", None)
            event |= {"parent": handoff.id, "parent_epoch": handoff.status.epoch}
            return handoff.status.holder
        if kind == "redeem":
            event |= {"permit": self.permits[-1], "action": "send", "object": "o", "args": {}}
            return "di"
        if kind in ("approve", "deny") and (asked := list(state.approvals.in_memory.values())):
            request = random.choice(asked)
            event |= {"handoff": request.handoff, "key": request.key, "digest": request.digest}
            return "di"
        if kind == "effect_result" and (runs := list(state.effects.in_memory.values())):
            run = random.choice(runs)
            event |= {"handoff": run.handoff, "key": run.key, "run": random.choice((None, run.seq))}
            return run.by
        if handoff is None:
            return None
        event["handoff"] = handoff.id
        for rival in ("max", "case"):
            event.pop(rival, None)
        if kind == "accept" and random.random() < 0.2:
            event |= {"handoff": None, "max": 3}
        if kind in ("accept", "decline"):
            event.pop("epoch", None)
            recipient = handoff.status.recipient
            return random.choice(list(state.members.get(recipient) or [recipient]))
        self._refer(kind, event, state, handoff.id)
        if "epoch" in event:
            event["epoch"] = handoff.status.epoch
            return handoff.status.holder
        return random.choice((handoff.status.sender, ADMIN))

    def _refer(self, kind: str, event: Json, state: State, name: str) -> None:
        """Names evidence that the handoff has, and calls that are waiting or have been made."""
        random, outlook = self._random, Outlook(state, state.open[name])
        if claims := list(outlook.claims()):
            claim = random.choice(claims)
            about = {"claim": claim.claim, "keep": claim.claim, "about": claim.about or claim.claim}
            event |= {field: about[field] for field in about if field in event}
        if kind == "recheck" and outlook.pins:
            event["uri"] = uri = random.choice(list(outlook.pins))
            event["version"] = outlook.current_version(uri) or 2
        if kind == "effect" and self._mostly():
            event |= {"action": "send", "args": {}, "object": "o", "key": random.choice("kl")}
            event["relies_on"] = [claim.claim for claim in claims if random.random() < 0.1]
        if kind == "document":
            event |= {"name": "d", "version": random.randint(1, 2)}

    def _value(self, kind: inspect.Type, name: str) -> Any:
        random = self._random
        match kind:
            case inspect.StructType():
                fields = {
                    field.encode_name: self._value(field.type, field.name)
                    for field in kind.fields
                    if field.required or random.random() < 0.4
                }
                if "kind" in fields:
                    self._make_plausible_claim(fields)
                return ({kind.tag_field: kind.tag} if kind.tag_field else {}) | fields
            case inspect.UnionType():
                return self._value(
                    random.choice(kind.types) if not self._mostly() else kind.types[0], name
                )
            case inspect.CollectionType():
                return [self._value(kind.item_type, name) for _ in range(random.randint(1, 2))]
            case inspect.LiteralType():
                return random.choice(kind.values)
            case inspect.BoolType():
                return random.random() < 0.5
            case inspect.NoneType():
                return None
        if name in _POOLS and random.random() < 0.98:
            return random.choice(_POOLS[name])
        match kind:
            case inspect.IntType():
                return random.choice((kind.ge or 0, 1, 2, 3, kind.le or 2**63))
            case inspect.FloatType():
                return random.choice((2, 20, kind.le) if self._mostly() else (1e-9, 0.5))
            case inspect.StrType():
                return random.choice(_ODD_TEXTS)
        return random.choice(_VALUES)

    def _make_plausible_claim(self, claim: Json) -> None:
        """Often its ID decides its content, so that the same claim is stated in several places."""
        if self._mostly():
            number = self._random.randint(1, 5)
            claim.clear()
            claim |= {"id": f"c{number}", "kind": "inference", "text": "t", "about": "p"}
            claim |= {"value": (1, 1.0, 2, None, 1)[number - 1], "draft": number != 5}
            claim["sources"] = ["u"] * (number == 5)
