"""The tables and the ready questions, on real DuckDB, against what the rules themselves say."""

import re
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from audit_story import DIGEST, REFUND, SCOPE, Projected, claim, refund_story
from batonlog_events.patterns import matches
from batonlog_projections.catalog import question, questions, table_guides
from batonlog_projections.database import described_tables
from batonlog_projections.rows import FACT_TABLES
from checkout import DOCS
from story import BRIEF, Story


@pytest.fixture(scope="module")
def story():
    return refund_story()


@pytest.fixture(scope="module")
def tables(story, tmp_path_factory):
    return Projected(tmp_path_factory.mktemp("tables"), story)


def ask(tables, name, columns, **params):
    asked = question(name)
    return tables.sql(f"SELECT {columns} FROM ({asked.sql})", asked.bound(params))


def test_every_table_and_column_is_documented(tables):
    present = tables.sql(
        "SELECT table_name, list(column_name ORDER BY ordinal_position) "
        "FROM information_schema.columns WHERE table_schema = 'main' GROUP BY ALL"
    )
    assert dict(present) == {name: list(guide.columns) for name, guide in table_guides().items()}
    page = (DOCS / "tables.md").read_text()
    for table in tables.call(described_tables):
        rows = "".join(f"| `{c.name}` | `{c.type}` | {c.about} |\n" for c in table.columns)
        head = f"## {table.name}\n\n{table.about}\n\n| Column | Type | Meaning |\n|---|---|---|\n"
        assert head + rows.replace("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ") in page
    internal = tables.sql(
        "FROM information_schema.tables SELECT table_name WHERE table_schema = 'log'"
    )
    facts = {table.name for table in FACT_TABLES.values()}
    assert [name for [name] in internal if name not in facts and f"`log.{name}`" not in page] == []


def test_every_question_is_documented():
    page = (DOCS / "auditing.md").read_text()
    assert set(questions()) <= set(re.findall(r"^\| `([a-z-]+)`", page, re.MULTILINE))


def test_small_commits_give_the_same_rows_as_one(tables, story, tmp_path):
    stepwise, partial = Projected(tmp_path), Story()
    for end in range(1, len(story.records) + 3, 3):
        partial.records = story.records[:end]
        stepwise.follow(partial)
    for name in table_guides():
        rows = tables.sql(query := f"FROM {name} ORDER BY ALL")
        assert rows, name
        assert stepwise.sql(query) == rows, name


def test_handoffs_stand_as_the_rules_show_them(tables, story):
    columns = ("id", "state", "responsible", "sender", "recipient", "epoch", "hops", "parent")
    for row in tables.sql(f"SELECT {', '.join(columns)}, goal FROM handoffs"):
        view = story.show(row[0])
        assert row == [*(getattr(view, name) for name in columns), view.brief.goal]


def test_handoffs_that_one_accept_took_go_on_separately(tmp_path):
    story = Story("ann", "bo")
    for name in "ab":
        story.ok("ann", "offer", handoff=name, to="bo", brief=BRIEF)
    story.ok("bo", "accept", max=2)
    story.ok("bo", "complete", handoff="a", epoch=1, result=1)
    rows = Projected(tmp_path, story).sql("SELECT id, state FROM handoffs ORDER BY id")
    assert rows == [["a", "completed"], ["b", "accepted"]]


def test_effects_name_their_outcome_and_the_owner_of_a_doubt(tables):
    columns = "handoff, status, in_doubt, owner, args, result, grants, settled_by"
    assert tables.sql(f"SELECT {columns} FROM effects ORDER BY seq") == [
        ["pay2", "done", False, None, {"amount": 40}, {"id": "r1"}, ["pay", "bo", "ann"], "di"],
        ["doubt", "in_doubt", True, "lead", {"amount": 40}, None, ["eve", "ann"], None],
    ]


