"""One story that leaves a row in every table, and its projections without a broker."""

import msgspec
from click.testing import CliRunner

from batonlog_events.ledger import read_record
from batonlog_projections import sandbox
from batonlog_projections.database import Projections
from batonlog_projections.rows import Rows
from batonlog_service.cli import main
from story import BRIEF, Story

REFUND = {"key": "refund", "action": "pay.refund", "object": "order/7", "args": {"amount": 40}}
SCOPE = [{"action": "pay.*", "object": "order/*"}]
DIGEST = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824"


def claim(id, text="It is so", **fields):
    return {"id": id, "kind": "observation", "text": text, **fields}


def refund_story(after_each=lambda story: None):
    """ann asks bo for a refund, who has cy check the order and passes the payment to di."""

    class Watched(Story):
        def _commit(self, batch):
            pushes = super()._commit(batch)
            after_each(self)
            self.now += 10
            return pushes

    s = Watched("ann", "bo", "cy", "eve", "lead", di=["payers"], fay=["finance"])
    s.outage(1)
    for name in ("ann", "bo"):
        s.ok("admin", "grant", grant=name, to=name, action="pay.*", object="*", may="delegate")
    pay = {"action": "pay.refund", "object": "order/*"}
    s.ok("admin", "grant", grant="pay", to="role:payers", approval="finance", **pay)
    s.ok("admin", "grant", grant="eve", to="eve", **pay)
    s.ok("admin", "source", uri="policy", version=1)
    brief = BRIEF | {
        "goal": "Refund order 7",
        "sources": [{"uri": "policy", "version": 1, "binding": True}],
        "claims": [claim("allowed", "Refunds are allowed", sources=["policy"], draft=False)],
        "open_points": ["Is it paid?", "Which card?"],
    }
    s.hand("ann", "bo", "case", brief=brief, scope=SCOPE)
    s.ok("ann", "document", case="case", name="mail", version=1, digest=DIGEST, size=5)
    s.hand("bo", "cy", "check", parent="case", parent_epoch=1)
    s.hand("bo", "eve", "beside", parent="case", parent_epoch=1)
    held = {"handoff": "check", "epoch": 1}
    s.ok("cy", "ask", text="Which order?", **held)
    s.ok("bo", "answer", handoff="check", text="Seven")
    s.ok("cy", "progress", note="one", claims=[claim("paid", about="total", value=40)], **held)
    s.ok("cy", "progress", note="two", claims=[claim("guess", about="total", value=50)], **held)
    s.ok("ann", "resolve", handoff="check", about="total", keep="paid", reason="The ledger says")
    s.ok("cy", "confirm", claim="paid", sources=[{"uri": "orders/7", "version": "a"}], **held)
    s.ok("cy", "settle", point="Is it paid?", reason="It is", **held)
    s.ok(
        "cy", "complete", result={"paid": True}, sources=[{"uri": "doc:mail", "version": 1}], **held
    )
    s.ok("eve", "complete", handoff="beside", epoch=1, result=None)
    s.ok("admin", "source", uri="policy", version=2)
    s.ok("bo", "recheck", handoff="case", epoch=1, uri="policy", version=2, holds=True)
    s.hand("bo", "eve", "pay", parent="case", parent_epoch=1, scope=SCOPE)
    s.ok("bo", "cancel", handoff="pay", reason="The wrong agent")
    s.ok(
        "bo",
        "offer",
        handoff="pay2",
        to="di",
        brief=BRIEF,
        parent="case",
        parent_epoch=1,
        scope=SCOPE,
    )
    s.ok("di", "accept", handoff="pay2", lease=5)
    s.wait(6)
    s.code("di", "complete", handoff="pay2", epoch=1, result="late")
    s.ok("di", "accept", handoff="pay2")
    effect = {"handoff": "pay2", "epoch": 2, "relies_on": ["paid", "allowed"], **REFUND}
    digest = s.send("di", "effect", **effect).digest
    s.ok("fay", "approve", handoff="pay2", key="refund", digest=digest)
    s.ok("di", "effect", **effect)
    s.ok("di", "effect_result", handoff="pay2", key="refund", status="done", result={"id": "r1"})
    s.ok("di", "complete", handoff="pay2", epoch=2, result="refunded")
    s.ok("bo", "complete", handoff="case", epoch=1, result="All done")
    s.ok("admin", "source", uri="orders/7", version="b")

    s.hand("ann", "eve", "doubt", lease=5, scope=SCOPE, attempts=1, escalate_to=["lead"])
    s.ok("eve", "effect", handoff="doubt", epoch=1, **REFUND)
    s.ok("admin", "revoke_grant", grant="eve")
    s.code("eve", "effect", handoff="doubt", epoch=1, **REFUND | {"key": "again"})
    s.wait(6)
    s.ok("admin", "revoke", name="eve")
    s.code("eve", "accept", handoff="doubt")

    s.hand("ann", "bo", "rally")
    for epoch, (giver, taker) in enumerate([("bo", "cy"), ("cy", "bo"), ("bo", "cy")], 1):
        s.ok(giver, "forward", handoff="rally", epoch=epoch, to=taker, next_step="Yours")
        s.wait(2)
        s.ok(taker, "accept", handoff="rally")
    sides = [claim(name, about="owner", value=name) for name in ("mine", "yours")]
    s.ok("cy", "progress", handoff="rally", epoch=4, claims=sides)
    s.code("ann", "offer", handoff="rally", to="cy", brief=BRIEF)
    s.send_bytes("ann", b'{"type": "offer", \xff\n')
    return s


def command(folder, *arguments, input=None):
    """A command in this process, which saves the time that Python takes to start."""
    runner = CliRunner(env={"BATONLOG_DATA": str(folder), "BATONLOG_URL": None})
    return runner.invoke(main, arguments, input=input, catch_exceptions=False)


class Projected:
    def __init__(self, path, story=None):
        self.projections = Projections(path / "test.duckdb")
        if story:
            self.follow(story)

    def follow(self, story):
        rows, head = Rows(), self.projections.head
        for data in story.records[head.number :]:
            record, head = read_record(data, head, None)
            rows.add(record)
        self.projections.commit(rows.tables(), head)
        return self

    def call(self, function, *arguments):
        with self.projections.reader() as db:
            return function(db, *arguments)

    def sql(self, query, params=None):
        """Rows as lists, as a client receives them."""
        return msgspec.json.decode(self.call(sandbox.whole_answer, query, params)["rows"])
