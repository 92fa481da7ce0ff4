"""The MCP server over stdio, and over streamable HTTP on loopback."""

from typing import Any

from mcp.server import Server
from mcp.server.stdio import stdio_server
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from batonlog_events.limits import EVENT_BYTES_MAX
from batonlog_service.doors.http.problems import problem
from batonlog_service.doors.tokens import BadToken, Tokens, bad_token
from batonlog_service.endpoints import LOOPBACK

PATH = "/mcp"
# A client may escape each character of the largest event.
_BODY_BYTES_MAX = 8 * EVENT_BYTES_MAX


async def serve_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


def http_app(server: Server[Any], tokens: Tokens, name: str) -> ASGIApp:
    """For a loopback `host` the library refuses any other Host or Origin, against DNS rebinding."""
    app = server.streamable_http_app(
        streamable_http_path=PATH,
        host=LOOPBACK,
        stateless_http=True,
        json_response=True,
        json_cancel_on_disconnect=True,
        max_request_body_size=_BODY_BYTES_MAX,
    )

    async def authenticated(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["type"] != "lifespan":
                token = tokens.check(Headers(scope=scope).get("authorization"))
                if token.agent != name:
                    raise bad_token("the token is not that of the agent whom this server acts for")
        except BadToken as error:
            await problem(error.verdict)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return authenticated
