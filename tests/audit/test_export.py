"""Exports and their check, with no service."""

import io
import json
import os
import subprocess
from contextlib import suppress
from random import Random

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from audit_story import refund_story
from batonlog.local_service import BATONLOG
from batonlog_events.envelope import open_message, sign_message
from batonlog_events.facts import AgentSet
from batonlog_events.keys import Signer
from batonlog_events.ledger import UNSEALED, Head, LedgerDamaged, read_record, sign_record
from batonlog_projections import export
from batonlog_projections.checkpoint import Checkpoint
from batonlog_projections.verification import Verifier
from batonlog_service.cli import main
from checkout import ROOT
from story import BRIEF, WORKSPACE, Story

FORMAT_1 = ROOT / "tests" / "exports" / "format-1.jsonl"


def exported(records, signer):
    """As a list of lines. It checks nothing, so that forgeries can be written too."""
    file, head = io.BytesIO(), Head()
    for data in records:
        record, head = read_record(data, head, None)
        if record.number == 1:
            file.write(export.header_line(record.entries[0].facts[0]) + b"\n")
        export.write_record(file, record, data)
    file.write(export.ending_line(Checkpoint.of(head, WORKSPACE, signer)) + b"\n")
    return file.getvalue().splitlines(keepends=True)


def fault(lines):
    try:
        list(export.read_export(io.BytesIO(b"".join(lines)), Verifier()))
    except LedgerDamaged as error:
        return str(error)
    return None


@pytest.fixture(scope="module")
def story():
    story = Story("ann", "bo")
    story.hand("ann", "bo", brief=BRIEF | {"goal": "Pay 40 €\u2028\x85now"})
    story.send_bytes(
        "bo", b'{\r\n"type": "complete", "id": "c",\n"handoff":"h","epoch":1,"result":1.0}'
    )
    story.send_bytes("bo", b'1,"author":"ann"')
    story.send_bytes("bo", b"[" * 5000 + b"]" * 5000)
    story.send_bytes("bo", b'{"text":"\xff"}')
    story.code("bo", "cancel", handoff="h", reason="Too late")
    return story


@pytest.fixture(scope="module")
def lines(story):
    return exported(story.records, story.service)


@pytest.fixture
def verify(tmp_path):
    def run(content, *options):
        (path := tmp_path / "export.jsonl").write_bytes(b"".join(content))
        return CliRunner().invoke(main, ["verify", str(path), *options])

    return run


def test_every_line_is_json_and_the_events_are_readable(lines):
    assert fault(lines) is None
    parsed = [json.loads(line) for line in b"".join(lines).decode().splitlines()]
    events = [line for line in parsed if "seq" in line]
    assert [event["seq"] for event in events] == list(range(1, 11))
    assert events[3]["event"]["brief"]["goal"] == "Pay 40 €\u2028\x85now"
    assert (events[3]["author"], events[3]["time"]) == ("ann", "2023-11-14T22:13:20.000Z")
    assert events[5]["event"]["result"] == 1
    assert (events[6]["author"], events[6]["text"]) == ("bo", '1,"author":"ann"')
    assert (events[9]["code"], events[9]["event"]["reason"]) == ("handoff_closed", "Too late")


def test_any_edit_fails(lines):
    random = Random(1)
    for number, line in enumerate(lines):
        size = len(line) - 1
        for place in {0, size - 3, size - 1, *random.sample(range(size), 12)}:
            for change in (bytes([line[place] ^ 1]), bytes([line[place] ^ 32]), b"", b"  "):
                edited = line[:place] + change + line[place + 1 :]
                assert fault([*lines[:number], edited, *lines[number + 1 :]]), edited


def test_any_dropped_doubled_moved_or_cut_line_fails(lines):
    for at in range(len(lines)):
        assert fault(lines[:at] + lines[at + 1 :])
        assert fault(lines[: at + 1] + lines[at:])
        assert fault(lines[:at])
        assert fault([*lines[:at], lines[at][:-9]])
        assert not at or fault([*lines[: at - 1], lines[at], lines[at - 1], *lines[at + 1 :]])


