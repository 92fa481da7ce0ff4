"""Ingest: a backlog fits the least memory that the settings allow, and the file stays tidy."""

import asyncio
from contextlib import nullcontext

from audit_story import Projected
from batonlog_events.limits import MIB
from batonlog_projections import database
from batonlog_service.projector import follower
from story import Story


async def test_a_backlog_of_bytes_that_are_no_text_is_projected(tmp_path, monkeypatch):
    story = Story("ann")
    for number in range(49):
        story.send_bytes("ann", b"%d" % number + b"\xe9" * 1_040_000)
    waiting = iter(story.records)

    class Feed(nullcontext):
        def __init__(self, *arguments):
            super().__init__()

        def take_ready(self):
            return [data] if (data := next(waiting, None)) else []

    async def has_record(*arguments):
        return True

    monkeypatch.setattr(follower, "LedgerFeed", Feed)
    monkeypatch.setattr(follower, "has_record", has_record)
    monkeypatch.setattr(follower, "_COMMIT_SECONDS", 600)
    opened = follower.Follower(None, "ledger", tmp_path / "test.duckdb", 128 * MIB)
    tasks = [asyncio.create_task(work) for work in (opened.reach(story.head.seq), opened.run())]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        assert [task.result() for task in done] == [None]
    finally:
        for task in tasks:
            task.cancel()
        await opened.close()


def test_row_groups_stay_apart_so_that_large_events_never_fill_the_memory(tmp_path):
    story = Story()
    for version in range(4):
        story.ok("admin", "source", uri="policy", version=version)
        Projected(tmp_path, story).projections.close()
    sql = "SELECT count(DISTINCT row_group_id) FROM pragma_storage_info('log.events')"
    assert Projected(tmp_path).projections.db.execute(sql).fetchall() == [(4,)]


def test_many_small_records_bring_a_checkpoint_too(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_CHECKPOINT_RECORDS", 3)
    story, tables, written = Story("ann", "bo"), Projected(tmp_path), []
    for name in ("cy", "di"):
        tables.follow(story).projections.checkpoint_if_due()
        sql = "SELECT bool_and(persistent) FROM pragma_storage_info('log.events')"
        written += tables.projections.db.execute(sql).fetchall()
        story.register(name)
    assert written == [(False,), (True,)]


def test_closed_handoffs_leave_no_growing_gaps_among_the_open(tmp_path):
    story = Story("ann")
    story.hand("ann", "ann")
    tables = Projected(tmp_path, story)
    db = tables.projections.db
    db.execute(
        "INSERT INTO log.open_handoffs (id) FROM range(20000);"
        "DELETE FROM log.open_handoffs WHERE id NOT IN ('h', '19999')"
    )
    tables.projections.checkpoint()
    sql = "SELECT estimated_size FROM duckdb_tables() WHERE table_name = 'open_handoffs'"
    assert db.execute(sql).fetchall() == [(2,)]
    story.ok("ann", "complete", handoff="h", epoch=1, result=1)
    assert tables.follow(story).sql("SELECT state FROM handoffs WHERE id = 'h'") == [["completed"]]
