"""When a gateway says that its Envoy is fit for requests."""

import asyncio
import contextlib
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from skerry_chassis.data_plane import READY_ANSWER, ROUTE_TABLE
from skerry_gateway.replicas import beacon
from skerry_gateway.replicas.sharing import Phase
from skerry_gateway.traffic.discovery import CLUSTERS, ROUTES, Discovery, Request
from skerry_gateway.traffic.xds import Xds
from tests.support.services import running
from tests.support.waiting import eventually


@contextlib.asynccontextmanager
async def gateway():
    xds = Xds(lambda: None)
    xds.wanted[ROUTES][ROUTE_TABLE], xds.connections = b"routes", 1
    xds._envoys[envoy := Discovery(xds.wanted)] = asyncio.Event()
    routing = SimpleNamespace(xds=xds, is_warm=True)
    read_news = AsyncMock()
    lease = SimpleNamespace(last_live={"own"}, phase=Phase.SERVING, absences=0)
    siblings = SimpleNamespace(lease=lease, have_gone_on_without_it=AsyncMock(return_value=False))

    async def says_ready():
        reader, writer = await asyncio.open_unix_connection(path)
        with contextlib.closing(writer):
            writer.write(b"?")
            return await reader.read(1) == READY_ANSWER

    def answer_routes(refusal=None):
        envoy.hear(Request(CLUSTERS, "", [], None))
        envoy.hear(Request(ROUTES, "", [ROUTE_TABLE], None))
        *_, table = envoy.responses()
        envoy.hear(Request(ROUTES, table.nonce, [ROUTE_TABLE], refusal))

    with tempfile.TemporaryDirectory() as folder:
        own = beacon.Beacon(path := Path(folder, "ready.sock"), siblings, routing, read_news)
        async with running(own.run()):
            await eventually(lambda: own._is_warm)
            yield SimpleNamespace(
                envoy=envoy,
                read_news=read_news,
                lease=lease,
                says_ready=says_ready,
                answer_routes=answer_routes,
            )


@pytest.mark.parametrize("refusal", [None, "a bad route"])
async def test_a_warm_up_that_is_over_does_not_let_in_an_envoy_that_awaits_its_routes(refusal):
    async with gateway() as own:
        assert not await own.says_ready()

        own.answer_routes(refusal)

        assert await own.says_ready()


async def test_a_refusal_of_something_else_does_not_stand_for_the_routes():
    async with gateway() as own:
        own.envoy.refusals[CLUSTERS] = "a bad cluster"

        assert not await own.says_ready()


async def test_a_gateway_that_has_never_had_a_lease_is_not_ready():
    async with gateway() as own:
        own.answer_routes()
        own.lease.last_live = set()

        assert not await own.says_ready()


async def test_a_catch_up_that_failed_is_tried_again_before_it_is_ready():
    async with gateway() as own:
        own.answer_routes()
        own.read_news.side_effect = [ConnectionError(), None]

        own.lease.absences += 1

        await eventually(own.says_ready)
        assert own.read_news.await_count == 2
