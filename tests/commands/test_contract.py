"""The commands of the contract, and their exit status."""

import json
import signal
import stat
import subprocess

import pytest
from click.testing import CliRunner

from batonlog.local_service import BATONLOG
from batonlog_service.cli import main
from story import BRIEF
from working import process


@pytest.fixture
def ann(shared, unique):
    shared.add(unique("ann"))
    return unique("ann")


def line(**event):
    return json.dumps(event, ensure_ascii=False).encode()


def verdicts(done):
    return [json.loads(text) for text in done.stdout.splitlines()]


def test_a_handoff_from_start_to_end(shared, unique):
    ann, bo, name = unique("ann"), unique("bo"), unique("h")
    assert shared.cli("agent", "add", ann, bo).returncode == 0
    assert stat.S_IMODE(shared.workspace.creds_path(ann).stat().st_mode) == 0o600
    assert stat.S_IMODE(shared.folder.stat().st_mode) == 0o700
    offer = line(type="offer", handoff=name, to=bo, brief=BRIEF)
    [verdict] = verdicts(shared.cli("publish", "--as", ann, input=offer))
    assert verdict.keys() == {"id", "outcome", "duplicate", "code", "message", "seq"}
    assert name in shared.cli("inbox", "--as", bo).stdout
    assert shared.cli("wait", name, "--timeout", "0.05").returncode == 3

    work = [
        line(type="accept", handoff=name),
        line(type="complete", handoff=name, epoch=1, result=7),
    ]
    assert shared.cli("publish", "--as", bo, input=b"\n".join(work)).returncode == 0
    assert shared.cli("wait", name).stdout == "7\n"
    shown = json.loads(shared.cli("show", name, "--json").stdout)
    keys = "state", "responsible", "recipient", "epoch", "brief", "result"
    assert [shown[key] for key in keys] == ["completed", ann, bo, 1, BRIEF, 7]
    query = f"SELECT type, author FROM events WHERE handoff = '{name}' ORDER BY seq"
    assert json.loads(shared.cli("sql", query, "--format", "json").stdout) == [
        {"type": "offer", "author": ann},
        {"type": "accept", "author": bo},
        {"type": "complete", "author": bo},
    ]


def test_each_line_gets_its_verdict_in_order_however_the_file_was_saved(shared, ann, unique):
    def offer(name, **more):
        return line(type="offer", id=name, handoff=unique(name), to=ann, brief=BRIEF | more)

    lines = [
        b"\xef\xbb\xbf" + offer("a", summary="one\u2028line\x85"),
        b"",
        b"{not json",
        b"  \t",
        offer("b", colour="red"),
        offer("c", summary="x" * 3_000_000),
        b"[" * 100_000,
        b"\xff\xfe",
        offer("d"),
    ]
    done = shared.cli("publish", "--as", ann, input=b"\r\n".join(lines) + b"\r\n\r\n")
    assert [v["code"] for v in verdicts(done)] == [
        "ok", "invalid_json", "invalid_event", "too_large", "too_deep", "invalid_json", "ok",
    ]  # fmt: skip
    assert done.returncode == 1


def test_utf16_is_named(shared, ann):
    done = shared.cli("publish", "--as", ann, input="{}".encode("utf-16"))
    assert (done.returncode, done.stdout) == (1, "")
    assert "UTF-16" in done.stderr


def test_a_program_can_wait_for_each_verdict_on_a_pipe(shared, ann):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*BATONLOG, "publish", "--as", ann], env=shared.env, **pipes) as process:
        for name in "ab":
            process.stdin.write(line(type="accept", id=name, max=1) + b"\n")
            assert json.loads(process.stdout.readline())["id"] == name
    assert process.returncode == 0


def test_a_revoked_agent_gets_a_verdict_and_its_name_is_never_reused(shared, ann):
    assert shared.cli("agent", "revoke", ann).returncode == 0
    done = shared.cli("publish", "--as", ann, input=line(type="accept", id="a", max=1))
    assert [(v["id"], v["outcome"], v["code"]) for v in verdicts(done)] == [
        ("a", "rejected", "agent_revoked")
    ]
    again = shared.cli("agent", "add", ann, "../escape", "admin")
    assert (done.returncode, again.returncode) == (1, 1)
    for cause in ("never reused", "letters, digits", "admin is taken"):
        assert cause in again.stderr


