"""The auditor's commands against a real service."""

import csv
import io
import json
import subprocess

import duckdb
import pyarrow.parquet as pq
import pytest
from prov.model import ProvDocument

from audit_story import REFUND, SCOPE, command
from batonlog import Refused
from batonlog.local_service import BATONLOG
from batonlog_projections.catalog import questions, table_guides
from batonlog_service.auditor import Auditor
from batonlog_service.projector import requests as r
from story import BRIEF


@pytest.fixture
def cli(shared):
    return lambda *arguments, **options: command(shared.folder, *arguments, **options)


@pytest.fixture
async def paid(cast, unique):
    """A completed handoff with an effect. Returns its ID, and the `seq` of its acceptance."""
    admin, ann, bo, name = await cast("admin"), await cast("ann"), await cast("bo"), unique("h")
    for agent in (ann, bo):
        await admin.apply({"type": "grant", "grant": agent.name, "to": agent.name, **SCOPE[0]})
    brief = BRIEF | {"goal": "Pay \x1b[31mnow", "sources": [{"uri": name, "version": 3}]}
    await ann.apply(
        {"type": "offer", "handoff": name, "to": bo.name, "brief": brief, "scope": SCOPE}
    )
    accepted = await bo.apply({"type": "accept", "max": 1})
    await bo.apply({"type": "effect", "handoff": name, "epoch": 1, **REFUND})
    await bo.apply({"type": "effect_result", "handoff": name, "key": "refund", "status": "done"})
    await bo.apply({"type": "complete", "handoff": name, "epoch": 1, "result": "paid"})
    return name, accepted.seq


def test_why_and_show_at(cli, paid):
    name, accepted = paid
    tree = cli("why", name, "--effect", "refund").stdout
    assert f"rests on: {name} at version 3" in tree
    assert "Pay \\x1b[31mnow" in tree
    graph = json.loads(cli("why", name, "--effect", "refund", "--json").stdout)
    assert graph["nodes"][0]["details"]["args"] == {"amount": 40}
    assert cli("why", "--seq", str(graph["nodes"][0]["seq"])).stdout == tree
    assert cli("why", name, "--format", "mermaid").stdout.startswith("flowchart TD\n")
    document = ProvDocument.deserialize(content=cli("why", name, "--format", "prov").stdout)
    assert "batonlog:result" in document.get_provn()
    assert cli("why", name, "--effect", "other").exit_code == 1
    assert cli("why").exit_code == cli("why", name, "--effect", "a", "--claim", "b").exit_code == 2

    def state(at):
        return json.loads(cli("show", name, "--at", str(at), "--json").stdout)["state"]

    assert [state(accepted - 1), state(accepted)] == ["offered", "accepted"]
    assert state("2999-01-01 00:00") == "completed"
    assert cli("show", name, "--at", "2999-01-01T00:00+02:00").stdout == cli("show", name).stdout
    assert "was not offered until" in cli("show", name, "--at", "2001-01-01").stderr
    assert "the ledger ends at" in cli("show", name, "--at", "9" * 12).stderr
    assert cli("show", name, "--at", "yesterday").exit_code == 2


def test_formats(cli, tmp_path):
    texts = ["=1+1", "+1", "-1", "@a", "\t=1", " =1", "a;=1", 'a,"b"\nc', "é\x1b[0m"]
    query = 'SELECT unnest(from_json($texts, \'["VARCHAR"]\')) AS "=text", -1 AS n, NULL AS gap'
    asked = ("sql", query, "-p", f"texts={json.dumps(texts)}")
    rows = [{"=text": text, "n": -1, "gap": None} for text in texts]
    assert json.loads(cli(*asked, "--format", "json").stdout) == rows
    assert list(map(json.loads, cli(*asked, "--format", "jsonl").stdout.splitlines())) == rows
    assert list(csv.reader(io.StringIO(cli(*asked, "--format", "csv").stdout))) == [
        ["'=text", "n", "gap"],
        *([f"'{text}", "-1", ""] for text in texts[:6]),
        *([text, "-1", ""] for text in texts[6:]),
    ]
    assert "\x1b" not in cli(*asked).stdout
    cli(*asked, "-o", str(tmp_path / "rows.parquet"))
    assert pq.read_table(tmp_path / "rows.parquet").to_pylist() == rows
    nothing = "SELECT 1 AS a WHERE false"
    assert cli("sql", nothing, "--json").stdout == "[]\n"
    assert cli("sql", "-", "--format", "csv", input=f"\ufeff{nothing};\r\n").stdout == '"a"\n'
    assert cli("sql", nothing, "-o", str(tmp_path / "rows.xlsx")).exit_code == 2


