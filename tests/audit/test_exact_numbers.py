"""The console and CSV show a result's numbers as DuckDB gave them."""

import io
from types import SimpleNamespace

import pytest

from audit_story import Projected
from batonlog_projections import sandbox
from batonlog_service.cli.results import _write_csv
from batonlog_service.web.console import queries
from batonlog_service.web.console.rendering import _plain


@pytest.mark.parametrize(
    ("text", "kind"), [("1234567890123456.78", "DECIMAL(18, 2)"), ("[1e999]", "JSON")]
)
async def test_numbers_are_not_rounded(tmp_path, text, kind):
    sql, tables = f"SELECT '{text}'::{kind} AS n", Projected(tmp_path)

    async def pages(*request):
        yield tables.call(lambda db: next(sandbox.json_pages(db, sql, None)))

    visit = SimpleNamespace(
        form={"sql": sql},
        auditor=SimpleNamespace(pages=pages),
        render=lambda *_, result, **context: _plain(result["rows"][0][0]),
    )
    await _write_csv(pages(), file := io.BytesIO())
    assert (await queries.run(visit), file.getvalue().decode()) == (text, f'"n"\n"{text}"\n')
