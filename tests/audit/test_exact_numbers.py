"""Numbers are shown with every digit that they were sent with."""

import asyncio
import io
from types import SimpleNamespace

import pytest

from audit_story import Projected, command
from batonlog_projections import sandbox
from batonlog_service.cli.results import _write_csv
from batonlog_service.web.console import queries
from batonlog_service.web.console.rendering import _plain
from story import Story

EXACT = '{"é":[0.12345678901234567890123,123456789012345678901234567890.5,1.10]}'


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


def offer(handoff, to, brief_fields):
    fields = f'"type":"offer","id":"o{handoff}","handoff":"{handoff}","to":"{to}"'
    return f'{{{fields},"brief":{{"goal":"Größe","next_step":"Add"{brief_fields}}}}}'.encode()


def complete(handoff, epoch, result_field):
    fields = f'"type":"complete","id":"c{handoff}{epoch}","handoff":"{handoff}","epoch":{epoch}'
    return f"{{{fields},{result_field}}}".encode()


@pytest.mark.parametrize("key", ['"%s":', '"%s" :\n ', '"\\u00%x%s":'])
def test_payloads_and_results_are_exact_however_their_key_is_written(tmp_path, key):
    def field(name):
        return key % ((ord(name[0]), name[1:]) if "%x" in key else name) + EXACT

    story = Story("ann", "bo")
    story.send_bytes("ann", offer("h", "bo", f",{field('payload')}"))
    story.send_bytes("ann", offer("none", "bo", ""))
    story.ok("bo", "accept", handoff="h", lease=1)
    story.wait(2)
    story.send_bytes("bo", complete("h", 1, field("result")))
    story.wait(2)
    story.ok("bo", "accept", handoff="h")
    story.send_bytes("bo", complete("h", 2, field("result")))
    assert Projected(tmp_path, story).sql(
        "SELECT payload::VARCHAR, r.result::VARCHAR, l.result::VARCHAR FROM briefs "
        "LEFT JOIN results r USING (handoff) LEFT JOIN late_results l USING (handoff) "
        "ORDER BY handoff"
    ) == [[EXACT] * 3, [None] * 3]


async def test_commands_print_every_digit_and_one_line_a_row(shared, cast, unique):
    ann, name, spread = await cast("ann"), unique("h"), EXACT.replace(",", ",\r\n")
    await ann.apply(offer(name, ann.name, f',"payload":{spread}'))
    await ann.apply({"type": "accept", "handoff": name})
    done = await ann.apply(complete(name, 1, f'"result":{spread}'))
    query = f"SELECT result FROM results WHERE handoff = '{name}'"
    for arguments in (
        ("sql", query),
        ("sql", query, "--format", "jsonl"),
        ("why", name, "--json"),
        ("show", name, "--at", str(done.seq)),
        ("show", name, "--at", str(done.seq), "--json"),
    ):
        printed = await asyncio.to_thread(command, shared.folder, *arguments)
        assert EXACT in printed.stdout, arguments