def test_an_effect_runs_falls_in_doubt_passes_to_admin_and_runs_again(tmp_path):
    story, tables = Story("ann", "bo"), Projected(tmp_path)
    for name in ("ann", "bo"):
        story.ok("admin", "grant", grant=name, to=name, **SCOPE[0])
    story.hand("ann", "bo", scope=SCOPE)

    def runs():
        return tables.follow(story).sql("SELECT status, owner, result FROM effects ORDER BY seq")

    story.ok("bo", "effect", handoff="h", epoch=1, **REFUND)
    assert runs() == [["running", "bo", None]]
    story.ok("bo", "effect_result", handoff="h", key="refund", status="not_done")
    story.ok("bo", "effect", handoff="h", epoch=1, **REFUND)
    story.ok("bo", "fail", handoff="h", epoch=1, reason="No answer")
    assert runs() == [["not_done", None, None], ["in_doubt", "ann", None]]
    story.ok("admin", "revoke", name="ann")
    assert runs()[1] == ["in_doubt", story.show().unsettled_effects[0].owner, None]
    assert runs()[1][1] == "admin"


def test_approvals_have_each_status(tmp_path):
    story = Story("ann", "bo", fay=["finance"])
    story.ok("admin", "grant", grant="a", to="ann", **SCOPE[0])
    story.ok("admin", "grant", grant="b", to="bo", approval="finance", **SCOPE[0])
    for name in ("pending", "approved", "expired", "used", "denied", "abandoned"):
        story.hand("ann", "bo", name, scope=SCOPE)
        digest = story.send("bo", "effect", handoff=name, epoch=1, **REFUND).digest
        decision = {"handoff": name, "key": "refund", "digest": digest}
        if name in ("approved", "expired", "used"):
            story.ok("fay", "approve", expires_in=1 if name == "expired" else 3e8, **decision)
        if name == "used":
            story.ok("bo", "effect", handoff=name, epoch=1, **REFUND)
        if name == "denied":
            story.ok("fay", "deny", **decision)
    story.ok("ann", "cancel", handoff="abandoned", reason="No need")
    rows = Projected(tmp_path, story).sql("SELECT handoff, status, args FROM approvals")
    assert len(rows) == 6
    assert rows == [[name, name, {"amount": 40}] for name, *_ in rows]


def test_evidence_tables(tables):
    columns = "id, handoff, draft, value, confirmed_by, overruled_by"
    assert tables.sql(f"SELECT {columns} FROM claims WHERE case_id = 'case' ORDER BY id") == [
        ["allowed", "case", False, None, None, None],
        ["guess", "check", True, 50, None, "ann"],
        ["paid", "check", False, 40, "cy", None],
    ]
    assert tables.sql("SELECT text, open, settled_by, reason FROM open_points ORDER BY text") == [
        ["Is it paid?", False, "cy", "It is"],
        ["Which card?", True, None, None],
    ]
    assert tables.sql(
        "SELECT about, status, kept, resolved_by FROM contradictions ORDER BY seq"
    ) == [
        ["total", "resolved", "paid", "ann"],
        ["owner", "open", None, None],
    ]
    assert tables.sql("SELECT case_id, name, digest FROM documents") == [["case", "mail", DIGEST]]


def test_impact_has_finished_work_and_inherited_pins_but_not_what_was_rechecked(tables):
    columns = "uri, version, current_version, handoff, inherited_from"
    assert tables.sql(f"SELECT {columns} FROM impact ORDER BY uri, handoff") == [
        ["orders/7", "a", "b", "case", None],
        ["orders/7", "a", "b", "check", None],
        ["orders/7", "a", "b", "pay", "case"],
        ["orders/7", "a", "b", "pay2", "case"],
        # They ended before `case` rechecked it.
        ["policy", "1", "2", "beside", "case"],
        ["policy", "1", "2", "check", "case"],
    ]