def test_the_first_bad_record_is_named(lines):
    edited = [line.replace(b"Pay 40", b"Pay 90").replace(b"Too late", b"Fine") for line in lines]
    assert fault(edited) == "line 9: record 4, event 4 was edited, dropped or moved"
    assert "record 4 is missing or out of place" in fault(lines[:7] + lines[9:])
    assert "record 4 is missing or out of place" in fault(
        lines[:7] + lines[9:11] + lines[7:9] + lines[11:]
    )
    assert "record 10 is missing" in fault(lines[:-3] + lines[-1:])


def forged(story, number, change, signer=None):
    """A ledger whose chain is whole again after the change, as a dishonest service could make."""
    records, read, written = [], Head(), Head()
    for data in story.records:
        record, read = read_record(data, read, None)
        if record.number == number:
            change(record)
        record.previous = written.hash
        data, written = sign_record(record, signer or story.service)
        records.append(data)
    return exported(records, signer or story.service)


def _other_body(record):
    record.entries[0].body = record.entries[0].body.replace(b"40", b"90")


def _other_author(record):
    record.seals[0].author = "bo"


def _unsigned(record):
    record.entries[0].seal = UNSEALED


def _signed_with_a_new_key(record):
    events = [(bytes(16), record.entries[0].body)]
    message = sign_message(Signer(os.urandom(32)), "publish", WORKSPACE, "ann", "s", events)
    record.seals[0] = open_message(message, WORKSPACE)[0]


def _new_key_without_admin(record):
    record.entries[0].facts = [AgentSet("bo", "rotated", Signer(os.urandom(32)).public)]


def _other_key_than_admin_signed(record):
    [agent] = record.entries[0].facts
    record.entries[0].facts = [replace(agent, key=Signer(os.urandom(32)).public)]


def _backdated(record):
    record.time -= 1


@pytest.mark.parametrize(
    ("number", "change", "finding"),
    [
        (4, _other_body, "record 4, event 4: it is not what ann signed"),
        (4, _other_author, "record 4 has a wrong signature"),
        (4, _unsigned, "record 4, event 4: nobody has signed it"),
        (4, _signed_with_a_new_key, "its key was not ann's at that time"),
        (4, _new_key_without_admin, "changes the agent bo without admin's signature"),
        (2, _other_key_than_admin_signed, "changes the agent ann without admin's signature"),
        (4, _backdated, "record 4 is dated before"),
    ],
)
def test_even_the_service_cannot_speak_for_an_agent(story, number, change, finding):
    assert fault(forged(story, number, lambda record: None)) is None
    assert finding in fault(forged(story, number, change))


def test_a_date_that_cannot_be_written_is_a_fault():
    story, verifier = Story(), Verifier()
    story.now = 2**62
    story.register("ann")
    verifier.add(story.records[0])
    with pytest.raises(LedgerDamaged, match="record 2 is dated after the year 9999"):
        verifier.add(story.records[1])


def test_keys_count_as_of_then():
    story = Story("ann", "bo")
    story.hand("ann", "bo")
    story.ok("admin", "rotate", name="ann", key=(new := Signer(os.urandom(32))).public)
    assert story.code("ann", "cancel", handoff="h", reason="Old key") == "key_retired"
    story.keys["ann"] = new
    story.ok("ann", "cancel", handoff="h", reason="New key")
    story.ok("admin", "revoke", name="ann")
    assert story.code("ann", "cancel", handoff="h", reason="Gone") == "agent_revoked"
    assert fault(exported(story.records, story.service)) is None

    def applied(record):
        record.entries[0].verdict = replace(record.entries[0].verdict, outcome="applied", code="ok")

    for number in (7, 10):
        assert "its key was not ann's at that time" in fault(forged(story, number, applied))


