"""The blocking SDK among threads, signals, forks and event loops. No mistake may hang it."""

import asyncio
import pickle
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from batonlog import BlockingTask, HandoffEnded, Pending, Route, Step, Unreachable
from working import brief, python_process, working


async def test_closing_ends_every_call_of_every_thread(shared, ann):
    # This runs inside an event loop, as a notebook's code does.
    agent, under_way = shared.blocking_agent(ann.name), threading.Barrier(5)
    handoff = agent.offer(ann.name, brief())
    with pytest.raises(Pending):
        handoff.result(0.01)

    def keep_calling(call):
        under_way.wait()
        with pytest.raises((Unreachable, Pending)):
            while True:
                call()

    with ThreadPoolExecutor(6) as threads:
        calls = [threads.submit(keep_calling, c) for c in (handoff.result, handoff.show) * 2]
        under_way.wait()
        for call in [threads.submit(agent.close), threads.submit(agent.close), *calls]:
            call.result(60)
    with pytest.raises(Unreachable, match="has been closed"):
        agent.inbox()


FORK_INTERRUPT_AND_EXIT = """
import os, signal, sys
from batonlog import BlockingAgent, Brief, Unreachable

agent = BlockingAgent(sys.argv[1])
if os.fork() == 0:
    try:
        with agent:
            agent.inbox()
    except Unreachable as error:
        print(error, BlockingAgent(sys.argv[1]).inbox(), flush=True)
    os._exit(0)
os.wait()
handoff = agent.offer(agent.name, Brief("g", "n"))
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    handoff.result()
except KeyboardInterrupt:
    print(handoff.show().state)
"""


def test_a_fork_an_interrupt_and_an_exit_without_closing(shared, unique):
    shared.add(name := unique("script"))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with python_process(shared, FORK_INTERRUPT_AND_EXIT, name, **pipes) as script:
        printed, complaints = script.communicate(timeout=60)
    assert printed.splitlines() == [
        "a connection does not survive a fork; make one in each process []",
        "offered",
    ]
    assert (script.returncode, complaints) == (0, "")


async def test_a_plain_handler_has_a_blocking_agent(ann, bo):
    async with working(bo, lambda task: task.agent.show(task.id).holder):
        assert await (await ann.offer(bo.name, brief())).result() == bo.name


async def test_a_blocking_agent_starts_a_route(shared, ann, bo):
    route = Route("A report", [Step("write", bo.name, "A text", "Write it")])
    with shared.blocking_agent(ann.name) as agent:
        async with working(bo, lambda task: task.payload["input"]):
            assert await asyncio.to_thread(route.start(agent, 7).result, 60) == {"write": 7}


async def test_a_blocking_call_on_the_agents_own_loop_is_refused(ann, bo):
    async def handler(task):
        BlockingTask(task, asyncio.get_running_loop()).progress()

    async with working(bo, handler):
        with pytest.raises(HandoffEnded, match="would stop the agent's own event loop") as raised:
            await (await ann.offer(bo.name, brief())).result()
    # As it comes back from a process pool.
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.state, str(copy)) == ("failed", str(raised.value))
