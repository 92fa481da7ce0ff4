"""The HTTP API of a real service, through httpx, curl and schemathesis."""

import asyncio
import codecs
import json
import shutil
import signal
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager
from urllib.parse import quote

import httpx
import pytest

from batonlog_events.limits import EVENT_BYTES_MAX
from batonlog_service.doors import calls
from batonlog_service.doors.gateway import Gateway
from batonlog_service.doors.http import journal
from batonlog_service.doors.http.problems import problem as as_problem
from batonlog_service.doors.http.shapes import STREAMS_PER_AGENT_MAX
from batonlog_service.doors.tokens import Tokens
from batonlog_service.registry import rotate_key
from batonlog_service.workspace import Workspace
from door_contract import EventContract
from waiting import eventually

BRIEF = {"goal": "A report", "next_step": "Write it"}


@pytest.fixture
async def client_of(shared):
    clients = []

    def connect(agent, service=shared):
        secret, _ = Tokens(service.workspace).add(agent.name)
        client = httpx.AsyncClient(
            base_url=f"{service.running.http}/v1",
            headers={"Authorization": f"Bearer {secret}"},
            timeout=120,
            trust_env=False,
            # There is no TLS here, and loading the certificates is slow.
            verify=False,
        )
        client.secret = secret
        clients.append(client)
        return client

    yield connect
    for client in clients:
        await client.aclose()


@pytest.fixture
def offer(bo, unique):
    return {"type": "offer", "handoff": unique("report"), "to": bo.name, "brief": BRIEF}


def problem(response):
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert body["status"] == response.status_code and body["title"] and body["detail"]
    return response.status_code, body["code"]


class TestHttp(EventContract):
    via = "http"

    @pytest.fixture
    def door(self, sender, client_of):
        client = client_of(sender)

        async def send(event):
            response = await client.post("/events", json=event)
            assert response.is_success == (response.json()["outcome"] == "applied")
            return response.json()

        return send


async def test_the_idempotency_key_is_the_events_id(ann, offer, client_of):
    http = client_of(ann)

    def post(event, key):
        return http.post("/events", json=event, headers={"Idempotency-Key": key})

    first = (await post(offer, r'"a \"key\""')).json()
    assert (first["id"], first["outcome"], first["duplicate"]) == ('a "key"', "applied", False)
    assert (await post(offer, 'a "key"')).json() == first | {"duplicate": True}
    assert (await ann.publish(offer | {"id": 'a "key"'})).duplicate

    other = await post(offer | {"brief": BRIEF | {"goal": "Another"}}, 'a "key"')
    assert problem(other) == (422, "id_conflict") and other.json()["differs"] == ["brief.goal"]
    assert problem(await post(offer | {"to": ann.name}, "new")) == (409, "handoff_conflict")
    assert problem(await post(offer | {"id": "one"}, "two")) == (400, "invalid_request")
    for key in ("", '""', '"open', "k" * 257):
        assert problem(await post(offer, key)) == (400, "invalid_request")


async def test_errors_are_problems(ann, offer, client_of):
    http = client_of(ann)

    async def endless():
        for _ in range(40):
            yield b" " * 65536

    answers = [
        await http.get("/inbox", headers={"Authorization": ""}),
        await http.get("/inbox", headers={"Authorization": "Bearer wrong"}),
        await http.post("/events", content=b'{"type":'),
        await http.post("/events", content=b"[" * 5000 + b"]" * 5000),
        await http.post("/events", content=json.dumps(offer).encode("utf-16")),
        await http.post("/events", json=offer | {"colour": "red"}),
        await http.post("/events", json={"type": "revoke", "name": ann.name}),
        await http.post("/events", content=b" " * (EVENT_BYTES_MAX + 100)),
        await http.post("/events", content=endless()),
        await http.post("/batches", json=[{}] * 1001),
        await http.post("/queries", json={"query": "status"}),
        await http.post("/queries", json={"query": "nothing"}),
        await http.get("/inbox?wait=301"),
        await http.get("/inbox?wait=nan"),
        await http.get("/inbox?wiat=1"),
        await http.get("/handoffs/nothing"),
        await http.get("/changes?handoff=nothing"),
        await http.get("/changes?after=99999999.0"),
        await http.get("/changes", headers={"Last-Event-ID": "soon"}),
        await http.get("/nowhere"),
        await http.delete("/events"),
    ]
    assert [" ".join(map(str, problem(answer))) for answer in answers] == [
        "401 bad_token", "401 bad_token", "400 invalid_json", "400 too_deep", "400 invalid_json",
        "400 invalid_event", "403 not_admin", "413 too_large", "413 too_large",
        "400 invalid_request", "403 not_auditor", "400 invalid_query", "400 invalid_request",
        "400 invalid_request", "400 invalid_request", "404 unknown_handoff", "404 unknown_handoff",
        "400 invalid_request", "400 invalid_request", "404 not_found", "405 method_not_allowed",
    ]  # fmt: skip
    assert answers[0].headers["www-authenticate"] == "Bearer"


