"""An agent served over A2A, called with the A2A project's own client."""

import asyncio
import json
import subprocess

import pytest

from a2a_servers import calling, door_to, request, send, token_of  # isort: skip

import httpx
from a2a import types as a2a
from a2a.types import TaskState
from a2a.utils import errors
from click.testing import CliRunner
from google.protobuf import json_format
from google.protobuf.json_format import MessageToDict

from batonlog import Decline, Fail, Unreachable
from batonlog.a2a import parts
from batonlog.errors import refusal
from batonlog.local_service import BATONLOG
from batonlog_service.a2a.card import read_card
from batonlog_service.a2a.requests import a2a_error
from batonlog_service.cli import main
from batonlog_service.doors.tokens import Tokens
from door_contract import OfferContract
from waiting import eventually
from working import brief, exit_status, process, working

FILE = {"raw": "aGk=", "filename": "hi.txt", "mediaType": "text/plain"}


@pytest.fixture
async def sender(cast):
    return await cast("caller")


@pytest.fixture
async def recipient(cast):
    return await cast("served")


@pytest.fixture
async def url(shared, recipient):
    async with door_to(shared, recipient) as url:
        yield url


@pytest.fixture
async def client(shared, url, sender):
    async with calling(url, token_of(shared, sender)) as client:
        yield client


class TestA2a(OfferContract):
    via = "a2a"

    @pytest.fixture
    def door(self, client):
        async def offer(event):
            given = dict(event["brief"])
            content = given.pop("goal"), {"data": given.pop("payload")}
            ours = {"id": event["id"], "handoff": event["handoff"], "brief": given}
            try:
                task = await send(client, *content, ours=ours, wait=False)
                return parts.fields_in(task.metadata)["verdict"]
            except errors.A2AError as error:
                details = error.data
            return details | {
                n: json.loads(details.get(n, "null")) for n in ("duplicate", "differs")
            }

        return offer


async def test_a_reused_message_id_is_other_work_and_a_context_is_a_case(client, sender, recipient):
    async def echo(task):
        return {"goal": task.brief.goal, "payload": task.payload, "from": task.sender}

    async with working(recipient, echo):
        first = await send(client, "One", {"data": {"n": 1}})
        second = await send(client, "Two", FILE, contextId=first.context_id)
    assert first.status.state == second.status.state == TaskState.TASK_STATE_COMPLETED
    assert [MessageToDict(t.artifacts[0].parts[0].data) for t in (first, second)] == [
        {"goal": "One", "payload": {"n": 1}, "from": sender.name},
        {"goal": "Two", "payload": {"a2a": {"parts": [FILE]}}, "from": sender.name},
    ]
    assert (await sender.show(second.id)).case == first.id != second.id


async def test_questions_and_their_history(client, recipient):
    async def curious(task):
        return f"{await task.ask('Which colour?')} {await task.ask('Which size?')}"

    async with working(recipient, curious):
        task = await send(client, "A shirt")
        assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
        assert parts.text_of(task.status.message) == "Which colour?"
        with pytest.raises(errors.InvalidParamsError, match="another context"):
            await send(client, "red", taskId=task.id, contextId="elsewhere")
        for _ in range(2):
            # With an ID of its own, a repeated answer is not taken for the next one.
            task = await send(client, "red", taskId=task.id, ours={"id": "colour"})
            assert parts.text_of(task.status.message) == "Which size?"
        task = await send(client, "M", taskId=task.id)
    assert task.artifacts[0].parts[0].text == "red M"
    told = ["A shirt", "Which colour?", "red", "Which size?", "M"]
    assert [parts.text_of(message) for message in task.history] == told
    recent = await client.get_task(a2a.GetTaskRequest(id=task.id, history_length=2))
    assert [parts.text_of(message) for message in recent.history] == told[-2:]
    assert not (await client.get_task(a2a.GetTaskRequest(id=task.id, history_length=0))).history
    with pytest.raises(errors.UnsupportedOperationError, match="handoff_closed"):
        await send(client, "L", taskId=task.id)
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(a2a.CancelTaskRequest(id=task.id))


async def test_a_stream_tells_progress_then_the_result(shared, url, sender, recipient):
    heard = asyncio.Event()

    async def write(task):
        await task.progress("half")
        await heard.wait()
        return "Done"

    async with calling(url, token_of(shared, sender), streaming=True) as client:
        stream = client.send_message(request("Write"))
        assert (await anext(stream)).task.status.state == TaskState.TASK_STATE_SUBMITTED
        async with working(recipient, write):
            started, note = [(await anext(stream)).status_update.status for _ in range(2)]
            heard.set()
            result, end = [event async for event in stream]
    assert (started.state, parts.text_of(note.message)) == (TaskState.TASK_STATE_WORKING, "half")
    assert result.artifact_update.artifact.parts[0].text == "Done"
    assert end.status_update.status.state == TaskState.TASK_STATE_COMPLETED