@settings(max_examples=8)
@given(seed=st.integers())
def test_sources_agree_with_the_rules(tmp_path_factory, seed):
    random, story, at_the_end = Random(seed), Story("ann", "bo"), {}
    versions = dict.fromkeys(["a", "b", "c", "doc:d"], 1)

    def seen(name):
        return sorted(
            [s.uri, s.version, s.checked, s.binding, s.decisive]
            for s in story.show(name).brief.sources
        )

    story.hand("ann", "bo", "h")
    for step in range(60):
        name, uri = random.choice(list(story.state.open)), random.choice(list(versions))
        held, pinned = {"handoff": name, "epoch": 1}, {"uri": uri, "version": versions[uri]}
        flags = {flag: random.random() < 0.4 for flag in ("checked", "binding", "decisive")}
        match random.randrange(7):
            case 0 | 1:
                story.hand("bo", "bo", f"h{step}", parent=name, parent_epoch=1)
            case 2:
                story.send("bo", "progress", sources=[pinned | flags], **held)
            case 3:
                story.send("bo", "recheck", holds=True, **pinned, **held)
            case 4 if uri != "doc:d":
                versions[uri] += 1
                story.ok("admin", "source", uri=uri, version=versions[uri])
            case 5 | 6 if name != "h":
                story.send("bo", "complete", result=1, sources=[pinned | flags][: step % 2], **held)
                if name not in story.state.open:
                    at_the_end[name] = seen(name)
    expected = at_the_end | {name: seen(name) for name in story.state.open}
    rows = Projected(tmp_path_factory.mktemp("sources"), story).sql(
        "SELECT handoff, uri, version, checked, binding, decisive FROM sources ORDER BY ALL"
    )
    assert rows == sorted([name, *pin] for name, pins in expected.items() for pin in pins)


def test_a_document_is_outdated_only_within_its_case(tmp_path):
    story = Story("ann", "bo")
    for case in ("one", "two"):
        story.hand("ann", "bo", case, brief=BRIEF | {"sources": [{"uri": "doc:d", "version": 1}]})
        story.ok("ann", "document", case=case, name="d", version=1, digest=DIGEST, size=5)
    story.ok("ann", "document", case="two", name="d", version=2, digest=DIGEST, size=5)
    story.ok("bo", "progress", handoff="one", epoch=1, claims=[claim("c")])
    assert Projected(tmp_path, story).sql("SELECT handoff, status FROM sources ORDER BY 1") == [
        ["one", "current"],
        ["two", "changed"],
    ]


def test_who_could_follows_roles_expiry_and_revocation(tmp_path):
    story, moments = Story("ann", bo=["payers"]), []

    def then(*event, **fields):
        story.ok("admin", *event, **fields)
        moments.append(story.now + 500)
        story.wait(1)

    then("grant", grant="role", to="role:payers", **SCOPE[0])
    then("configure", name="ann", roles=["payers"])
    then("revoke", name="bo")
    then("revoke_grant", grant="role")
    then("grant", grant="brief", to="ann", expires_in=1, **SCOPE[0])
    then("grant", grant="pass", to="ann", may="delegate", **SCOPE[0])
    tables = Projected(tmp_path, story)
    times = [tables.sql("SELECT make_timestamptz(? * 1000)", [ms])[0][0] for ms in moments]
    wanted = {"action": "pay.refund", "object": "order/7"}
    assert [ask(tables, "who-could", "agent", at=time, **wanted) for time in times] == [
        [["bo"]],
        [["ann"], ["bo"]],
        [["ann"]],
        [],
        [["ann"]],
        [],
    ]
    assert tables.sql("SELECT id FROM grants WHERE live") == [["pass"]]


def test_covers_matches_as_the_gate_does(tables):
    texts = [
        "",
        "*",
        "a*",
        "*a*b",
        "a",
        "ab",
        "a%",
        "a_",
        "a\\",
        "a\\*",
        "a\nb",
        "A",
        "%",
        "é*",
        "éa",
    ]
    rows = tables.sql(
        "SELECT p, t, covers(p, t) FROM unnest($texts) ps(p), unnest($texts) ts(t)",
        {"texts": texts},
    )
    assert len(rows) == len(texts) ** 2
    assert rows == [[pattern, text, matches(pattern, text)] for pattern, text, _ in rows]