async def test_a_saved_file_and_the_largest_event_get_through(ann, offer, client_of):
    http, text = client_of(ann), json.dumps(offer, indent=2).replace("\n", "\r\n")
    saved = codecs.BOM_UTF8 + text.encode() + b"\r\n"
    assert (await http.post("/events", content=saved)).json()["outcome"] == "applied"

    large = offer | {"id": "large", "handoff": f"{offer['handoff']}-large"}
    room = EVENT_BYTES_MAX - len(json.dumps(large | {"brief": BRIEF | {"payload": ""}}))
    large["brief"] = BRIEF | {"payload": "x" * room}
    assert (await http.post("/events", content=json.dumps(large) + "\r\n")).status_code == 200
    assert len((await http.get(f"/handoffs/{large['handoff']}")).json()["brief"]["payload"]) == room


async def test_a_handoff_is_read_and_accepted_with_every_digit(ann, bo, offer, client_of):
    http, digits = client_of(ann), "0.12345678901234567890123"
    event = json.dumps(offer | {"brief": BRIEF | {"payload": "N"}}).replace('"N"', digits)
    await http.post("/events", content=event)
    assert f'"payload":{digits}' in (await http.get(f"/handoffs/{offer['handoff']}")).text
    accept = {"type": "accept", "handoff": offer["handoff"]}
    assert f'"payload":{digits}' in (await client_of(bo).post("/events", json=accept)).text


async def test_a_gateway_reaches_the_broker_that_its_process_was_given(shared, tmp_path):
    shutil.copytree(shared.workspace.creds_path("admin").parent, tmp_path / "agents")
    gateway = Gateway(Workspace(tmp_path, shared.running.urls[0]), via="http")
    assert await (await gateway.agent("admin")).sql("SELECT 1 AS one") == [{"one": 1}]
    await gateway.close()


async def test_any_text_is_a_handoffs_id(ann, bo, cast, client_of, unique):
    http, stranger = client_of(bo), client_of(await cast("stranger"))
    for name in (unique("a/b?c#d %2F"), unique("Grüße\n✓") + "\n", unique("/x") + "/"):
        await ann.offer(bo.name, BRIEF, id=name)
        path = f"/handoffs/{quote(name, safe='')}"
        assert (await http.get(path)).json()["id"] == name
        assert problem(await stranger.get(path)) == (404, "unknown_handoff")


async def test_a_batch_is_decided_in_order(ann, offer, client_of):
    on = {"handoff": offer["handoff"]}
    events = [offer | {"to": ann.name}, {"type": "accept", **on}, 7]
    events.append({"type": "complete", **on, "epoch": 1, "result": "done"})
    verdicts = (await client_of(ann).post("/batches", json=events)).json()
    assert [verdict["code"] for verdict in verdicts] == ["ok", "ok", "invalid_event", "ok"]
    assert verdicts[1]["tasks"][0]["brief"]["goal"] == "A report"


async def test_an_auditor_can_ask_sql(cast, client_of):
    http = client_of(await cast("auditor", roles=["auditor"]))
    query = {"query": "audit", "request": {"op": "sql", "sql": "SELECT 1 AS one"}}
    answer = (await http.post("/queries", json=query)).json()
    assert (answer["columns"], answer["rows"]) == (["one"], [[1]])


async def test_long_polls_answer_when_there_is_news(ann, bo, offer, client_of):
    sending, working, handoff = client_of(ann), client_of(bo), offer["handoff"]
    assert (await working.get("/inbox?wait=0.05")).json() == []
    polling = asyncio.create_task(working.get("/inbox?wait=100"))
    await ann.apply(offer)
    assert [item["handoff"] for item in (await polling).json()] == [handoff]

    known = {"If-None-Match": (await polling).headers["etag"]}
    assert (await working.get("/inbox?wait=0.05", headers=known)).status_code == 304
    polling = asyncio.create_task(working.get("/inbox?wait=100", headers=known))
    ending = asyncio.create_task(sending.get(f"/handoffs/{handoff}?wait=100"))
    await bo.apply({"type": "accept", "handoff": handoff})
    assert [item["kind"] for item in (await polling).json()] == ["held"]

    assert (await sending.get(f"/handoffs/{handoff}?wait=0.05")).json()["state"] == "accepted"
    await bo.apply({"type": "complete", "handoff": handoff, "epoch": 1, "result": 7})
    assert (await ending).json()["result"] == 7


