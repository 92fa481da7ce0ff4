"""An auditor's SQL only reads, and is stopped at its limits."""

import asyncio
import io
import threading

import duckdb
import msgspec
import pyarrow as pa
import pytest

from audit_story import Projected
from batonlog_events.limits import MIB
from batonlog_events.verdict import Refusal
from batonlog_projections import sandbox
from batonlog_projections.database import Projections
from batonlog_service.projector import cursors, follower
from batonlog_service.projector.cursors import Cursors
from batonlog_service.projector.watchdog import Watchdog
from story import Story

ENDLESS = "SELECT sum(a.range % 7 * b.range) FROM range(1000000000) a, range(1000000000) b"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sandbox")
    (folder / "secret.csv").write_text("a\n1\n")
    return folder


@pytest.fixture(scope="module")
def tables(folder):
    return Projected(folder, Story("ann"))


async def run(projections, sql, seconds=60.0, memory=1024 * MIB):
    with projections.reader() as db:
        return await Watchdog(seconds, memory).run(db, lambda: sandbox.whole_answer(db, sql))


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM events",
        "COMMIT; DELETE FROM events",
        "SELECT 1; DROP TABLE events",
        "WITH gone AS (DELETE FROM events RETURNING *) FROM gone",
        "EXPLAIN ANALYZE DELETE FROM events",
        "CREATE TEMP TABLE mine AS SELECT 1",
        "ATTACH ':memory:' AS other",
        "SET memory_limit = '1TB'",
        "SET VARIABLE x = 1",
        "PRAGMA database_list",
        "CALL checkpoint()",
        "LOAD json",
        "COPY events TO '{folder}/copy.csv'",
        "FROM '{folder}/secret.csv'",
        "FROM '{folder}/test.duckdb'",
        'FROM "{folder}/test".duckdb',
        "DESCRIBE '{folder}/test.duckdb'",
        "FROM read_text('{folder}/secret.csv')",
        "SELECT (SELECT size FROM READ_BLOB('{folder}/test.duckdb'))",
        "FROM range((SELECT count(*) FROM glob('{folder}/*')))",
        "FROM query('FROM duckdb_settings()')",
        "SELECT json_serialize_plan('FROM read_csv(''{folder}/test.duckdb'')')",
        "SELECT current_setting('temp_directory')",
        "SELECT ('temp_directory').current_setting()",
        "FROM pg_settings",
        "FROM duckdb_databases",
        "FROM checkpoint()",
        "",
        "SELECT " + "(" * 5000 + "1" + ")" * 5000,
        "SELECT $unbound",
    ],
    ids=lambda sql: sql[:40],
)
async def test_it_only_reads_the_projections(tables, folder, sql):
    with pytest.raises(Refusal) as refused:
        await run(tables.projections, sql.replace("{folder}", str(folder)))
    assert refused.value.code == "query_failed"
    assert tables.sql("SELECT count(*) FROM events") == [[2]]
    assert not (folder / "copy.csv").exists()


def test_what_auditors_need_is_allowed(tables):
    assert ["events"] in tables.sql("SHOW TABLES")
    assert tables.sql("DESCRIBE handoffs")[0][:2] == ["id", "VARCHAR"]
    assert tables.sql("SUMMARIZE SELECT seq FROM events")[0][2:4] == ["1", "2"]
    assert tables.sql("SELECT key FROM json_each('{\"a\": 1}'); -- why") == [["a"]]
    assert tables.sql("SELECT ?, ?", ["'; DROP TABLE events", 2]) == [["'; DROP TABLE events", 2]]


def test_values_keep_their_meaning(tables):
    answer = tables.call(
        sandbox.whole_answer,
        "SELECT 1 a, 2 a, 3 a_1, 12345678901234567890.123::DECIMAL(30, 3), '[1e999, 1.10]'::JSON, "
        "'[NaN]'::JSON, TIMESTAMPTZ '2026-01-01 12:00:00+02', INTERVAL 90 SECOND, MAP {1: 2}",
    )
    assert answer["columns"][:3] == ["a", "a_1", "a_1_1"]
    assert bytes(answer["rows"]) == (
        b'[[1,2,3,12345678901234567890.123,[1e999,1.10],"[NaN]","2026-01-01T10:00:00Z","PT90S",'
        b'{"1":2}]]'
    )


def test_a_large_answer_is_refused_and_never_cut(tables):
    with pytest.raises(Refusal, match="larger than 32 MiB"):
        tables.sql("SELECT repeat('x', 100000) FROM range(400)")


async def test_time_and_memory_are_limited(tables, tmp_path):
    with pytest.raises(Refusal, match=r"stopped after 0\.1 s"):
        await run(tables.projections, ENDLESS, seconds=0.1)
    small = Projections(tmp_path / "small.duckdb", 32 * MIB)
    with pytest.raises(Refusal, match="memory"):
        await run(small, "SELECT len(list(range)) FROM range(100000000)")
    assert bytes((await run(small, "SELECT 1"))["rows"]) == b"[[1]]"