async def test_the_ways_to_end(client, recipient):
    async def end(task):
        if task.brief.goal == "reply":
            return {"a2a": {"message": {"parts": [{"text": "Hello"}]}}}
        raise {"fail": Fail, "decline": Decline}[task.brief.goal]("no paper")

    async with working(recipient, end):
        failed, rejected, reply = [await send(client, g) for g in ("fail", "decline", "reply")]
    assert failed.status.state == TaskState.TASK_STATE_FAILED
    assert rejected.status.state == TaskState.TASK_STATE_REJECTED
    assert all("no paper" in parts.text_of(task.status.message) for task in (failed, rejected))
    assert parts.text_of(reply) == "Hello"

    waiting = await send(client, "nobody is working", wait=False)
    for _ in range(2):
        cancelled = await client.cancel_task(a2a.CancelTaskRequest(id=waiting.id))
        assert cancelled.status.state == TaskState.TASK_STATE_CANCELED
    assert await recipient.inbox() == []


async def test_callers_list_and_read_only_their_own_tasks(shared, url, client, sender, cast):
    context = f"it's {sender.name} {{0}}"
    ids = [(await send(client, "Work", wait=False, contextId=context)).id for _ in range(3)]
    ids.append((await send(client, "Other", wait=False)).id)
    await client.cancel_task(a2a.CancelTaskRequest(id=ids[0]))
    await sender.offer((stranger := await cast("stranger")).name, brief())

    async def listed(client, **filters):
        page = await client.list_tasks(a2a.ListTasksRequest(**filters))
        return [task.id for task in page.tasks], page.total_size, page.next_page_token

    *first, token = await listed(client, page_size=3)
    assert first == [[ids[0], ids[3], ids[2]], 4]
    assert await listed(client, page_size=3, page_token=token) == ([ids[1]], 4, "")
    submitted = TaskState.TASK_STATE_SUBMITTED
    assert await listed(client, context_id=context, status=submitted) == ([ids[2], ids[1]], 2, "")
    assert await listed(client, status_timestamp_after={"seconds": 2**33}) == ([], 0, "")
    with pytest.raises(errors.InvalidParamsError, match="page token"):
        await listed(client, page_token="nonsense")

    async with calling(url, token_of(shared, stranger)) as other:
        assert await listed(other) == ([], 0, "")
        with pytest.raises(errors.TaskNotFoundError):
            await other.get_task(a2a.GetTaskRequest(id=ids[1]))
        with pytest.raises(errors.InvalidParamsError, match="not_opener"):
            await send(other, "Mine too", contextId=context)


async def test_bad_requests_are_refused_by_cause(shared, url, client, sender, recipient):
    for cause, content, ours in [
        ("rounds numbers", {"data": {"account": 2**53 + 1}}, None),
        ("not the JSON", {"text": "{", "mediaType": "application/json"}, None),
        ("batonlog.to must be", "Work", {"to": "admin"}),
        ("unknown field `hand_off`", "Work", {"hand_off": "x"}),
        ("no JSON object", "Work", [1]),
        ("too_large", "x" * 2**20, None),
    ]:
        with pytest.raises(errors.InvalidParamsError, match=cause):
            await send(client, content, ours=ours, wait=False)

    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage"}
    call["params"] = MessageToDict(request("Work", wait=False))
    bearer = {"Authorization": f"Bearer {token_of(shared, sender)}"}
    async with httpx.AsyncClient(headers={"A2A-Version": "1.0"}, timeout=60) as http:
        for status, headers, body in [
            (401, {}, call),
            (401, {"Authorization": "Bearer guessed"}, call),
            (415, bearer | {"Content-Type": "text/plain"}, call),
            (400, bearer | {"Host": "elsewhere.invalid"}, call),
            (413, bearer, call | {"id": "x" * 2**22}),
        ]:
            assert (await http.post(url, json=body, headers=headers)).status_code == status
        card = (await http.get(f"{url}.well-known/agent-card.json")).json()
    assert card["securitySchemes"]["token"] == {"httpAuthSecurityScheme": {"scheme": "Bearer"}}
    assert await recipient.inbox() == []


async def test_a_caller_that_leaves_stops_only_the_waiting(client, recipient):
    def waiting():
        return [t for t in asyncio.all_tasks() if "handle_requests" in t.get_coro().__qualname__]

    call = asyncio.create_task(send(client, "Slow"))
    await eventually(recipient.inbox)
    assert waiting()
    call.cancel()
    await eventually(lambda: not waiting())
    assert [item.state for item in await recipient.inbox()] == ["offered"]


