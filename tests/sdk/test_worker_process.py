"""Workers that are signalled, paused and cut off."""

import asyncio
import signal

import pytest

from waiting import eventually
from working import brief, exit_status, python_process, reaching, working

# It works until the file named in the payload exists, and says in another that it has begun.
WORKER = """
import pathlib, sys, time
from batonlog import Agent

agent = Agent(sys.argv[1])

@agent.handler(lease=float(sys.argv[2]), grace=float(sys.argv[3]))
def wait_for_file(task):
    path = pathlib.Path(task.payload)
    path.with_suffix(".begun").touch()
    while not path.exists():
        time.sleep(0.01)
    return agent.name

agent.run()
"""


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


async def begun(gate):
    await eventually(gate.with_suffix(".begun").exists)


async def test_sigterm_lets_running_work_finish_and_takes_no_more(shared, cast, gate):
    ann, bo = await cast("ann"), await cast("bo")
    first, second = [await ann.offer(bo.name, brief(str(gate))) for _ in range(2)]
    with python_process(shared, WORKER, bo.name, 30, 60) as worker:
        await begun(gate)
        worker.terminate()
        gate.touch()
        assert await exit_status(worker) == 0
    assert [(await each.show()).state for each in (first, second)] == ["completed", "offered"]


async def test_sigterm_gives_back_what_cannot_finish_in_time(shared, cast, gate):
    ann, bo = await cast("ann"), await cast("bo")
    handoff = await ann.offer(bo.name, brief(str(gate)), attempts=1)
    with python_process(shared, WORKER, bo.name, 30, 0.05) as worker:
        await begun(gate)
        worker.terminate()
        assert await exit_status(worker) == 0
    view = await handoff.show()
    assert (view.state, view.responsible, view.attempt) == ("offered", ann.name, 0)


async def test_a_paused_worker_that_wakes_is_refused_and_its_result_kept(
    shared, cast, unique, gate
):
    ann, role = await cast("ann"), unique("crew")
    sleeper, other = await cast("sleeper", roles=[role]), await cast("other", roles=[role])

    async def late_results():
        return [late.result for late in (await handoff.show()).late_results]

    with python_process(shared, WORKER, sleeper.name, 1, 0) as worker:
        handoff = await ann.offer(f"role:{role}", brief(str(gate)), backoff=0, attempts=10)
        await begun(gate)
        worker.send_signal(signal.SIGSTOP)
        async with working(other, lambda task: other.name):
            assert await handoff.result(30) == other.name
        gate.touch()
        worker.send_signal(signal.SIGCONT)
        assert await eventually(late_results) == [sleeper.name]


async def test_a_worker_outlasts_an_outage_longer_than_its_lease(own):
    own.add("ann", "bo")
    may_end, lease = asyncio.Event(), 3

    async def handle(task):
        await may_end.wait()
        return task.epoch

    async with own.agent("ann") as ann, own.agent("bo") as bo, working(bo, handle, lease=lease):
        handoff = await ann.offer("bo", brief(), attempts=1)
        await reaching(handoff, "accepted")
        await asyncio.to_thread(own.stop, signal.SIGKILL)
        await asyncio.sleep(lease)
        # It comes back on another port.
        own.start()
        assert (await handoff.show()).state == "accepted"
        may_end.set()
        assert await handoff.result(60) == 1
        assert await (await ann.offer("bo", brief())).result(60) == 1
