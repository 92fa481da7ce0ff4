"""What a client in another language meets, and what a misbehaving one can't do."""

import nats
import pytest

from batonlog import Brief
from story import BRIEF
from waiting import eventually
from wire import StockClient


@pytest.fixture
async def stock(shared, unique):
    shared.add(unique("stock"))
    async with StockClient(shared, unique("stock")) as client:
        yield client


def offer(to, handoff):
    return {"type": "offer", "id": handoff, "handoff": handoff, "to": to, "brief": BRIEF}


async def test_a_stock_publisher_hands_work_to_the_sdk_and_gets_the_result(stock, cast, unique):
    writer, name = await cast("writer"), unique("h")
    message = stock.message(b"{broken", offer(writer.name, name))
    assert "error" not in await stock.store(message)
    assert [v["code"] for v in await stock.verdicts()] == ["invalid_json", "ok"]

    assert (await stock.store(message))["duplicate"]
    await stock.ask(message)
    assert [(v["code"], v["duplicate"]) for v in await stock.verdicts()] == [
        ("invalid_json", False),
        ("ok", False),
    ]

    await writer.apply({"type": "accept", "handoff": name})
    await writer.apply({"type": "complete", "handoff": name, "epoch": 1, "result": [1]})
    told = [(await stock.next("changes"))[0] for _ in range(2)]
    assert [(c["state"], c.get("result")) for c in told] == [("accepted", None), ("completed", [1])]

    await stock.ask(stock.message({"query": "show", "handoff": name}, purpose="query"))
    assert (await stock.next("replies"))[0]["value"]["responsible"] == stock.name


async def test_messages_without_a_verified_author_reserve_no_id(stock, cast, unique):
    victim, admin = await cast("victim"), await cast("admin")
    event = offer(victim.name, unique("h"))
    genuine = stock.message(event)
    for message, code in [
        (b"\xc1 not msgpack", "unreadable_message"),
        (genuine.replace(b"A report", b"A refund"), "bad_signature"),
        (stock.message(event, author=victim.name), "unknown_agent"),
        (stock.message(event, author="admin"), "unknown_agent"),
        (stock.message({"query": "status"}, purpose="query"), "unreadable_message"),
    ]:
        await stock.store(message)
        assert [verdict["code"] for verdict in await stock.next("unreadable")] == [code]
    assert (await victim.publish(event)).code == "ok"
    rows = await admin.sql(f"SELECT author FROM events WHERE id = '{event['id']}'")
    assert rows == [{"author": victim.name}]


@pytest.mark.parametrize(
    "block",
    [b"NATS/1.0\r\nStatus: 404\r\n\r\n", b"NATS/1.0 500\r\n\r\n", b"NATS/1.0", b"\xff\xfe\r\n\r\n"],
)
async def test_malformed_headers_stop_nothing(stock, unique, block):
    for door, name in (("in", "h"), ("ask", "ignored")):
        body = stock.message(offer(stock.name, unique(name)))
        line = f"HPUB {stock.prefix}.{door}.{stock.name} {len(block)} {len(block) + len(body)}\r\n"
        stock.nc._transport.write(line.encode() + block + body + b"\r\n")
    await stock.store(stock.message(offer(stock.name, unique("after"))))
    decided = []
    while unique("after") not in decided:
        decided += [verdict["id"] for verdict in await stock.verdicts() if verdict["code"] == "ok"]
    assert set(decided) <= {unique("h"), unique("after")}


async def test_an_agent_reaches_only_its_own_subjects(stock, cast, shared):
    other, ledger = await cast("other"), shared.workspace.subjects.ledger_stream
    forbidden = [
        f"{stock.prefix}.in.{other.name}",
        f"{stock.prefix}.box.{other.name}.all",
        f"{stock.prefix}.box.{stock.name}.all",
        f"{stock.prefix}.ledger",
        f"{stock.prefix}.service.audit",
        f"$JS.API.STREAM.INFO.{ledger}",
        "$SYS.REQ.SERVER.PING",
    ]
    for subject in forbidden:
        await stock.nc.publish(subject, b"")
    for subject in (f"{stock.prefix}.box.{other.name}.all", f"{stock.prefix}.in.*", ">"):
        await stock.nc.subscribe(subject)
    await eventually(lambda: len(stock.errors) == len(forbidden) + 3)
    assert all("permissions violation" in error for error in stock.errors)


async def test_a_chosen_reply_subject_reaches_nothing(stock, cast, unique):
    other, admin = await cast("other"), await cast("admin")
    targets = ["ledger", f"in.{other.name}", f"box.{other.name}.all"]
    for number, target in enumerate(targets):
        message = stock.message(offer(stock.name, unique(f"h{number}")))
        await stock.nc.publish(
            f"{stock.prefix}.in.{stock.name}", message, reply=f"{stock.prefix}.{target}"
        )
        await stock.verdicts()
    assert (await other.offer(other.name, Brief(**BRIEF))).verdict.code == "ok"
    assert await admin.sql(f"FROM events WHERE message LIKE '%{other.name}%'") == []


async def test_nobody_connects_without_credentials(shared):
    async def ignore(error):
        pass

    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        await nats.connect(shared.running.urls[0], allow_reconnect=False, error_cb=ignore)