async def test_a_long_poll_tells_a_revoked_token_nothing(shared, ann, bo, offer, client_of):
    http = client_of(bo)
    polling = asyncio.create_task(http.get("/inbox?wait=100"))
    assert (await http.get("/inbox")).status_code == 200
    Tokens(shared.workspace).revoke(http.secret)
    await ann.apply(offer)
    assert problem(await polling) == (401, "bad_token")


@asynccontextmanager
async def listening(http, last=None, **params):
    """Gives the ID of the `ready` event, and a function that takes the next so many events."""

    async def parsed(response):
        fields = {}
        async for line in response.aiter_lines():
            name, _, value = line.partition(": ")
            fields[name] = value
            if not line and "data" in fields:
                yield {"id": fields.get("id"), "event": fields["event"]} | json.loads(
                    fields["data"]
                )
                fields = {}

    headers = {"Last-Event-ID": last} if last else {}
    async with (
        http.stream("GET", "/changes", params=params, headers=headers) as response,
        aclosing(parsed(response)) as events,
    ):

        async def take(count):
            return [await anext(events) for _ in range(count)]

        assert response.headers["content-type"] == "text/event-stream"
        yield (await anext(events))["id"], take


async def test_a_stream_resumes_anywhere_with_no_gap_or_repeat(ann, bo, client_of, unique):
    http, names = client_of(bo), [unique(f"report-{n}") for n in range(6)]
    async with listening(http) as (start, take):
        # Sent together, so that several moves share a record.
        await asyncio.gather(*(ann.offer(bo.name, BRIEF, id=name) for name in names))
        await ann.offer(ann.name, BRIEF)
        await bo.apply({"type": "accept", "max": 6})
        live = await take(12)
        async with listening(http, live[2]["id"]) as (_, take_again):
            assert await take_again(9) == live[3:]
    assert [(e["handoff"], e["state"]) for e in live] == [
        (name, state) for state in ("offered", "accepted") for name in names
    ]

    await bo.apply({"type": "complete", "handoff": names[0], "epoch": 1, "result": 1})
    for sent, last in enumerate([start, *(event["id"] for event in live)]):
        async with listening(http, last, after="0") as (_, take):
            *missed, ending = await take(13 - sent)
        assert missed == live[sent:] and ending["state"] == "completed"
    async with listening(http, after="0", handoff=names[0]) as (_, take):
        assert [e["state"] for e in await take(3)] == ["offered", "accepted", "completed"]


async def test_crashes_cost_a_stream_nothing_and_a_late_accept_its_go(own, client_of):
    async with own.agent() as admin, own.agent(timeout=0.3) as hasty:
        http = client_of(admin, own)
        await hasty.connect(60)
        async with listening(http) as (_, take):
            own.kill("nats")
            await admin.offer("admin", BRIEF, id="first")
            [first] = await take(1)
            own.kill("web")
        await admin.offer("admin", BRIEF, id="second")

        accept = {"type": "accept", "id": "late", "handoff": "first"}
        own.kill("aggregator", signal.SIGSTOP)
        try:
            verdict, _ = await calls.publish(hasty, json.dumps(accept).encode())
        finally:
            own.kill("aggregator", signal.SIGCONT)
        assert (verdict.id, verdict.outcome) == ("late", "pending")
        assert as_problem(verdict).status_code == 504

        async with listening(http, first["id"]) as (_, take):
            told = [(event["handoff"], event["state"]) for event in (first, *await take(2))]
        assert told == [("first", "offered"), ("second", "offered"), ("first", "accepted")]
        retry = (await http.post("/events", json=accept)).json()
        assert (retry["outcome"], retry["go"], "tasks" in retry) == ("applied", False, False)

        async with listening(http) as (_, take):
            own.kill("web", signal.SIGTERM)
            assert (await take(1))[0]["code"] == "unavailable"


async def test_a_token_outlives_its_agents_key(shared, ann, offer, cast, client_of):
    http = client_of(ann)
    assert (await http.get("/inbox")).status_code == 200
    await rotate_key(await cast("admin"), shared.workspace, ann.name)
    assert (await http.post("/events", json=offer)).json()["outcome"] == "applied"


