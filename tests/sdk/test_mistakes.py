"""What newcomers get wrong: it works anyway, or the error names the cause."""

import asyncio
import functools
import gc
import os

import pytest

from batonlog import Agent, HandoffEnded, Pending, Task
from batonlog.handlers import annotated_payload
from working import brief, working


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_an_agent_outlives_an_event_loop_in_which_it_was_not_closed(shared, unique):
    shared.add(name := unique("ann"))
    agent = shared.agent(name)

    async def inbox():
        async with asyncio.timeout(60):
            return await agent.inbox()

    assert asyncio.run(inbox()) == asyncio.run(inbox()) == []
    asyncio.run(agent.close())
    gc.collect()


async def test_an_agent_is_not_shared_by_two_running_loops(ann):
    with pytest.raises(RuntimeError, match="another event loop"):
        await asyncio.to_thread(lambda: asyncio.run(ann.inbox()))
    assert await ann.inbox() == []


async def test_a_forked_child_does_not_use_its_parents_connection(ann):
    assert await ann.inbox() == []
    if (child := os.fork()) == 0:
        try:
            asyncio.run(asyncio.wait_for(ann.inbox(), 1))
        except RuntimeError as error:
            os._exit(0 if "each loop and process" in str(error) else 1)
        finally:
            os._exit(1)
    assert (await asyncio.to_thread(os.waitpid, child, 0))[1] == 0
    assert await ann.inbox() == []


def _yields(task):
    yield 1


@pytest.mark.parametrize(
    ("handler", "options", "cause"),
    [
        (lambda: 1, {}, "one argument"),
        (lambda task, more: 1, {}, "one argument"),
        (_yields, {}, "can't `yield`"),
        (lambda task: 1, {"concurency": 3}, "no option 'concurency'"),
    ],
)
def test_a_handler_that_could_never_work_is_refused_at_once(handler, options, cause):
    with pytest.raises(TypeError, match=cause):
        Agent("writer").handler(handler, **options)


async def test_a_coroutine_that_nobody_awaits_is_named(ann, bo):
    async with working(bo, lambda task: asyncio.sleep(0)):
        with pytest.raises(HandoffEnded, match="`async def`"):
            await (await ann.offer(bo.name, brief())).result()


def test_a_payload_type_is_checked_or_its_absence_is_named():
    def resolved(task: "Task[int]") -> "NotImportedHere": ...  # noqa: F821

    def unresolved(task: "Task[NotImportedHere]"): ...  # noqa: F821

    def quoted(task: Task[list["int"]]): ...

    assert annotated_payload(resolved) is int
    assert annotated_payload(quoted) == list[int]
    assert annotated_payload(functools.wraps(lambda: None)(lambda task: None)) is None
    with pytest.raises(TypeError, match="NotImportedHere"):
        annotated_payload(unresolved)


async def test_a_holders_documents_wait_out_a_silence(ann, bo, monkeypatch):
    query, silences = bo.query, iter([True, False, False, True])

    async def silent_at_times(*arguments, **keywords):
        if next(silences, False):
            raise Pending("no answer")
        return await query(*arguments, **keywords)

    async def handle(task):
        await task.put_document("draft", b"words")
        return (await task.read_document("draft")).decode()

    monkeypatch.setattr(bo, "query", silent_at_times)
    async with working(bo, handle):
        assert await (await ann.offer(bo.name, brief())).result() == "words"
    assert next(silences, None) is None
