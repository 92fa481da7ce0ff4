"""Bugs that the product must never have, each as a patch, with the checks that catch it."""

import asyncio

from msgspec import Raw, json
from msgspec.structs import replace

from batonlog.link import Link
from batonlog_events import decide, events, views
from batonlog_events.batch import Batch
from batonlog_events.facts import HELD
from batonlog_events.rules import access, gate, holding, identity, moves, offering, upkeep
from batonlog_events.rules.outlook import Outlook
from batonlog_events.table import SeenEvents, Table
from batonlog_service.aggregator import asks
from batonlog_service.aggregator.core import Aggregator
from batonlog_service.aggregator.leader import Leader
from batonlog_service.broker.jetstream import JetStream

BUGS = {}


def caught_by(*checks):
    def register(plant):
        BUGS[plant.__name__] = plant, checks
        return plant

    return register


def wrap(patch, owner, name, wrapper):
    """The wrapper gets the real function first."""
    real = getattr(owner, name)
    patch.setattr(owner, name, lambda *given, **named: wrapper(real, *given, **named))


@caught_by("record")
def no_fence(patch):
    def request(real, link, subject, data, timeout, headers=None):
        return real(link, subject, data, timeout, None if subject.endswith("ledger") else headers)

    wrap(patch, Link, "start_request", request)


@caught_by("verdict_kept")
def missed_verdict_recalled_as_applied(patch):
    def recall(real, *given):
        return (verdict := real(*given)) and replace(verdict, outcome="applied", code="ok")

    wrap(patch, asks, "recall", recall)


@caught_by("verdict_kept", "news_kept")
def verdict_before_append(patch):
    async def commit(real, leader, commit, *more):
        leader._link.send_all(commit.pushes)
        # Without a pause, only one seed in hundreds has a fault in between.
        await asyncio.sleep(0.2)
        await real(leader, commit, *more)

    wrap(patch, Leader, "_commit", commit)


@caught_by("intake_kept")
def intake_trimmed_ahead_of_the_ledger(patch):
    async def call(real, jetstream, action, *more, **named):
        if action.startswith("CONSUMER.CREATE.INTAKE"):
            await real(jetstream, f"STREAM.PURGE.{action.split('.')[2]}", {"seq": 2**63})
        return await real(jetstream, action, *more, **named)

    wrap(patch, JetStream, "try_call", call)


@caught_by("news_kept")
def result_lost_on_its_way(patch):
    wrap(patch, views, "change", lambda real, *given: replace(real(*given), result=None))


@caught_by("fenced")
def no_epoch_check(patch):
    def holds(handoff, name, epoch):
        return handoff.status.holder == name and handoff.status.state in HELD

    patch.setattr(access, "holds", holds)


@caught_by("one_holder")
def held_work_can_be_accepted(patch):
    patch.setattr(offering, "_on_offer", lambda turn, name: turn.state.open[name])


@caught_by("lifecycle")
def sender_cancels_as_completed(patch):
    wrap(patch, holding, "ended", lambda real, work, state, *more: real(work, "completed", *more))


@caught_by("responsible")
def sender_stays_responsible(patch):
    def accepted(real, *given):
        return replace(status := real(*given), responsible=status.sender)

    wrap(patch, offering, "_accepted", accepted)


@caught_by("repeat")
def event_ids_forgotten_at_a_snapshot(patch):
    patch.setattr(SeenEvents, "get", lambda seen, key: seen.recent.get(key))


@caught_by("conflict")
def conflict_taken_for_a_repeat(patch):
    patch.setattr(decide, "differing_paths", lambda *given: [])


@caught_by("one_go")
def go_for_every_repeat(patch):
    wrap(
        patch,
        decide,
        "_again",
        lambda real, first, _, duplicate: real(first, first.nonce, duplicate),
    )


@caught_by("one_effect")
def second_caller_also_runs_the_effect(patch):
    go_for_every_repeat(patch)


@caught_by("one_start")
def finished_effects_forgotten(patch):
    def get(real, table, key):
        row = real(table, key)
        return None if getattr(row, "status", None) == "done" else row

    wrap(patch, Table, "get", get)


@caught_by("progress")
def deadlines_never_fire(patch):
    def drop_timers(batch, until):
        while batch.state.schedule.pop_due(until):
            pass

    patch.setattr(Batch, "fire_timers", drop_timers)


@caught_by("deadline")
def no_grace_after_an_outage(patch):
    patch.setattr(upkeep, "GRACE_MS_MAX", 0)


@caught_by("in_time")
def timers_overtake_the_intake(patch):
    wrap(patch, Aggregator, "work", lambda real, core, now, until: real(core, now, now))


@caught_by("next_owner")
def escalation_party_passed_over(patch):
    def escalate(turn, handoff, reason):
        turn.facts.append(moves.ended(handoff, "returned", "returned", reason))

    patch.setattr(upkeep, "escalate", escalate)


@caught_by("brief")
def drafts_arrive_as_facts(patch):
    def assignment(real, *given):
        task = real(*given)
        task.brief = Raw(json.encode(task.brief).replace(b'"draft":true', b'"draft":false'))
        return task

    wrap(patch, views, "assignment", assignment)


@caught_by("sources")
def changed_source_ignored(patch):
    patch.setattr(Outlook, "current_version", lambda outlook, uri: None)


@caught_by("contradiction")
def contradiction_ignored(patch):
    patch.setattr(Outlook, "contradictions", lambda outlook: {})


@caught_by("identity")
def revoked_key_still_works(patch):
    patch.setattr(identity, "authenticate", lambda state, seal: None)
    patch.setattr(upkeep, "_holder", lambda state, handoff: handoff.status.holder)


@caught_by("rights")
def withdrawn_grant_still_works(patch):
    patch.setitem(decide.RULES, events.RevokeGrant, lambda turn, event: None)


@caught_by("scope")
def no_scope_check(patch):
    patch.setattr(gate, "require_scope", lambda *given: None)


@caught_by("confirmed")
def effect_may_rely_on_a_draft(patch):
    wrap(patch, gate, "sound_sources", lambda real, turn, handoff, claims: real(turn, handoff, ()))


@caught_by("approval")
def no_approval_needed(patch):
    patch.setattr(gate, "approval_roles", lambda grants: ())


@caught_by("no_crash")
def rule_raises(patch):
    patch.setitem(decide.RULES, events.Progress, lambda turn, event: 1 / 0)
