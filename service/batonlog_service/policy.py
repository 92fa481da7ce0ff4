"""A policy file, and the events that make the grants match it."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from batonlog import Agent, BatonlogError
from batonlog.encoding import new_id
from batonlog_events import events
from batonlog_events.brief import Strict
from batonlog_events.limits import Address, Name, Uri
from batonlog_events.protocol import AgentsQuery, AgentView, GrantsQuery, GrantView
from batonlog_events.rules.grants import require_plain_object
from batonlog_events.state import ROLE_PREFIX
from batonlog_events.verdict import Refusal

# Marks the grants that a policy owns. It leaves all others alone.
_PREFIX = "policy-"


class Rule(Strict, frozen=True):
    to: Address
    action: Uri
    object: Uri
    may: Literal["do", "delegate"] = "do"
    approval: Name | None = None


class _Policy(Strict, frozen=True):
    # Required, so that an emptied file revokes nothing. `grant = []` says so outright.
    grant: tuple[Rule, ...]


@dataclass(frozen=True)
class Plan:
    to_add: list[Rule]
    to_revoke: list[GrantView]
    unchanged: int
    unmanaged: int


def describe(grant: Rule | GrantView | events.Grant) -> str:
    approval = f", with approval by {grant.approval}" if grant.approval else ""
    return f"{grant.to} may {grant.may} {grant.action} on {grant.object}{approval}"


def read_policy(path: Path) -> list[Rule]:
    try:
        rules = msgspec.toml.decode(path.read_text("utf-8-sig"), type=_Policy).grant
        for rule in rules:
            require_plain_object(rule.object)
    except UnicodeError:
        raise BatonlogError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, ValueError, Refusal) as error:
        raise BatonlogError(f"{path}: {error}") from None
    return list(dict.fromkeys(rules))


async def plan(admin: Agent, rules: list[Rule]) -> Plan:
    agents = {a.name for a in await admin.query(AgentsQuery(), list[AgentView]) if not a.revoked}
    live = await admin.query(GrantsQuery(), list[GrantView])
    managed = [
        (Rule(g.to, g.action, g.object, g.may, g.approval), g)
        for g in live
        if g.grant.startswith(_PREFIX)
    ]
    present, wanted = {rule for rule, _ in managed}, set(rules)
    to_add = [rule for rule in rules if rule not in present]
    for rule in to_add:
        if not (rule.to in agents or rule.to.startswith(ROLE_PREFIX)):
            raise BatonlogError(f"the policy names {rule.to!r}, which is no active agent")
    to_revoke = [grant for rule, grant in managed if rule not in wanted]
    return Plan(to_add, to_revoke, len(rules) - len(to_add), len(live) - len(managed))


async def carry_out(admin: Agent, plan: Plan) -> None:
    """New grants come first, so that running work never falls between a grant and its successor."""
    grants = [
        events.Grant(id=new_id(), grant=_PREFIX + new_id(), **msgspec.structs.asdict(rule))
        for rule in plan.to_add
    ]
    await asyncio.gather(*map(admin.apply, grants))
    revocations = [events.RevokeGrant(id=new_id(), grant=old.grant) for old in plan.to_revoke]
    await asyncio.gather(*map(admin.apply, revocations))
