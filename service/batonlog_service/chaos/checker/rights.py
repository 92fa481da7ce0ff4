"""P7: who exists, with which key, and what each may do, as admin's applied events say."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from batonlog_events.keys import public_bytes
from batonlog_service.chaos.checker.report import Report

Event = dict[str, Any]
_BY_ADMIN = {"register", "configure", "rotate", "revoke", "grant", "revoke_grant"}


@lru_cache(1024)
def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, text.split("*"))), re.DOTALL)


def covers(rule: Event, action: str, target: str) -> bool:
    """For a grant, or one entry of a scope."""
    return bool(
        _pattern(rule["action"]).fullmatch(action) and _pattern(rule["object"]).fullmatch(target)
    )


@dataclass(slots=True)
class Party:
    key: bytes
    roles: list[str]


class Rights:
    def __init__(self, report: Report) -> None:
        self._report = report
        # Revoked agents are not in here.
        self.agents: dict[str, Party] = {}
        # Live grants and their expiry: by object, all patterns sharing `*`, and then by ID.
        self._grants: dict[str, dict[str, tuple[Event, float]]] = {}
        self._filed_under: dict[str, str] = {}

    def answers_to(self, name: str, address: str) -> bool:
        party = self.agents.get(name)
        return party is not None and (
            address == name or (address.startswith("role:") and address[5:] in party.roles)
        )

    def grants(self, name: str, action: str, target: str, now: int) -> list[Event]:
        return [
            grant
            for place in dict.fromkeys(("*", target))
            for grant, expires_at in self._grants.get(place, {}).values()
            if now < expires_at
            and self.answers_to(name, grant["to"])
            and covers(grant, action, target)
        ]

    def may_do(self, name: str, action: str, target: str, now: int) -> bool:
        return any(g.get("may", "do") == "do" for g in self.grants(name, action, target, now))

    def apply(self, author: str, key: bytes, event: Event, now: int) -> None:
        kind, party, require = event["type"], self.agents.get(author), self._report.require
        require("identity", party and party.key == key, "applied:", kind, "by", author)
        if kind == "source":
            allowed = author == "admin" or self.may_do(author, "source.publish", event["uri"], now)
            require("rights", allowed, author, "published", event["uri"])
        if kind not in _BY_ADMIN:
            return
        require("rights", author == "admin", "applied:", kind, "by", author)
        if kind == "register":
            self.agents[event["name"]] = Party(public_bytes(event["key"]), event.get("roles", []))
        elif kind == "grant":
            lasts = event.get("expires_in")
            expires_at = now + max(1, round(lasts * 1000)) if lasts else float("inf")
            place = self._filed_under[event["grant"]] = (
                "*" if "*" in event["object"] else event["object"]
            )
            self._grants.setdefault(place, {})[event["grant"]] = event, expires_at
        elif kind == "revoke_grant":
            self._withdraw(event["grant"])
        elif kind == "revoke":
            self.agents.pop(event["name"], None)
        elif (managed := self.agents.get(event["name"])) is None:
            require("identity", False, "applied:", kind, "of the revoked", event["name"])
        elif kind == "rotate":
            managed.key = public_bytes(event["key"])
        elif event.get("roles") is not None:
            managed.roles = event["roles"]

    def _withdraw(self, grant: str) -> None:
        if (place := self._filed_under.pop(grant, None)) is not None:
            del self._grants[place][grant]
            if not self._grants[place]:
                del self._grants[place]
