"""`batonlog work` and `batonlog offer`."""

import asyncio
import json
import os
import signal
import sys

import pytest
from click.testing import CliRunner

from batonlog import Brief
from batonlog.local_service import BATONLOG
from batonlog_service.cli import main
from batonlog_service.program import Program
from waiting import eventually
from working import are_gone, brief, exit_status, process, working

# Starts a grandchild, and writes both process IDs to the file that it is given.
LINGER = 'sleep 300 & echo $$ $! > "$0.new"; mv "$0.new" "$0"; wait'


def shell(line, *arguments, **options):
    return Program(
        ["sh", "-c", line, *map(str, arguments)], os.environ, sys.stderr.write, **options
    )


def work(service, agent, *arguments, **options):
    return process(service, *BATONLOG, "work", "--as", agent.name, *map(str, arguments), **options)


async def process_ids(path):
    await eventually(path.exists)
    return path.read_text().split()


async def test_the_brief_arrives_whole_and_never_reaches_a_shell(shared, ann, bo, tmp_path):
    text = f"$(touch {tmp_path}/a); `touch {tmp_path}/b` ' \" \\ \n é"
    line = 'printf \'["%s", %s, \' "$BATONLOG_AGENT" "$BATONLOG_EPOCH"; cat; echo ]'
    with work(shared, bo, "--", "sh", "-c", line) as worker:
        handoff = await ann.offer(bo.name, Brief(text, text, payload="x" * 400_000), id=text[:250])
        agent, epoch, got = await handoff.result(60)
        worker.terminate()
        assert await exit_status(worker) == 0
    assert (agent, epoch, got["goal"], got["next_step"]) == (bo.name, 1, text, text)
    assert (got["author"], len(got["payload"])) == (ann.name, 400_000)
    assert list(tmp_path.iterdir()) == []


async def test_what_a_program_prints_and_its_status_decide_the_end(ann, bo):
    cases = [
        (shell("echo '{\"n\": 1}'"), "completed", {"n": 1}),
        (shell(r"printf '\357\273\277[1]\r\n'"), "completed", [1]),
        (shell("echo two words"), "completed", "two words"),
        (shell("echo 12", output="text"), "completed", "12"),
        (shell("true"), "completed", None),
        (shell("echo words", output="json"), "failed", "is not JSON"),
        (shell(r"printf '\377'"), "failed", "not UTF-8"),
        (shell("echo 1; echo No disk >&2; exit 3"), "failed", "exited with status 3: No disk"),
        (shell("kill -9 $$"), "failed", "got signal 9"),
        (shell("exit 75", retry_on=[75]), "returned", "all 3 attempts"),
        (shell("yes"), "failed", "more than 4,194,304 bytes"),
        (shell("head -c 2000000 /dev/zero | tr '\\0' x"), "failed", "too_large"),
    ]

    async def handle(task):
        return await cases[task.payload[0]][0](task)

    async with working(bo, handle):
        for number, (program, state, expected) in enumerate(cases):
            # None of them reads its input, which is more than a pipe holds.
            handoff = await ann.offer(bo.name, brief([number, "x" * 200_000]), backoff=0)
            ending = await handoff.ending(30)
            assert ending.state == state, (program.command, ending)
            assert ending.result == expected if state == "completed" else expected in ending.reason


@pytest.mark.parametrize("trap", ["", "trap '' TERM; "])
async def test_the_program_and_its_children_end_when_the_handoff_is_lost(ann, bo, tmp_path, trap):
    async with working(bo, shell(trap + LINGER, tmp_path / "ids", kill_after=0.1)):
        handoff = await ann.offer(bo.name, brief())
        started = await process_ids(tmp_path / "ids")
        assert not are_gone(started)
        await handoff.cancel("Not needed")
        await eventually(lambda: are_gone(started))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_nothing_outlives_the_worker(shared, ann, bo, tmp_path, number):
    handoff = await ann.offer(bo.name, brief())
    # It reads its brief first, which is sent only once the program is watched.
    line = f"cat >/dev/null; {LINGER}"
    with work(shared, bo, "--grace", 0, "sh", "-c", line, tmp_path / "ids") as worker:
        started = await process_ids(tmp_path / "ids")
        worker.send_signal(number)
        await exit_status(worker)
        await eventually(lambda: are_gone(started))
    assert (await handoff.show()).state == ("offered" if number == signal.SIGTERM else "accepted")