def test_another_signer_fails(story):
    other = forged(story, 0, None, Signer(os.urandom(32)))
    assert "record 1 does not carry the service's signature" in fault(other)


def test_anchors(story, lines, verify, tmp_path):
    assert "unanchored" in verify(lines).output
    keyed = verify(lines, "--key", story.service.public)
    assert (keyed.exit_code, "anchored by the key" in keyed.output) == (0, True)
    wrong = verify(lines, "--key", story.keys["ann"].public)
    assert (wrong.exit_code, "not the one that was given" in wrong.output) == (1, True)

    kept = tmp_path / "checkpoint.json"
    kept.write_text(json.dumps(json.loads(lines[-1])["checkpoint"], indent=2), "utf-8-sig")
    older = exported(story.records[:-1], story.service)
    assert verify(older).exit_code == 0
    for head in (str(kept), kept.read_text("utf-8-sig"), story.head.hash.hex()):
        assert "anchored by the head up to record 10\n" in verify(lines, "--head", head).output
        truncated = verify(older, "--head", head)
        assert (truncated.exit_code, "truncated" in truncated.output) == (1, True)
    earlier = verify(lines, "--head", json.loads(older[-1])["checkpoint"]["head"], "--json")
    assert json.loads(earlier.output)["anchored_to"] == 9

    kept.write_text(kept.read_text("utf-8-sig").replace('"records": 10', '"records": 9'))
    for option in (["--head", str(kept)], ["--head", "abc"], ["--head", ""], ["--key", "Uabc"]):
        assert verify(lines, *option).exit_code == 2


def test_a_file_as_windows_saves_it(lines, verify):
    assert (
        verify([b"\xef\xbb\xbf", *(line[:-1] + b"\r\n" for line in lines), b" \r\n"]).exit_code == 0
    )
    assert "UTF-8" in verify([b"".join(lines).decode().encode("utf-16")]).output
    assert "upgrade batonlog" in verify([b'{"batonlog_export":2}\n']).output
    assert "not the header" in verify([]).output


def test_attachments_are_checked(verify, tmp_path):
    story = refund_story()
    lines = exported(story.records, story.service)
    [document] = story.state.documents.in_memory.values()
    path = export.attachment_path(tmp_path / "export.jsonl", document)
    assert "'mail' in case 'case' is missing or altered" in verify(lines).output
    assert verify(lines, "--no-attachments").exit_code == 0
    path.parent.mkdir(parents=True)
    path.write_bytes(b"jello")
    assert verify(lines).exit_code == 1
    path.write_bytes(b"hello")
    assert "1 attachments" in verify(lines).output


def test_an_export_in_format_1_is_read_for_ever():
    """The file was written by the first release. Never write it anew."""
    done = CliRunner().invoke(main, ["verify", str(FORMAT_1), "--no-attachments", "--json"])
    assert done.exit_code == 0, done.output
    assert json.loads(done.output)["events"] == 65


def test_a_terminal_gets_a_progress_bar():
    terminal, stderr = os.openpty()
    command = [*BATONLOG, "verify", str(FORMAT_1), "--no-attachments"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=stderr, env={"TERM": "xterm"}
    ) as run:
        os.close(stderr)
        shown = b""
        with open(terminal, "rb", buffering=0) as screen, suppress(OSError):
            while piece := screen.read(4096):
                shown += piece
        assert run.stdout.read().startswith(b"ok: 66 records")
    assert b"Verifying" in shown
    assert b"100%" in shown


def test_a_refused_event_with_a_huge_integer_leaves_every_line_readable():
    story, body = Story("ann"), b'{"id":"e","number":%s}' % (b"9" * 5000)
    story.send_bytes("ann", body)
    lines = exported(story.records, story.service)
    assert [json.loads(line) for line in lines][-2]["text"] == body.decode()
    assert fault(lines) is None
