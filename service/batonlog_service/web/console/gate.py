"""What stands in front of every page: the session, the role, and the checks on a form."""

import hmac
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response

from batonlog import Pending, Refused, Revoked
from batonlog.errors import Unreachable
from batonlog_events.limits import MIB
from batonlog_events.protocol import StatusQuery, StatusView
from batonlog_service.doors.gateway import Gateway
from batonlog_service.web.console.logins import SESSION_SECONDS, Login, Logins
from batonlog_service.web.console.rendering import HEADERS
from batonlog_service.web.console.visit import Problem, Visit
from batonlog_service.workspace import Workspace

Page = Callable[[Visit], Awaitable[Response]]
Endpoint = Callable[[Request], Awaitable[Response]]

_STATUS_SECONDS = 10.0
_FORM_BYTES_MAX = MIB
_GET_A_LINK = "Run this beside the workspace, and open the link that it prints."


def _logged_out(title: str) -> Problem:
    return Problem(401, title, _GET_A_LINK, command="batonlog console --as NAME")


def _form_token(secret: str) -> str:
    return hmac.new(secret.encode(), b"form", "sha256").hexdigest()


class Gate:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._logins = workspace, Logins(workspace)
        self._gateway = Gateway(workspace, via="console")
        # Browsers share cookies among the ports of one host.
        self._cookie = f"batonlog-{workspace.id}"

    async def login(self, request: Request) -> Response:
        if request.method == "HEAD":  # A link preview must not use up the ticket.
            return Response(headers=HEADERS)
        secret = self._logins.redeem(request.query_params.get("ticket", ""))
        if secret is None:
            return _logged_out("This link has expired or was used before").page(None)
        self._logins.end(self._secret(request))
        response = RedirectResponse("/", 303, HEADERS)
        secure = request.url.scheme == "https"
        response.set_cookie(self._cookie, secret, SESSION_SECONDS, secure=secure, httponly=True)
        return response

    async def logout(self, visit: Visit) -> Response:
        self._logins.end(self._secret(visit.request))
        response = RedirectResponse("/", 303, HEADERS)
        response.delete_cookie(self._cookie)
        return response

    def guard(self, page: Page, auditors_only: bool = True) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            visit = None
            try:
                visit = await self._admit(request)
                if auditors_only and visit.status is None:
                    if request.url.path == "/":
                        return RedirectResponse("/approvals", 303, HEADERS)
                    raise Problem(403, "For auditors", "This page takes the role auditor.")
                return await page(visit)
            except Problem as problem:
                return problem.page(visit)
            except Revoked:
                self._logins.end(self._secret(request))
                return _logged_out("This agent's key is no longer valid").page(None)
            except (Pending, Unreachable) as error:
                return Problem(503, "The service is not answering", str(error)).page(visit)
            except Refused as refused:
                return Problem.of(refused).page(visit)
            except ClientDisconnect:
                return Response(status_code=400)

        return endpoint

    def _secret(self, request: Request) -> str:
        return request.cookies.get(self._cookie, "")

    async def _admit(self, request: Request) -> Visit:
        if (login := self._logins.session(secret := self._secret(request))) is None:
            raise _logged_out("Log in to the console")
        if not self._has_key(login):
            self._logins.end(secret)
            raise _logged_out("This agent's key is no longer valid")
        token = _form_token(secret)
        form = await _checked_form(request, token) if request.method == "POST" else {}
        me = await self._gateway.agent(login.name)
        # Asked each time, so a revocation or a lost role holds from its verdict on.
        try:
            status = await me.query(StatusQuery(), StatusView, timeout=_STATUS_SECONDS)
        except Refused as refused:
            if refused.code != "not_auditor":
                raise
            status = None
        return Visit(request, me, status, token, form)

    def _has_key(self, login: Login) -> bool:
        path = self._workspace.creds_path(login.name)
        return path.exists() and self._logins.current_key(login.name) == login.key


async def _checked_form(request: Request, token: str) -> dict[str, str]:
    foreign = Problem(403, "This form is not the console's", "Reload the page and try again.")
    origin = request.headers.get("origin")
    if origin is not None and origin.partition("://")[2] != request.headers["host"]:
        raise foreign
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _FORM_BYTES_MAX:
            raise Problem(413, "The form is too large", "It may have up to 1 MiB.")
    form = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
    if not hmac.compare_digest(form.get("token", "").encode(), token.encode()):
        raise foreign
    return form
