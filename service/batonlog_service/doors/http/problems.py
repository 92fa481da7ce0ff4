"""Whatever is not a success, as `application/problem+json`."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from msgspec.structs import asdict
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from batonlog import BatonlogError, Pending, Refused
from batonlog_events.verdict import Verdict
from batonlog_service.doors.http.shapes import Problem

log = logging.getLogger("batonlog")

_CODES = {
    400: "invalid_json too_deep duplicate_key invalid_event invalid_query invalid_request "
    "query_failed bad_object",
    401: "bad_token",
    403: "agent_revoked key_retired unknown_agent not_admin not_auditor not_recipient not_holder "
    "not_sender not_opener not_resolver not_approver not_settler not_guard not_granted "
    "out_of_scope chain_not_granted sender_not_allowed",
    404: "unknown_handoff unknown_document",
    413: "too_large",
    422: "id_conflict",
    429: "slow_down too_many_streams",
    500: "internal_error",
    503: "unavailable behind no_answer",
    504: "pending",
}
_STATUS = {code: status for status, codes in _CODES.items() for code in codes.split()}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
    504: {"Retry-After": "1"},
}


def _refused(code: str, message: str) -> Verdict:
    return Verdict(None, "rejected", False, code, message, None)


STOPPING = _refused("unavailable", "the server is stopping; send the same request again")


def problem(
    verdict: Verdict, status: int | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    """Any other refusal is at odds with the state of things, which is 409."""
    status = status or _STATUS.get(verdict.code, 409)
    body = Problem(
        **asdict(verdict),
        type="about:blank",
        title=HTTPStatus(status).phrase,
        status=status,
        detail=verdict.message,
    )
    headers = headers or _HEADERS.get(status)
    return Response(msgspec.json.encode(body), status, headers, "application/problem+json")


def verdict_of(error: Exception) -> Verdict:
    if isinstance(error, Refused | Pending):
        return error.verdict
    if isinstance(error, BatonlogError):
        # The error's own text names folders and addresses that are the operator's business.
        log.warning("a request could not be served: %s", error)
        return _refused("unavailable", "the gateway can't reach the broker as this agent")
    return _refused("internal_error", "the gateway has failed; its log says why")


async def on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).name.lower()
        message = "the API has no such operation; openapi.json lists them"
        return problem(_refused(code, message), error.status_code, error.headers)
    if isinstance(error, ClientDisconnect):
        return problem(_refused("invalid_request", "the body was cut short"))
    return problem(verdict_of(error))
