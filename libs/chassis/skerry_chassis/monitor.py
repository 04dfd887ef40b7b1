"""The listener for Prometheus and for probes. It takes no token."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus

import h11

from skerry_chassis.http_pages import Page, PageServer
from skerry_chassis.prometheus import Exposition


class Monitor(PageServer):
    def __init__(self, metrics: Exposition, is_ready: Callable[[], Awaitable[bool]]) -> None:
        super().__init__(self._route)
        self._metrics = metrics
        self._is_ready = is_ready

    async def _route(self, request: h11.Request) -> Page:
        path = request.target.partition(b"?")[0]
        if request.method not in (b"GET", b"HEAD"):
            return HTTPStatus.NOT_IMPLEMENTED, b"Use GET.\n"
        if path == b"/metrics":
            return HTTPStatus.OK, await self._metrics.page()
        if path == b"/livez":
            return HTTPStatus.OK, b"alive\n"
        if path != b"/readyz":
            return HTTPStatus.NOT_FOUND, b"There are /metrics, /livez and /readyz.\n"
        if await self._is_ready():
            return HTTPStatus.OK, b"ready\n"
        return HTTPStatus.SERVICE_UNAVAILABLE, b"starting or stopping\n"
