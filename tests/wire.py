"""A client written from docs/wire-format.md alone, on stock libraries."""

import asyncio
import base64
import hashlib
import json
import os
import re

import msgspec
import nats
from nacl.signing import SigningKey


class StockClient:
    def __init__(self, service, name):
        text = service.workspace.creds_path(name).read_text()
        self.jwt, seed = re.findall(r"^(?:eyJ|SU)\S+", text, re.M)
        claims = json.loads(base64.urlsafe_b64decode(self.jwt.split(".")[1] + "=="))
        self.name, self.workspace = claims["name"], claims["nats"]["tags"][0].split(":")[1]
        self.key = SigningKey(base64.b32decode(seed + "======")[2:34])
        self.prefix, self.session = f"baton.{self.workspace}", os.urandom(8).hex()
        self.url, self.errors, self.pushes = service.running.urls[0], [], asyncio.Queue()

    async def __aenter__(self):
        async def on_error(error):
            self.errors.append(str(error))

        async def on_push(message):
            await self.pushes.put(json.loads(message.data))

        self.nc = await nats.connect(
            self.url,
            user_jwt_cb=self.jwt.encode,
            signature_cb=lambda nonce: base64.b64encode(self.key.sign(nonce.encode()).signature),
            inbox_prefix=f"{self.prefix}.ack.{self.name}",
            error_cb=on_error,
            allow_reconnect=False,
        )
        for session in (self.session, "all"):
            await self.nc.subscribe(f"{self.prefix}.box.{self.name}.{session}", cb=on_push)
        return self

    async def __aexit__(self, *exception):
        await self.nc.close()

    def message(self, *events, purpose="publish", author=None):
        author = author or self.name
        bodies = [e if isinstance(e, bytes) else json.dumps(e).encode() for e in events]
        pairs = [(os.urandom(16), body) for body in bodies]
        signed = f"batonlog 1 {purpose} {self.workspace} {author} {self.session}\n".encode()
        signed += b"".join(nonce + hashlib.sha256(body).digest() for nonce, body in pairs)
        return msgspec.msgpack.encode(
            {
                "version": 1,
                "purpose": purpose,
                "author": author,
                "session": self.session,
                "key": bytes(self.key.verify_key),
                "events": pairs,
                "signature": self.key.sign(signed).signature,
            }
        )

    async def store(self, message, **headers):
        headers["Nats-Msg-Id"] = hashlib.sha256(message).hexdigest()
        subject = f"{self.prefix}.in.{self.name}"
        return json.loads((await self.nc.request(subject, message, 30, headers=headers)).data)

    async def ask(self, message):
        await self.nc.publish(f"{self.prefix}.ask.{self.name}", message)

    async def next(self, part):
        while not (items := (await self.pushes.get()).get(part)):
            pass
        return items

    async def verdicts(self):
        return [item["verdict"] for item in await self.next("verdicts")]
