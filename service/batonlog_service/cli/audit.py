"""The ready questions."""

from pathlib import Path

import click

from batonlog import Agent
from batonlog_events.verdict import Refusal
from batonlog_projections.catalog import question, questions
from batonlog_service.auditor import Auditor
from batonlog_service.cli.common import as_agent
from batonlog_service.cli.output import print_json, print_table
from batonlog_service.cli.results import format_option, output_option, param_option, print_result

_TABLE_ROWS = 100


def _list_questions(as_json: bool) -> None:
    if as_json:
        print_json(list(questions().values()))
        return
    rows = (
        (q.name, q.asks, " ".join(n if v is None else f"[{n}={v}]" for n, v in q.params.items()))
        for q in questions().values()
    )
    print_table(("name", "question", "parameters"), rows)


@click.command()
@click.argument("question_name", metavar="[NAME]", required=False)
@param_option
@click.option(
    "--limit",
    type=click.IntRange(0, 2**53),
    help=f"At most this many rows; 0 for all. [default: {_TABLE_ROWS} in a table, otherwise all]",
)
@click.option("--sql", "as_sql", is_flag=True, help="Print the question's SQL, to build on.")
@format_option
@output_option
@as_agent()
async def audit(
    me: Agent,
    question_name: str | None,
    params: dict[str, str],
    limit: int | None,
    as_sql: bool,
    form: str | None,
    output: Path | None,
) -> None:
    """Ask a ready question. With no NAME, list them."""
    if question_name is None:
        return _list_questions(form == "json")
    try:
        asked = question(question_name)
        if as_sql:
            return click.echo(asked.sql, nl=False)
        values = asked.bound(params)
    except Refusal as wrong:
        raise click.UsageError(wrong.message) from None
    if limit is not None or output or form not in (None, "table"):
        return await print_result(Auditor(me), asked.limited(limit or None), values, form, output)
    answer = await Auditor(me).sql(asked.limited(_TABLE_ROWS + 1), values)
    print_table(answer.columns, answer.rows[:_TABLE_ROWS])
    if len(answer.rows) > _TABLE_ROWS:
        click.echo(f"These are the first {_TABLE_ROWS} rows; --limit 0 shows all.", err=True)