@pytest.mark.parametrize("streaming", [False, True])
async def test_a_token_revoked_meanwhile_gets_no_result(shared, url, sender, recipient, streaming):
    def revoke(task):
        Tokens(shared.workspace).revoke(token)
        return "Secret"

    async with (
        calling(url, token := token_of(shared, sender), streaming) as client,
        working(recipient, revoke),
    ):
        with pytest.raises(errors.InvalidParamsError, match="is revoked"):
            async for event in client.send_message(request("Work")):
                assert not event.HasField("artifact_update")


def test_what_is_not_the_callers_fault_is_an_internal_error_without_our_details():
    for error in (refusal("slow_down", "full"), Unreachable("/srv/keys"), KeyError("/srv/keys")):
        told = a2a_error(error)
        assert isinstance(told, errors.InternalError) and "/srv" not in told.message


@pytest.mark.parametrize(
    "value",
    [
        "text",
        "",
        0,
        False,
        [1, None, {"a": 1.5}],
        {"id": 2**63 + 1},
        json.loads("[" * 60 + "]" * 60),
        json.loads('{"a":' * 24 + "1" + "}" * 24),
        {"a2a": {"parts": [FILE]}},
        {"a2a": {"parts": [{"unheard": "of"}]}},
        {"a2a": {"artifacts": [{"artifactId": name, "parts": [FILE]} for name in "ab"]}},
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_result_survives_the_wire_exactly(value):
    task = a2a.Task(artifacts=parts.artifacts_of(value))
    sent = a2a.StreamResponse(task=task).SerializeToString()
    received = parts.result_of(a2a.StreamResponse.FromString(sent).task.artifacts)
    assert json.dumps(received, sort_keys=True) == json.dumps(value, sort_keys=True)


def test_a_card_file_is_read_as_people_save_it(tmp_path):
    path = tmp_path / "card.json"
    path.write_bytes('\ufeff{\r\n"description": "Grüße"\r\n}\r\n'.encode())
    assert read_card(path).description == "Grüße"
    for text, cause in [('{"descripton": ""}', "descripton"), ('{"capabilities": {}}', "fills in")]:
        path.write_text(text)
        with pytest.raises(ValueError, match=cause):
            read_card(path)


def test_unsafe_settings_are_refused(tmp_path):
    for arguments, cause in [
        ("serve writer --listen 0.0.0.0:0", "--public-url"),
        ("serve writer --anonymous-as admin", "must not be admin"),
        ("bridge localhost:1 --as writer", "no http://"),
        ("bridge http://127.0.0.1:1", "say with --as"),
    ]:
        done = CliRunner().invoke(main, ["a2a", *arguments.split(), "--data", str(tmp_path)])
        assert (done.exit_code, cause in done.output) == (2, True), done.output


def test_protobuf_still_has_the_pattern_that_the_server_replaces():
    assert json_format._UNPAIRED_SURROGATE_PATTERN.search("\ud83d")


async def test_the_command_serves_a_role_with_its_own_card(shared, sender, cast, unique, tmp_path):
    member = await cast("member", roles=[role := unique("desk")])
    (card := tmp_path / "card.json").write_text('{"defaultInputModes": ["text/plain"]}')
    options = "--listen", "127.0.0.1:0", "--card", card, "--anonymous-as", sender.name
    command = *BATONLOG, "a2a", "serve", f"role:{role}", *options
    with process(shared, *command, stdout=subprocess.PIPE, text=True) as server:
        _, url = (await asyncio.to_thread(server.stdout.readline)).split()
        async with calling(url, None) as client, working(member, lambda task: task.sender):
            assert (await send(client, "Who am I?")).artifacts[0].parts[0].text == sender.name
            with pytest.raises(errors.ContentTypeNotSupportedError):
                await send(client, FILE | {"mediaType": "image/png"})
        async with httpx.AsyncClient(headers={"A2A-Version": "1.0"}, timeout=60) as http:
            call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage"}
            text = json.dumps(call | {"params": MessageToDict(request("\U0001f600"))})
            headers = {"Content-Type": "application/json"}
            halved = await http.post(url, content=text.replace(r"\ude00", ""), headers=headers)
            assert "Unpaired surrogate" in halved.text
            blocked = asyncio.create_task(http.post(url, content=text, headers=headers))
            await eventually(member.inbox)
            server.terminate()
            assert (await blocked).status_code == 503
        assert await exit_status(server) == 0
