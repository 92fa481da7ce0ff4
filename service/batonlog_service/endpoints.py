"""`HOST:PORT`, as operators type it."""

import os
import re
import socket
from ipaddress import ip_address
from typing import NamedTuple

from batonlog_service.workspace import Fatal

LOOPBACK = "127.0.0.1"
# The names under which a client on this machine may ask for a server.
LOOPBACK_HOSTS = (LOOPBACK, "localhost", "[::1]")

_ENDPOINT = re.compile(
    r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<host>[a-z0-9][a-z0-9._-]{0,252}))(?::(?P<port>[0-9]{1,5}))?"
)


class Endpoint(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int) -> "Endpoint":
        found = _ENDPOINT.fullmatch(text.strip().lower())
        if found is None or (port := int(found["port"] or default_port)) > 65535:
            raise ValueError(f"{text!r} is not HOST or HOST:PORT")
        return cls(str(ip_address(found["v6"])) if found["v6"] else found["host"], port)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            return socket.create_server(self, family=family, backlog=1024)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise Fatal(f"can't listen on {self}: {cause}") from None
