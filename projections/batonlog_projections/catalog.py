"""The ready questions, and what each table and column means. This module loads no DuckDB."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from msgspec import Struct

from batonlog_events.verdict import Refusal, shown

_PACKAGE = files("batonlog_projections")
_PARAMETER = re.compile(r"^-- \$(\w+)(?: = (.*))?$", re.MULTILINE)


class Question(Struct, frozen=True):
    """An SQL file. Its first line asks the question; `-- $name = default` declares a parameter."""

    name: str
    asks: str
    sql: str
    # None where there is no default.
    params: dict[str, str | None]

    def bound(self, given: Mapping[str, Any]) -> dict[str, Any]:
        for name in given.keys() - self.params.keys():
            takes = ", ".join(self.params) or "no parameters"
            raise Refusal("invalid_query", f"{self.name} takes {takes}, not {shown(name)}")
        values = self.params | dict(given)
        if missing := [name for name, value in values.items() if value is None]:
            raise Refusal("invalid_query", f"{self.name} needs {' and '.join(missing)}")
        return values

    def limited(self, rows: int | None) -> str:
        return self.sql if rows is None else f"{self.sql}LIMIT {rows:d}"


class TableGuide(Struct, frozen=True):
    about: str
    columns: dict[str, str]


@cache
def questions() -> dict[str, Question]:
    found = {}
    for file in sorted(_PACKAGE.joinpath("questions").iterdir(), key=lambda file: file.name):
        name, sql = file.name.removesuffix(".sql"), file.read_text()
        params = {match[1]: match[2] for match in _PARAMETER.finditer(sql)}
        found[name] = Question(name, sql.partition("\n")[0].removeprefix("-- "), sql, params)
    return found


def question(name: str) -> Question:
    if name not in questions():
        known = ", ".join(questions())
        raise Refusal("invalid_query", f"there is no question {shown(name)}; there are {known}")
    return questions()[name]


@cache
def table_guides() -> dict[str, TableGuide]:
    tables = tomllib.loads(_PACKAGE.joinpath("tables.toml").read_text())
    return {name: TableGuide(columns.pop("_"), columns) for name, columns in tables.items()}