async def test_a_follower_that_is_behind_joins_the_others(shared, ann, monkeypatch):
    monkeypatch.setattr(journal, "_PAGES_KEPT", 2)
    ledger, first, second = journal.Journal(shared.workspace), [], []
    start = await ledger.head()

    async def follow(numbers):
        async with aclosing(ledger.follow(start, await ledger.head())) as following:
            async for pages in following:
                numbers += [page.number for page in pages]

    following = []
    for numbers in (first, second):
        following.append(asyncio.create_task(follow(numbers)))
        for _ in range(6):
            await ann.offer(ann.name, BRIEF)
    head = await ledger.head()
    await eventually(lambda: head in first and head in second)
    for task in following:
        task.cancel()
    await asyncio.wait(following)
    await ledger.close()
    for numbers in (first, second):
        assert numbers == list(range(start + 1, numbers[-1] + 1))


async def test_a_stream_has_offers_to_ones_own_roles_only(ann, cast, client_of, unique):
    member = await cast("member", roles=[unique("mine")])
    await cast("other", roles=[unique("theirs")])
    async with listening(client_of(member)) as (_, take):
        await ann.offer(f"role:{unique('theirs')}", BRIEF)
        mine = await ann.offer(f"role:{unique('mine')}", BRIEF)
        assert (await take(1))[0]["handoff"] == mine.id


async def test_a_revocation_ends_a_stream(shared, ann, bo, offer, cast, client_of):
    one, other = client_of(bo), client_of(bo)
    async with listening(one) as (_, take_one), listening(other) as (_, take_other):
        Tokens(shared.workspace).revoke(one.secret)
        await ann.apply(offer)
        assert [(e["event"], e["code"]) for e in await take_one(1)] == [("refused", "bad_token")]
        assert (await take_other(1))[0]["state"] == "offered"
        await (await cast("admin")).apply({"type": "revoke", "name": bo.name})
        assert (await take_other(1))[0]["code"] == "agent_revoked"


async def test_streams_are_limited_and_given_back(bo, client_of):
    http = client_of(bo)

    async def opened():
        return await http.send(http.build_request("GET", "/changes"), stream=True)

    streams = [await opened() for _ in range(STREAMS_PER_AGENT_MAX)]
    assert {stream.status_code for stream in streams} == {200}
    assert problem(await http.get("/changes")) == (429, "too_many_streams")
    for stream in streams:
        await stream.aclose()

    async def has_room():
        return (await http.head("/changes")).status_code == 200

    await eventually(has_room)


def test_tokens_by_command_with_curl(shared, unique):
    shared.add(name := unique("script"))

    def inbox(secret):
        command = ["curl", "-q", "-s", "--noproxy", "*", "--oauth2-bearer", secret]
        return json.loads(subprocess.check_output([*command, f"{shared.running.http}/v1/inbox"]))

    secret = shared.cli("token", "add", name, "--label", "cron").stdout.strip()
    assert inbox(secret) == []
    [listed] = [
        t for t in json.loads(shared.cli("token", "list", "--json").stdout) if t["agent"] == name
    ]
    assert (listed["label"], listed["status"]) == ("cron", "active")
    files = (path for path in shared.workspace.keys_folder.rglob("*") if path.is_file())
    assert not any(secret[-32:] in f"{path}{path.read_text()}" for path in files)

    second, _ = Tokens(shared.workspace).add(name)
    assert shared.cli("token", "revoke", listed["id"]).returncode == 0
    assert inbox(secret)["detail"].endswith("is revoked") and inbox(second) == []
    expired, _ = Tokens(shared.workspace).add(name, expires_in=0.0001)
    assert inbox(expired)["detail"].endswith("is expired")
    unknown = shared.cli("token", "add", "nobody")
    assert unknown.returncode == 1 and "agent add" in unknown.stderr


def test_schemathesis_finds_nothing(shared, unique, tmp_path):
    shared.add(name := unique("fuzzer"))
    secret, _ = Tokens(shared.workspace).add(name)
    # Long polls and streams only wait; they have their own tests.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.wait" = 0\n')
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run"),
        f"{shared.running.http}/v1/openapi.json",
        *("--header", f"Authorization: Bearer {secret}", "--exclude-path", "/changes"),
        *("--phases", "examples,fuzzing", "--max-examples", "8", "--seed", "1", "--no-shrink"),
        *("--generation-database", "none", "--suppress-health-check", "all"),
        # No schema says that `accept` takes either `handoff` or `max`.
        *("--exclude-checks", "positive_data_acceptance"),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Tested: 5" in done.stdout, done.stdout[-6000:] + done.stderr
