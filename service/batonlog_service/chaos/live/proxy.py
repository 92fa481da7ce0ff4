"""A loopback TCP proxy that can drop its connections, hold their bytes, or lose their answers."""

import asyncio
import socket
from typing import cast

LOOPBACK = "127.0.0.1"


class _End(asyncio.Protocol):
    """One of the two sockets of a proxied connection."""

    def __init__(self, proxy: "Proxy", other: "_End | None" = None) -> None:
        self._proxy, self._other, self._faces_server = proxy, other, other is not None
        self._held: list[bytes] = []
        self._ended = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._proxy.ends.add(self)
        if self._other is None:
            self._dialling = asyncio.create_task(self._dial())

    async def _dial(self) -> None:
        try:
            _, self._other = await asyncio.get_running_loop().create_connection(
                lambda: _End(self._proxy, self), LOOPBACK, self._proxy.server_port
            )
        except OSError:
            self._proxy.ends.discard(self)
            self.transport.abort()
        self.pass_on()

    def data_received(self, data: bytes) -> None:
        if self._faces_server and self._proxy.answer_lost is not None:
            self._proxy.answer_lost.set()
        else:
            self._held.append(data)
            self.pass_on()

    def connection_lost(self, error: Exception | None) -> None:
        self._ended = True
        self.pass_on()

    def pass_on(self) -> None:
        if self._other is None or self._proxy.holds:
            return
        held, self._held = self._held, []
        if not self._other.transport.is_closing():
            self._other.transport.writelines(held)
        if self._ended:
            self._proxy.ends.discard(self)
            self._other.transport.close()


class Proxy:
    def __init__(self, server_port: int) -> None:
        self.server_port = server_port
        self._socket = socket.create_server((LOOPBACK, 0))
        self.port: int = self._socket.getsockname()[1]
        self.ends: set[_End] = set()
        # Partitions under way. Bytes wait meanwhile, and arrive late, as they do with TCP.
        self.holds = 0
        # While there is one, what the server sends is thrown away, and sets it.
        self.answer_lost: asyncio.Event | None = None

    async def start(self) -> asyncio.Server:
        return await asyncio.get_running_loop().create_server(lambda: _End(self), sock=self._socket)

    def hold(self) -> None:
        self.holds += 1

    def release(self) -> None:
        self.holds -= 1
        for end in list(self.ends):
            end.pass_on()

    def drop(self) -> bool:
        """Returns whether there was a connection to drop."""
        live = [end for end in self.ends if not end.transport.is_closing()]
        for end in live:
            end.transport.abort()
        return bool(live)
