"""Large results, which the reader fetches page by page from one open transaction."""

import asyncio
import os
from collections.abc import Iterator

from duckdb import DuckDBPyConnection

from batonlog_events.verdict import Refusal
from batonlog_projections.answers import Page
from batonlog_service.projector.watchdog import Watchdog

_CURSORS_MAX = 16
_IDLE_SECONDS = 120.0
# In case the last page was lost on its way.
_LINGER_SECONDS = 10.0


class _Cursor:
    def __init__(self, author: str, db: DuckDBPyConnection, pages: Iterator[Page]) -> None:
        self.author, self.db, self.pages = author, db, pages
        self.page = Page(False, number=-1)
        self.busy = asyncio.Lock()
        self.timer: asyncio.TimerHandle | None = None


class Cursors:
    def __init__(self, watchdog: Watchdog, projector: str) -> None:
        self._watchdog, self._projector = watchdog, projector
        self._open: dict[str, _Cursor] = {}

    async def first(
        self, author: str, db: DuckDBPyConnection, pages: Iterator[Page], seconds: float | None
    ) -> Page:
        """Takes over `db`, and closes it."""
        if len(self._open) >= _CURSORS_MAX:
            # Readers that were killed must not keep others out. The dict is in order of use.
            idle = (name for name, cursor in self._open.items() if not cursor.busy.locked())
            self.close(next(idle, ""))
        self._open[name := os.urandom(12).hex()] = _Cursor(author, db, pages)
        page = await self.page(author, name, 0, seconds)
        if page.last:
            self.close(name)
        return page

    async def page(self, author: str, name: str, number: int | None, seconds: float | None) -> Page:
        if (cursor := self._open.get(name)) is None or cursor.author != author:
            raise Refusal(
                "query_failed",
                "the rest of the result is gone: it was left unread for too long, "
                "or the projector has started anew",
            )
        async with cursor.busy:
            if number is None:
                self.close(name)
                return Page(True)
            if number == cursor.page.number + 1 and not cursor.page.last and name in self._open:
                await self._advance(name, cursor, seconds)
            elif number != cursor.page.number:
                raise Refusal("invalid_query", f"the next page is {cursor.page.number + 1}")
            return cursor.page

    async def _advance(self, name: str, cursor: _Cursor, seconds: float | None) -> None:
        if cursor.timer is not None:
            cursor.timer.cancel()
        self._open[name] = self._open.pop(name)
        try:
            page = await self._watchdog.run(cursor.db, lambda: next(cursor.pages), seconds)
        except Exception:
            self.close(name)
            raise
        page.projector, page.cursor, page.number = self._projector, name, cursor.page.number + 1
        cursor.page = page
        patience = _LINGER_SECONDS if page.last else _IDLE_SECONDS
        cursor.timer = asyncio.get_running_loop().call_later(patience, self.close, name)

    def close(self, name: str) -> None:
        # Closing would wait for a query that does not stop.
        if (cursor := self._open.pop(name, None)) and not self._watchdog.gave_up:
            cursor.db.close()

    def close_all(self) -> None:
        for name in list(self._open):
            self.close(name)
