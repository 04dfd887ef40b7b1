"""`GET /metrics`, which Prometheus scrapes through the front door."""

import asyncio
import contextlib
from http import HTTPStatus
from typing import Final
from urllib.parse import parse_qs, urlsplit

import grpc
import h11

from skerry.common.v1.access_pb2 import ROLE_VIEWER, AccessRule
from skerry.metering.v1.metrics_pb2 import ListJobMetricsRequest
from skerry_chassis.access import Access, current_user
from skerry_chassis.database import Database
from skerry_chassis.errors import ApiError
from skerry_chassis.outages import report
from skerry_chassis.times import utc_now
from skerry_metering import exposition, sample_store

REQUEST_SECONDS: Final = 60
AT_ONCE: Final = 2
_STATUSES: Final = {
    grpc.StatusCode.UNAUTHENTICATED: HTTPStatus.UNAUTHORIZED,
    grpc.StatusCode.PERMISSION_DENIED: HTTPStatus.FORBIDDEN,
    grpc.StatusCode.NOT_FOUND: HTTPStatus.NOT_FOUND,
}


class Endpoint:
    def __init__(self, database: Database, access: Access) -> None:
        self._database = database
        self._access = access
        self._turns = asyncio.Semaphore(AT_ONCE)

    async def serve(self, path: str) -> None:
        async with await asyncio.start_unix_server(self._talk, path) as server:
            await server.serve_forever()

    async def _talk(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        http = h11.Connection(h11.SERVER)
        with contextlib.closing(writer), contextlib.suppress(OSError, h11.ProtocolError):
            async with asyncio.timeout(REQUEST_SECONDS):
                while (request := http.next_event()) is h11.NEED_DATA:
                    http.receive_data(await reader.read(65536))
                if isinstance(request, h11.Request):
                    status, body = await self._answer(request)
                    headers = [
                        ("content-type", "text/plain; version=0.0.4; charset=utf-8"),
                        ("content-length", str(len(body))),
                        ("connection", "close"),
                    ]
                    writer.write(http.send(h11.Response(status_code=status, headers=headers)))
                    writer.write(body if request.method != b"HEAD" else b"")
                    await writer.drain()

    async def _answer(self, request: h11.Request) -> tuple[HTTPStatus, bytes]:
        try:
            projects = await self._projects(request)
            async with self._turns:
                readings = await sample_store.fresh(self._database, projects, utc_now())
                return HTTPStatus.OK, await asyncio.to_thread(exposition.page, readings)
        except ApiError as refusal:
            return _STATUSES.get(
                refusal.code, HTTPStatus.SERVICE_UNAVAILABLE
            ), f"{refusal}\n".encode()
        except Exception as error:
            report("serving metrics", error)
            return HTTPStatus.SERVICE_UNAVAILABLE, b"Metrics cannot be read now. Try again.\n"

    async def _projects(self, request: h11.Request) -> list[str]:
        """The one that is asked for, or else all that the caller may view."""
        authorization = dict(request.headers).get(b"authorization", b"").decode("latin-1")
        asked = parse_qs(urlsplit(request.target.decode("latin-1")).query).get("project", [])[:1]
        rule = AccessRule(project_role=ROLE_VIEWER) if asked else AccessRule(any_user=True)
        scope = ListJobMetricsRequest(project="".join(asked))
        await self._access.admit_when_current(rule, authorization, scope)
        return asked or list(current_user.get().roles)
