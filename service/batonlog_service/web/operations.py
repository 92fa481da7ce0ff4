"""`/healthz`, `/readyz` and `/metrics`. They need no login, so they tell only counts."""

import asyncio
import time
from contextlib import suppress

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from batonlog.errors import BatonlogError
from batonlog.link import Link
from batonlog_service.broker.jetstream import JetStream
from batonlog_service.health import Health, examine
from batonlog_service.web.metrics import Metrics, VerdictCounts
from batonlog_service.workspace import Workspace

# However many ask, the leader counts its open work no more often than this.
_FRESH_SECONDS = 0.5


class _Operations:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._link = workspace, Link(workspace.login())
        self._counts = VerdictCounts(JetStream(self._link), workspace.subjects.ledger_stream)
        self._health, self._fresh_until = Health(), 0.0
        self._examining = asyncio.Lock()

    async def healthz(self, request: Request) -> Response:
        return JSONResponse({"alive": True})

    async def readyz(self, request: Request) -> Response:
        health = await self._examined()
        checks = health.checks | {"projector": health.projected is not None}
        return JSONResponse({"ready": health.is_ready, **checks}, 200 if health.is_ready else 503)

    async def metrics(self, request: Request) -> Response:
        if leader := (health := await self._examined()).leader:
            await self._counts.count_up_to(leader.head)
        text = generate_latest(Metrics(health, self._counts))
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    async def _examined(self) -> Health:
        async with self._examining:
            if time.monotonic() > self._fresh_until:
                if not self._link.connections:
                    with suppress(BatonlogError):
                        await self._link.open(patience=0)
                self._health = await examine(self._link, self._workspace)
                self._fresh_until = time.monotonic() + _FRESH_SECONDS
        return self._health


def routes(workspace: Workspace) -> list[BaseRoute]:
    operations = _Operations(workspace)
    return [
        Route("/healthz", operations.healthz),
        Route("/readyz", operations.readyz),
        Route("/metrics", operations.metrics),
    ]
