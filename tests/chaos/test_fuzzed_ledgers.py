"""Whatever agents can get into a ledger, an auditor can project, export and verify."""

import io
import json

import pytest

from batonlog_projections import export
from batonlog_projections.checkpoint import Checkpoint
from batonlog_projections.database import Projections
from batonlog_projections.rows import Rows
from batonlog_projections.verification import Verifier
from batonlog_service.chaos.fuzzing import SERVICE_KEY, WORKSPACE, fuzz


@pytest.fixture(params=range(3))
def ledger(request):
    return fuzz(request.param).ledger


def test_a_hostile_ledger_is_projected_whole(ledger, tmp_path):
    verifier, rows = Verifier(), Rows()
    for data in ledger:
        rows.add(verifier.add(data))
    projections = Projections(tmp_path / "fuzzed.duckdb")
    projections.commit(rows.tables(), verifier.head)
    with projections.reader() as db:
        assert db.sql("SELECT count(*) FROM events").fetchall() == [(verifier.head.seq,)]
        for (name,) in db.sql("SHOW TABLES").fetchall():
            db.sql(f'SELECT * FROM "{name}"').fetchall()
    projections.close()


def test_a_hostile_ledger_is_exported_as_json_lines_that_verify(ledger):
    verifier, body = Verifier(), io.BytesIO()
    for data in ledger:
        export.write_record(body, verifier.add(data), data)
    ending = export.ending_line(Checkpoint.of(verifier.head, WORKSPACE, SERVICE_KEY))
    text = export.header_line(verifier.founded) + b"\n" + body.getvalue() + ending
    assert all(json.loads(line, parse_int=str) for line in text.decode().splitlines())
    assert [data for _, data in export.read_export(io.BytesIO(text), Verifier())] == ledger
