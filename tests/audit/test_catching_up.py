"""A backlog fits the least memory that the settings allow."""

import asyncio
from contextlib import nullcontext

from batonlog_events.limits import MIB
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