def test_an_agents_text_cannot_drive_the_terminal(shared, ann, unique):
    text = "\x1b[2J\x9b31m\u202e[bold]x\r"
    brief = {"goal": text, "next_step": text}
    shared.cli(
        "publish", "--as", ann, input=line(type="offer", handoff=unique(text), to=ann, brief=brief)
    )
    for command in (
        ["inbox"],
        ["show", unique(text)],
        ["show", unique(text), "--json"],
        ["show", text],
    ):
        done = shared.cli(*command, "--as", ann)
        assert "[bold]x" in done.stdout + done.stderr
        assert not set(done.stdout + done.stderr) & set("\x1b\x9b\u202e\r")


def test_a_missing_service_is_named(tmp_path):
    for arguments in (["status", "--data", str(tmp_path)], ["--data", str(tmp_path), "status"]):
        done = CliRunner().invoke(main, arguments)
        assert (done.exit_code, "batonlog serve" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["show"], 2, "Missing argument"),
        (["statsu"], 2, "Did you mean 'status'?"),
        (["inbox", "--as", ""], 2, "'--as': it is empty"),
        (["inbox", "--creds", ""], 2, "'--creds': it is empty"),
        (["inbox", "--timeout", "nan"], 2, "nan is not a number"),
        (["agent", "set", "admin"], 2, "give --role"),
        (["agent", "set", "admin", "--role", "a", "--no-roles"], 2, "excludes --role"),
        (["agent", "add", "x", "--role", "a b"], 1, "agents and roles"),
        (["inbox", "--timeout", "0.01", "--url", "http://127.0.0.1:1"], 1, "nats://HOST:PORT"),
    ],
)
def test_a_mistake_is_named(shared, arguments, status, cause):
    done = CliRunner().invoke(main, ["--data", str(shared.folder), *arguments])
    assert (done.exit_code, cause in done.stderr) == (status, True), done.stderr


def test_a_missing_certificate_is_named(shared):
    runner = CliRunner(env={"BATONLOG_CA": "missing.pem"})
    done = runner.invoke(main, ["inbox", "--data", str(shared.folder), "--timeout", "0.01"])
    assert "can't use missing.pem as the broker's CA certificate" in done.stderr


def test_text_that_the_terminal_cannot_encode_is_escaped(shared, unique):
    arguments = ["source", "set", unique("x:"), "\u00e9\u4e16", "--data", str(shared.folder)]
    done = CliRunner(charset="latin-1").invoke(main, arguments)
    assert (done.exit_code, done.stdout.split()[-1]) == (0, "\u00e9\\u4e16")


def test_the_help_sums_every_command_up_in_full():
    done = CliRunner().invoke(main, ["--help"])
    commands = done.stdout.partition("Running the service:")[2]
    assert done.exit_code == 0 and "..." not in commands
    assert all(f"  {name} " in commands for name in main.list_commands(None))


def publishing(service, agent, *arguments):
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    return process(service, *BATONLOG, "publish", "--as", agent, *arguments, **pipes)


def test_ctrl_c_ends_publish_while_it_waits_for_input(shared, ann):
    with publishing(shared, ann) as child:
        child.stdin.write(line(type="accept", handoff="none") + b"\n")
        child.stdin.flush()
        assert b"unknown_handoff" in child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert (child.wait(60), child.stderr.read().strip()) == (130, b"")


@pytest.mark.parametrize("interrupted", [True, False], ids=["ctrl-c", "closed pipe"])
def test_publish_stops_in_the_middle_of_a_long_file(shared, ann, tmp_path, interrupted):
    event = line(type="cancel", handoff="none", reason="x" * 4000)
    (path := tmp_path / "events.jsonl").write_bytes(b"\n".join([event] * 2000))
    with publishing(shared, ann, path) as child:
        assert b"unknown_handoff" in child.stdout.readline()
        child.send_signal(signal.SIGINT) if interrupted else child.stdout.close()
        _, complaint = child.communicate(timeout=60)
    assert (child.returncode, complaint.strip()) == (130 if interrupted else 1, b"")


def test_an_export_is_not_written_to_a_file_named_dash(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = shared.cli("export", "-")
    assert done.returncode == 1 and "name a file" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("command", "status"),
    [("publish <&-", 0), ("inbox --json >&-", 0), ("show none <&- >&- 2>&-", 1)],
)
def test_a_closed_standard_stream_counts_as_the_null_device(shared, command, status):
    shell = ["sh", "-c", f'exec "$@" {command}', "sh", *BATONLOG]
    done = subprocess.run(shell, env=shared.env, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (status, b"")
