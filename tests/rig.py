"""A real broker with real aggregators inside the test's own loop: cheap, and open to harm."""

import asyncio
import json
import os
import subprocess
from contextlib import asynccontextmanager, suppress

from batonlog import Agent
from batonlog.credentials import Credentials
from batonlog.link import Link
from batonlog.spawning import spawn
from batonlog_events.envelope import sign_message
from batonlog_events.ledger import Head, read_record
from batonlog_service.aggregator.process import run_aggregator
from batonlog_service.broker.binary import find_server
from batonlog_service.broker.config import server_config
from batonlog_service.broker.jetstream import JetStream
from batonlog_service.cluster.local import free_nodes
from batonlog_service.registry import add_agent
from batonlog_service.workspace import Fatal, Workspace, write_private
from waiting import eventually


def source(number, **more):
    """The smallest event. It is applied for admin, and refused but recorded for anyone else."""
    return {"type": "source", "id": str(number), "uri": "x:y", "version": "1", **more}


def signed(credentials, events):
    bodies = [(os.urandom(16), json.dumps(event).encode()) for event in events]
    workspace, name = credentials.workspace, credentials.name
    return sign_message(credentials.signer, "publish", workspace, name, "raw", bodies)


class Harness:
    """Agents and aggregators on a workspace whose broker is running."""

    def __init__(self, folder):
        self.workspace = Workspace(folder)
        self.subjects = self.workspace.subjects
        self.aggregators, self._closing = {}, []
        self._jetstream = None

    def launch(self, name="one"):
        ready = asyncio.Event()
        run = run_aggregator(self.workspace, name, ready.set)
        self.aggregators[name] = asyncio.create_task(run)
        return ready

    async def start(self, name="one"):
        ready, task = self.launch(name), self.aggregators[name]
        await eventually(lambda: ready.is_set() or task.done())
        if task.done():
            task.result()

    async def stop(self, name="one"):
        (task := self.aggregators.pop(name)).cancel()
        await asyncio.wait([task])

    async def last_words(self, name="one"):
        """Waits for an aggregator to give up."""
        error = (await asyncio.gather(self.aggregators.pop(name), return_exceptions=True))[0]
        assert isinstance(error, Fatal), error
        return str(error)

    async def refusal(self):
        self.launch()
        return await self.last_words()

    async def agent(self, name="admin", **options):
        if not self.workspace.creds_path(name).exists():
            await add_agent(await self.agent(), self.workspace, name)
        self._closing.append(agent := Agent(name, data=self.workspace.folder, **options))
        await agent.connect()
        return agent

    async def raw(self, name):
        """An agent's connection without the SDK's manners."""
        agent = await self.agent(name)
        self._closing.append(link := Link(agent.address, self.subjects.replies(name)))
        await link.open(patience=30)
        return link

    async def store(self, link, events, headers=None):
        subject = self.subjects.intake(link.credentials.name)
        return json.loads(
            await link.request(subject, signed(link.credentials, events), 30, headers)
        )

    async def jetstream(self):
        if self._jetstream is None:
            self._closing.append(link := Link(self.workspace.login()))
            await link.open(patience=30, denial_patience=30)
            self._jetstream = JetStream(link)
        return self._jetstream

    async def intake(self):
        return await (await self.jetstream()).stream(self.subjects.intake_stream)

    async def stored_records(self):
        jetstream, stream = await self.jetstream(), self.subjects.ledger_stream
        last = await jetstream.last_sequence(stream)
        return [await jetstream.message(stream, number) for number in range(1, last + 1)]

    async def decided(self):
        """Author and entry of the whole ledger, whose chain and signatures are checked."""
        head, found = Head(), []
        for data in await self.stored_records():
            record, head = read_record(data, head, self.workspace.signer.public_bytes)
            found += [(author, entry) for _, author, entry in record.authored()]
        return found

    async def ids_of(self, name):
        return [entry.verdict.id for author, entry in await self.decided() if author == name]

    def credentials(self, name):
        return Credentials.read(self.workspace.creds_path(name))

    async def close(self):
        for name in list(self.aggregators):
            await self.stop(name)
        for connection in self._closing:
            await connection.close()


class Rig(Harness):
    def __init__(self, folder, **settings):
        Workspace(folder).create()
        text = "".join(f"{name} = {value}\n" for name, value in settings.items())
        (folder / "settings.toml").write_text(text)
        super().__init__(folder)
        self._listen, self.broker = str(free_nodes()[0]), None
        write_private(self.workspace.url_path, f"nats://{self._listen}".encode())

    def start_broker(self, **changes):
        folder = self.workspace.broker_folder
        config = server_config(self.workspace.authority, folder, listen=self._listen, **changes)
        write_private(path := folder / "nats.conf", config.encode())
        self.broker = spawn([find_server(print), "-c", path], stderr=subprocess.DEVNULL)

    def stop_broker(self, cleanly=False):
        with self.broker as broker:
            broker.terminate() if cleanly else broker.kill()


def blocks(store, stream):
    return sorted(store.glob(f"jetstream/*/streams/{stream}/msgs/*.blk"))


def flip_bit(path, within):
    """In the middle of these bytes of the file."""
    content = path.read_bytes()
    place = content.index(within) + len(within) // 2
    with path.open("r+b") as file:
        file.seek(place)
        file.write(bytes([content[place] ^ 1]))


@asynccontextmanager
async def running_rig(folder, **settings):
    rig = Rig(folder / "workspace", **settings)
    rig.start_broker()
    try:
        await rig.start()
        yield rig
    finally:
        await rig.close()
        with suppress(ValueError):
            rig.stop_broker()