ANSWERS = {
    "after-revocation": (
        "author, code, revoked",
        [["eve", "agent_revoked", "agent eve"], ["eve", "not_granted", "grant eve"]],
    ),
    "approvals": ("status, approved_by, args", [["used", ["fay"], {"amount": 40}]]),
    "conflicts": (
        "key, differs, body ->> 'to', original_body ->> 'to'",
        [["rally", ["to"], "cy", "bo"]],
    ),
    "contradictions": ("handoff, about", [["rally", "owner"]]),
    "escalated": ("handoff, responsible, escalations", [["doubt", "lead", 1]]),
    "in-doubt": ("handoff, key, owner", [["doubt", "refund", "lead"]]),
    "late-results": ("handoff, author, epoch, result", [["pay2", "di", 1, "late"]]),
    "outdated": ("list(DISTINCT uri ORDER BY uri), count(*)", [[["orders/7", "policy"], 6]]),
    # The story's clock stopped long ago.
    "overdue": ("handoff, responsible", [["doubt", "lead"], ["rally", "cy"]]),
    "ping-pong": ("case_id, agent, other, passes", [["rally", "bo", "cy", 3]]),
    "refusals": (
        "list(author || ' ' || code) FILTER (author <> 'di')",
        [[["ann handoff_conflict", "ann invalid_json", "eve agent_revoked", "eve not_granted"]]],
    ),
    "waiting-times": (
        "recipient, accepted, median, longest, waiting",
        [
            ["lead", 0, None, None, 1],
            ["bo", 3, 0.01, 2.01, 0],
            ["cy", 3, 2.01, 2.01, 0],
            ["di", 2, 0.01, 0.02, 0],
            ["eve", 3, 0.01, 0.01, 0],
        ],
    ),
}


@pytest.mark.parametrize("name", sorted(questions().keys() - {"who-could"}))
def test_ready_question(tables, name):
    columns, expected = ANSWERS[name]
    assert ask(tables, name, columns) == expected


def test_questions_take_parameters(tables):
    assert ask(tables, "ping-pong", "case_id", passes="4") == []
    assert ask(tables, "overdue", "handoff", seconds="-3e9") == []


def test_odd_content_breaks_no_table_and_no_filter_on_one(tmp_path):
    story, odd = Story("ann", "bo"), "\x00'\"\\%\U0001f600\u2028"
    value = {odd: [10**40, 1e-320, -0.0, None]}
    brief = {"goal": odd * 100, "next_step": odd, "payload": value}
    for name in ("ann", "bo"):
        story.ok("admin", "grant", grant=name + odd, to=name, action="*", object="*")
    evidence = {"claims": [claim(odd, odd, about=odd, value=value)], "open_points": [odd]}
    story.hand("ann", "bo", odd, brief=brief | evidence, scope=[{"action": "*", "object": "*"}])
    held = {"handoff": odd, "epoch": 1}
    story.ok("bo", "effect", key=odd, action=odd, object=odd, args=value, **held)
    story.ok("bo", "effect_result", handoff=odd, key=odd, status="done", result=value)
    story.ok("bo", "complete", id="c", result=value, **held)
    first = story.state.body("bo", "c")
    for body in (
        first[:-1] + b',"trace":"\xff"}',
        b'{"type":"complete","id":"d","handoff":"h","epoch":"one","draft":"maybe"}',
        b'{"type":"offer","id":"e","brief":',
        b"[" * 5000,
        b"",
    ):
        story.send_bytes("bo", body)
    tables = Projected(tmp_path, story)
    for name, guide in table_guides().items():
        anything = " OR ".join(f"\"{column}\"::VARCHAR LIKE '%x'" for column in guide.columns)
        assert len(tables.sql(f"FROM {name} WHERE {anything}")) <= len(tables.sql(f"FROM {name}"))
    assert tables.sql("SELECT goal FROM handoffs") == [[(odd * 100)[:200]]]
    assert tables.sql("SELECT args, effects.result, value FROM effects, claims") == [[value] * 3]
    assert tables.sql("SELECT goal, payload ->> '$.*[0]' FROM briefs") == [
        [odd * 100, [str(10**40)]]
    ]