def test_a_large_result_streams_and_a_late_failure_leaves_no_file(cli, tmp_path):
    query = "SELECT range AS n, repeat('x', 1000) AS text FROM range(6000)"
    assert [row["n"] for row in json.loads(cli("sql", query, "--json").stdout)] == [*range(6000)]
    cli("sql", query, "-o", str(tmp_path / "rows.parquet"))
    assert pq.read_table(tmp_path / "rows.parquet")["n"].to_pylist() == [*range(6000)]
    late = "SELECT if(range < 400000, repeat('x', 20), error('too far')) FROM range(500000)"
    failed = cli("sql", late, "-o", str(tmp_path / "late.parquet"))
    assert (failed.exit_code, "too far" in failed.stderr) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["rows.parquet"]


def test_ready_questions(cli, paid):
    assert set(questions()) <= set(cli("audit").stdout.split())
    asked = ("audit", "who-could", "-p", "action=pay.refund", "-p", "object=order/1")
    holder = json.loads(cli("show", paid[0], "--json").stdout)["recipient"]
    assert holder in [row["agent"] for row in json.loads(cli(*asked, "--json").stdout)]
    assert len(cli(*asked, "--limit", "1").stdout.splitlines()) == 3
    assert "median" in cli("audit", "waiting-times").stdout
    assert cli("audit", "refusals", "--sql").stdout == questions()["refusals"].sql
    for wrong in (["none"], ["who-could"], ["refusals", "-p", "a=1"]):
        assert cli("audit", *wrong).exit_code == 2


def test_a_snapshot_is_a_plain_documented_duckdb_file(cli, paid, tmp_path):
    path = tmp_path / "it's.duckdb"
    assert cli("snapshot", str(path)).exit_code == 0
    with duckdb.connect(path, read_only=True) as db:
        comments = db.execute("SELECT table_name, comment FROM duckdb_tables()").fetchall()
        assert dict(comments) == {name: guide.about for name, guide in table_guides().items()}
        query = "SELECT args ->> 'amount', sources[1].version FROM effects WHERE handoff = ?"
        assert db.execute(query, [paid[0]]).fetchall() == [("40", "3")]


async def test_tail_prints_the_latest_and_then_follows(shared, paid, cast):
    name, _ = paid
    arguments = [*BATONLOG, "tail", "-n", "4", "--handoff", name, "--json"]
    with subprocess.Popen(arguments, env=shared.env, stdout=subprocess.PIPE) as tail:
        try:
            types = [json.loads(tail.stdout.readline())["type"] for _ in range(4)]
            assert types == ["accept", "effect", "effect_result", "complete"]
            await (await cast("admin")).publish({"type": "cancel", "handoff": name, "reason": "No"})
            assert json.loads(tail.stdout.readline())["code"] == "handoff_closed"
        finally:
            tail.kill()


async def test_only_auditors_may_ask(cast):
    stranger, auditor = Auditor(await cast("x")), Auditor(await cast("y", roles=["auditor"]))
    requests = (r.Sql("SELECT 1"), r.Records(1, 1), r.SignHead(), r.Snapshot(), r.Why(seq=1))
    for request in requests:
        with pytest.raises(Refused, match="auditor"):
            await stranger.ask(request, object)
    assert (await auditor.sql("SELECT $a", {"a": 1})).rows == [[1]]
    with pytest.raises(Refused, match="only admin"):
        await auditor.ask(r.Rebuild(), object)
    with pytest.raises(Refused, match="is gone"):
        await auditor.ask(r.NextPage("any", 1, projector="dead"), object)
