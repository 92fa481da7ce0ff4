"""A seeded slice of the simulation and the fuzzer, and proof that their checker can fail."""

import json
import os
import subprocess

import pytest
from click.testing import CliRunner

from batonlog.local_service import BATONLOG
from batonlog_events import evolve, facts
from batonlog_events.outbox import Outbox
from batonlog_service.chaos import fuzzing
from batonlog_service.chaos.campaign import Mode, run_seeds
from batonlog_service.chaos.checker.report import CHECKS
from batonlog_service.chaos.simulation.faults import FAULTS
from batonlog_service.chaos.simulation.run import setting, simulate
from batonlog_service.cli import main
from planted_bugs import BUGS


@pytest.fixture
def keys():
    with setting() as made:
        yield made


def test_promises_hold_under_every_kind_of_fault():
    totals = run_seeds(range(250), Mode())
    assert totals.report.examples == []
    at_steps = {"crash", "power_loss", "deleted_store"}
    of_messages = {"lost_message", "late_message", "doubled_message"}
    assert set(totals.faults) == at_steps | of_messages | {fault.__name__ for fault in FAULTS}


def test_promises_hold_with_a_crash_at_any_step(keys):
    plain = simulate(keys, 7)
    outcomes = [simulate(keys, 7, crash_at=step) for step in range(1, plain.steps, 7)]
    assert [example for outcome in outcomes for example in outcome.report.examples] == []
    assert len({outcome.fingerprint for outcome in outcomes}) > len(outcomes) / 2


def test_a_seed_repeats_in_any_process():
    def fingerprint(hash_seed, *options):
        command = [*BATONLOG, "simulate", "--seed", "40", "--seeds", "12", *options]
        env = os.environ | {"PYTHONHASHSEED": hash_seed}
        done = subprocess.run(command, env=env, capture_output=True, check=True)
        return json.loads(done.stdout)["fingerprint"]

    here = f"{run_seeds(range(40, 52), Mode()).fingerprint:016x}"
    assert fingerprint("1") == fingerprint("2", "--jobs", "2") == here


@pytest.mark.parametrize("bug", BUGS)
def test_planted_bug_is_caught(keys, monkeypatch, bug):
    plant, checks = BUGS[bug]
    plant(monkeypatch)
    assert any(simulate(keys, seed).report.broken.keys() & checks for seed in range(2000))


def test_every_check_that_the_simulation_makes_has_a_planted_bug():
    assert {checks[0] for _, checks in BUGS.values()} == set(CHECKS) - {"audit"}


def test_a_failure_prints_the_command_that_repeats_it(monkeypatch):
    BUGS["no_epoch_check"][0](monkeypatch)
    many = CliRunner().invoke(main, ["simulate", "--seed", "0", "--seeds", "20"])
    finding = many.stderr.splitlines()[-1]
    again = CliRunner().invoke(main, finding.partition(":")[0].split()[1:])
    assert (many.exit_code, again.exit_code) == (1, 1)
    assert finding in again.stderr.splitlines()


def test_hostile_events_and_damaged_bytes_break_nothing():
    report = run_seeds(range(60), Mode(fuzz=True)).report
    assert report.examples == []
    applied = {"offer", "complete", "forward", "effect", "approve", "redeem", "resolve", "recheck"}
    assert set(report.situations) >= applied | {"invalid_json", "invalid_event", "unknown_claim"}


@pytest.mark.parametrize("place", ["evolve", "outbox", "decoder"])
def test_the_fuzzer_notices_a_crash(monkeypatch, place):
    def crash(*given):
        raise IndexError("planted")

    if place == "evolve":
        monkeypatch.setitem(evolve._APPLY, facts.PointSet, crash)
    elif place == "outbox":
        monkeypatch.setattr(Outbox, "_other", crash)
    else:
        monkeypatch.setattr(fuzzing, "read_record", crash)
    examples = run_seeds(range(3), Mode(fuzz=True)).report.examples
    assert any("planted" in example for example in examples)
