"""`GET /metrics`, which Prometheus scrapes through the front door."""

import asyncio
import os
from http import HTTPStatus
from typing import Final
from urllib.parse import parse_qs, urlsplit

import grpc
import h11

from skerry.addresses import parse_address
from skerry.common.v1.access_pb2 import ROLE_VIEWER, AccessRule
from skerry.metering.v1.metrics_pb2 import ListJobMetricsRequest
from skerry_chassis import mutual_tls
from skerry_chassis.access import Access, current_user
from skerry_chassis.database import Database
from skerry_chassis.errors import ApiError
from skerry_chassis.http_pages import Page, PageServer
from skerry_chassis.listening import check_exposure
from skerry_chassis.settings import setting
from skerry_chassis.times import utc_now
from skerry_metering import exposition, sample_store

AT_ONCE: Final = 2
_ON_TCP: Final = "SKERRY_JOB_METRICS_LISTEN"
_STATUSES: Final = {
    grpc.StatusCode.UNAUTHENTICATED: HTTPStatus.UNAUTHORIZED,
    grpc.StatusCode.PERMISSION_DENIED: HTTPStatus.FORBIDDEN,
    grpc.StatusCode.NOT_FOUND: HTTPStatus.NOT_FOUND,
    grpc.StatusCode.RESOURCE_EXHAUSTED: HTTPStatus.TOO_MANY_REQUESTS,
}


class Endpoint:
    def __init__(self, database: Database, access: Access) -> None:
        self._database = database
        self._access = access
        self._turns = asyncio.Semaphore(AT_ONCE)

    async def listen(self) -> asyncio.Server:
        pages = PageServer(self._answer)
        if not (address := os.environ.get(_ON_TCP)):
            return await pages.on_socket(setting("SKERRY_METRICS_SOCKET", str))
        host, port = setting(_ON_TCP, parse_address)
        check_exposure(address, mutual_tls.configured())  # Its requests hold users' tokens.
        return await pages.on_port(host, port, mutual_tls.server_context())

    async def _answer(self, request: h11.Request) -> Page:
        try:
            projects = await self._projects(request)
            async with self._turns:
                readings = await sample_store.fresh(self._database, projects, utc_now())
                return HTTPStatus.OK, await asyncio.to_thread(exposition.page, readings)
        except ApiError as refusal:
            return _STATUSES.get(
                refusal.code, HTTPStatus.SERVICE_UNAVAILABLE
            ), f"{refusal}\n".encode()

    async def _projects(self, request: h11.Request) -> list[str]:
        """The one that is asked for, or else all that the caller may view."""
        authorization = dict(request.headers).get(b"authorization", b"").decode("latin-1")
        asked = parse_qs(urlsplit(request.target.decode("latin-1")).query).get("project", [])[:1]
        rule = AccessRule(project_role=ROLE_VIEWER) if asked else AccessRule(any_user=True)
        scope = ListJobMetricsRequest(project="".join(asked))
        await self._access.admit_when_current(rule, authorization, scope)
        return asked or list(current_user.get().roles)