async def test_all_queries_give_way_when_asked(tables):
    watchdog = Watchdog(60, 1024 * MIB)
    with tables.projections.reader() as db:
        query = asyncio.create_task(watchdog.run(db, lambda: sandbox.whole_answer(db, ENDLESS)))
        await asyncio.sleep(0)
        await watchdog.stop_all(Refusal("behind", "make way"))
        with pytest.raises(Refusal, match="make way"):
            await query


@pytest.mark.parametrize("make", [sandbox.json_pages, sandbox.arrow_pages])
async def test_pages_stream_repeat_and_belong_to_their_reader(tables, make, monkeypatch):
    monkeypatch.setattr(cursors, "_CURSORS_MAX", 2)
    monkeypatch.setattr(sandbox, "_PAGE_BYTES", 20_000)
    opened = Cursors(Watchdog(60, 1024 * MIB), "here")

    async def start():
        db = tables.projections.reader()
        # Far too many to compute before the first page.
        return await opened.first("ann", db, make(db, "FROM range($n)", {"n": 10**12}), None)

    def numbers(page):
        if page.arrow:
            return pa.ipc.open_stream(io.BytesIO(page.arrow)).read_all()[0].to_pylist()
        return [number for [number] in msgspec.json.decode(page.rows)]

    first = await start()
    second = await opened.page("ann", first.cursor, 1, None)
    assert await opened.page("ann", first.cursor, 1, None) == second
    assert (both := numbers(first) + numbers(second)) == list(range(len(both)))
    with pytest.raises(Refusal, match="the next page is 2"):
        await opened.page("ann", first.cursor, 3, None)
    with pytest.raises(Refusal, match="is gone"):
        await opened.page("bo", first.cursor, 2, None)
    await start(), await start()
    with pytest.raises(Refusal, match="is gone"):
        await opened.page("ann", first.cursor, 2, None)
    opened.close_all()


def test_the_settings_are_locked_behind_the_sandbox_too(tables):
    with tables.projections.cursor() as db, pytest.raises(duckdb.Error, match="locked"):
        db.execute("SET memory_limit = '1TB'")


async def test_a_full_disk_is_waited_out_and_is_no_reason_to_discard_the_file(
    tmp_path, monkeypatch
):
    Projected(tmp_path, Story("ann")).projections.close()
    failures = [duckdb.IOException("Could not write file: No space left on device")] * 2

    def opening(*arguments):
        if failures:
            raise failures.pop()
        return Projections(*arguments)

    opening.delete = Projections.delete
    monkeypatch.setattr(follower, "Projections", opening)
    monkeypatch.setattr(follower, "_FULL_DISK_SECONDS", 0)
    opened = follower.Follower(None, "ledger", tmp_path / "test.duckdb", 64 * MIB)
    assert (opened.projections.head.seq, failures) == (2, [])


async def test_a_query_that_never_got_a_thread_just_times_out(tables, monkeypatch):
    monkeypatch.setattr("batonlog_service.projector.watchdog.QUERIES_AT_ONCE", 1)
    watchdog, release = Watchdog(60, 1024 * MIB), threading.Event()
    with tables.projections.reader() as db:
        occupying = asyncio.create_task(watchdog.run(db, release.wait))
        await asyncio.sleep(0)
        with pytest.raises(Refusal, match="stopped after"):
            await watchdog.run(db, list, seconds=0.01)
        release.set()
        assert (await occupying, watchdog.gave_up) == (True, False)


@pytest.mark.parametrize(
    "value",
    [
        "123::BIGNUM",
        "'101'::BIT",
        "md5_number('a')",
        "'12:00:00+02'::TIMETZ",
        "[{'a': 1::BIGNUM}]",
        "MAP {1: (1, 1::BIGNUM)}",
        "[1]::BIGNUM[1]",
    ],
)
def test_a_type_that_arrow_would_alter_is_refused(tables, value):
    with tables.projections.reader() as db:
        with pytest.raises(Refusal, match="cast it"):
            next(sandbox.arrow_pages(db, f"SELECT {value} AS v", None))
        [page] = sandbox.arrow_pages(db, f"SELECT {{'bit': ({value})::VARCHAR}} AS v", None)
    assert pa.ipc.open_stream(page.arrow).read_all().num_rows == 1


@pytest.mark.parametrize("pages", [sandbox.json_pages, sandbox.arrow_pages])
def test_a_query_with_parameters_streams_too(tables, pages):
    sql = "SELECT if(range < ?, range, error('computed ahead')) FROM range(100000000)"
    with tables.projections.reader() as db:
        assert not next(pages(db, sql, [50_000_000])).last