def test_a_command_that_does_not_exist_is_wrong_usage(shared):
    done = shared.cli("work", "--", "echo hello | rev")
    assert (done.returncode, "sh -c" in done.stderr) == (2, True)


@pytest.fixture
def run_offer(shared, ann, bo):
    async def run(*arguments, input=None):
        arguments = ["offer", "--data", str(shared.folder), "--as", ann.name, *map(str, arguments)]
        return await asyncio.to_thread(CliRunner().invoke, main, arguments, input)

    return run


async def test_offer_from_flags(run_offer, ann, bo, unique):
    flags = ["--to", bo.name, "--goal", "G", "--next-step", "N", "--id", unique("h")]
    flags += ["--scope", "mail.send", "customer/*", "--escalate-to", ann.name]
    assert (await run_offer(*flags, "--payload", '{"n": 1}')).stdout == f"{unique('h')}\n"
    view = await ann.show(unique("h"))
    assert (view.scope[0].object, view.escalate_to) == ("customer/*", [ann.name])
    assert json.loads((await run_offer(*flags, "--payload", '{"n":1}', "--json")).stdout)[
        "duplicate"
    ]
    other = await run_offer(*flags, "--payload", '{"n": 2}')
    assert (other.exit_code, "brief.payload.n" in other.stderr) == (1, True)
    late = await run_offer(*flags, "--payload", '{"n": 1}', "--wait", "--timeout", 1)
    assert late.exit_code == 3
    async with working(bo, lambda task: task.payload["n"] + 1):
        done = await run_offer(*flags, "--payload", '{"n": 1}', "--wait")
    assert (done.exit_code, done.stdout) == (0, "2\n")
    returned = await run_offer(*flags[:6], "--accept-within", 0.01, "--wait")
    assert (returned.exit_code, "did not accept" in returned.stderr) == (1, True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("offer.json", '{"to": "x", "brief": {"goal": "Ü", "next_step": "N", "payload": [1]}}'),
        ("brief.json", '{\n"goal": "Ü",\n"next_step": "old",\n"payload": [1]}\n'),
        ("offer.TOML", 'attempts = 2\n[brief]\ngoal = "Ü"\npayload = [1]\n'),
    ],
)
async def test_offer_from_a_file_that_flags_override(run_offer, ann, bo, tmp_path, name, text):
    (path := tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")
    done = await run_offer(path, "--to", bo.name, "--next-step", "N")
    got = (await ann.show(done.stdout.strip())).brief
    assert (got.goal, got.next_step, got.payload) == ("Ü", "N", [1])


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        ('{"goal": "G"}', 2, "--next-step"),
        ('{"goal": "G", "next_step": "N", "acept_within": 1}', 1, "acept_within"),
        ('{"goal": "G", "goal": "H"}', 1, "appears twice"),
        ('{"goal": "G", "next_step": "N", "payload": NaN}', 1, "JSON"),
        ('{"goal": ', 1, "not valid JSON"),
        ("[]", 1, "one object"),
        ("{}".encode("utf-16"), 1, "not UTF-8"),
    ],
)
async def test_a_wrong_offer_is_refused_with_its_cause(run_offer, bo, content, status, cause):
    done = await run_offer("-", "--to", bo.name, input=content)
    assert (done.exit_code, cause in done.stderr) == (status, True), done.stderr


async def test_long_numbers_pass_through_commands_unrounded(run_offer, shared, bo, unique):
    sent, result = "0.12345678901234567890123", "[12345678901234567890.5,null]"
    flags = ["--to", bo.name, "--goal", "G", "--next-step", "N", "--id", unique("h")]
    async with working(bo, Program(["echo", result], os.environ, print)):
        assert (await run_offer(*flags, "--payload", sent, "--wait")).stdout == f"{result}\n"
    for command in (["show"], ["show", "--json"], ["tail", "--no-follow", "--json", "--handoff"]):
        arguments = ["--data", str(shared.folder), *command, unique("h")]
        done = await asyncio.to_thread(CliRunner().invoke, main, arguments)
        assert sent in done.stdout and result in done.stdout, command
