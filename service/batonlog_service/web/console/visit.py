"""One request by someone who is logged in, and what a page can do with it."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from batonlog import Agent, Refused
from batonlog_events.protocol import StatusView
from batonlog_service.auditor import Auditor
from batonlog_service.web.console.rendering import render

Row = dict[str, Any]

PAGE_ROWS = 50
_SEQ = re.compile(r"[0-9]{1,18}")
_STATUS_BY_CODE = {"not_auditor": 403, "behind": 503, "internal_error": 500}


class Problem(Exception):
    """Shown in place of the page."""

    def __init__(self, status: int, title: str, text: str, command: str | None = None) -> None:
        super().__init__(text)
        self.status, self.title, self.text, self.command = status, title, text, command

    @classmethod
    def of(cls, refused: Refused) -> "Problem":
        code, message = refused.code, refused.verdict.message
        if code.startswith("unknown_"):
            return cls(404, "Not found", message)
        return cls(_STATUS_BY_CODE.get(code, 400), code.replace("_", " ").capitalize(), message)

    def page(self, visit: "Visit | None") -> Response:
        return render("problem", self.status, visit=visit, problem=self)


@cache
def _sql(name: str) -> str:
    return files(__package__).joinpath("sql", f"{name}.sql").read_text()


@dataclass
class Visit:
    request: Request
    me: Agent
    # None for someone who is no auditor.
    status: StatusView | None
    form_token: str
    form: dict[str, str]

    @property
    def ledger(self) -> StatusView:
        assert self.status is not None
        return self.status

    def text(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def seq(self, name: str) -> int | None:
        if not (text := self.text(name)):
            return None
        if not _SEQ.fullmatch(text):
            raise Problem(400, "Not a place in the ledger", f"`{name}` must be a whole number.")
        return int(text)

    @property
    def before(self) -> int:
        """Lists run from new to old, and a page begins before this `seq`."""
        return self.seq("before") or self.ledger.seq + 1

    @property
    def auditor(self) -> Auditor:
        return Auditor(self.me)

    async def rows(self, name: str, /, **params: Any) -> list[Row]:
        """Of the file `sql/NAME.sql`."""
        table = await self.auditor.sql(_sql(name), params)
        return [dict(zip(table.columns, row, strict=True)) for row in table.rows]

    async def newest(self, name: str, /, **params: Any) -> tuple[list[Row], int | None]:
        """A page of a list, and the `before` of the next if there is one."""
        rows = await self.rows(name, before=self.before, limit=PAGE_ROWS + 1, **params)
        return rows[:PAGE_ROWS], rows[-2]["seq"] if len(rows) > PAGE_ROWS else None

    def render(self, template: str, status_code: int = 200, /, **context: Any) -> Response:
        return render(template, status_code, visit=self, **context)
