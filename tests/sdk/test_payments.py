"""Workers are killed before, during and after their call to a payment server that counts."""

import asyncio
import os
import signal
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from batonlog import Brief
from batonlog.spawning import spawn

PAYMENTS, WORKERS = 240, 2
SCOPE = [{"action": "pay", "object": "order/*"}]
MOMENTS = ("before", "during", "after", "recorded")

WORKER = """
import os, signal, sys, urllib.error, urllib.request
from batonlog import Agent, NotDone

agent = Agent(sys.argv[1])

def ask(path, method="GET"):
    request = urllib.request.Request(f"{sys.argv[2]}/{path}/{os.getpid()}", method=method)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return direct.open(request).read().decode()

@agent.handler(concurrency=8, lease=1)
def pay(task):
    number = task.payload

    def run(call):
        ask(f"before/{number}")
        receipt = ask(f"during/{number}", "POST")
        ask(f"after/{number}")
        return receipt

    def check(call):
        if receipt := ask(f"check/{number}"):
            return receipt
        raise NotDone

    remedy = check if number % 2 else None
    receipt = task.effect("pay", f"order/{number}", 1, key="pay", run=run, check=remedy, within=1)
    ask(f"recorded/{number}")
    return receipt

agent.run()
"""


class Bank(ThreadingHTTPServer):
    """Counts payments. For every 15th it kills the caller, at each of the moments in turn."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Teller)
        self.paid, self.kills, self.workers = Counter(), Counter(), {}
        self.doomed = {(MOMENTS[n // 30 % 4], n) for n in range(0, PAYMENTS, 15)}

    def handle_error(self, request, address):
        """The caller has been killed."""


class Teller(BaseHTTPRequestHandler):
    def do_GET(self):
        bank, (_, moment, number, pid) = self.server, self.path.split("/")
        if self.command == "POST":
            bank.paid[int(number)] += 1
        if (moment, int(number)) in bank.doomed and bank.workers[int(pid)].poll() is None:
            bank.doomed.discard((moment, int(number)))
            bank.kills[moment] += 1
            os.kill(int(pid), signal.SIGKILL)
            bank.workers[int(pid)].wait()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"receipt {number}".encode() * bool(bank.paid[int(number)]))

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def bank():
    with Bank() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
        for worker in server.workers.values():
            with worker:
                worker.kill()


async def test_no_payment_is_made_twice_and_every_doubt_has_an_owner(bank, shared, cast):
    ann, payer, admin = await cast("ann"), await cast("payer"), await cast("admin")
    for agent in (ann, payer):
        await admin.apply({"type": "grant", "grant": agent.name, "to": agent.name, **SCOPE[0]})
    handoffs = [
        await ann.offer(
            payer.name, Brief("Pay", "Now", payload=n), scope=SCOPE, attempts=50, backoff=0
        )
        for n in range(PAYMENTS)
    ]
    ended = asyncio.gather(*(handoff.ending() for handoff in handoffs))
    command = [sys.executable, "-c", WORKER, payer.name, f"http://127.0.0.1:{bank.server_port}"]
    while not ended.done():
        if sum(worker.poll() is None for worker in bank.workers.values()) < WORKERS:
            worker = spawn(command, env=shared.env)
            bank.workers[worker.pid] = worker
        await asyncio.wait([ended], timeout=0.02)

    assert set(bank.kills) == set(MOMENTS)
    assert set(bank.paid.values()) == {1}
    doubts = 0
    for number, handoff in enumerate(handoffs):
        view = await handoff.show()
        if view.state == "completed":
            assert (view.result, bank.paid[number]) == (f"receipt {number}", 1)
        else:
            [doubt] = view.unsettled_effects
            assert (view.state, doubt.in_doubt, doubt.owner) == ("returned", True, ann.name)
            assert number % 2 == 0, "a worker that can ask the target leaves no doubt"
            doubts += 1
    assert doubts > 0
