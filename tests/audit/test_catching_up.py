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


def test_the_row_groups_that_checkpoints_start_are_merged_in_time(tmp_path, monkeypatch):
    story, tables = Story(), Projected(tmp_path)

    def groups_after_a_commit():
        story.ok("admin", "source", uri="policy", version=story.head.seq)
        tables.follow(story).projections.checkpoint_if_due()
        sql = "SELECT count(DISTINCT row_group_id) FROM pragma_storage_info('log.events')"
        return tables.projections.db.execute(sql).fetchall()[0][0]

    monkeypatch.setattr(database, "_CHECKPOINT_BYTES", 0)
    assert [groups_after_a_commit() for _ in range(4)] == [1, 2, 3, 4]
    monkeypatch.setattr(database, "_CHECKPOINT_SECONDS", -1)
    assert groups_after_a_commit() <= 2
