"""A tunnel whose master is a Unix socket that speaks OpenSSH's control protocol."""

import asyncio
import contextlib

from skerry_gateway.traffic import control_line, tunnels
from skerry_gateway.traffic.master import CONTROL, Master
from skerry_gateway.traffic.tunnels import Tunnel
from tests.support.services import running
from tests.support.waiting import eventually

FORWARD, OK = 0x10000006, bytes.fromhex("00000008 80000001 00000000")


async def test_a_master_that_hangs_while_nothing_changes_loses_its_forwards(tmp_path, monkeypatch):
    monkeypatch.setattr(tunnels, "PING_SECONDS", 0.01)
    news = []

    async def hangs_after_forwarding(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
            while True:
                order = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
                if int.from_bytes(order[:4]) == FORWARD and not news:
                    writer.write(OK)

    def on_news():
        news.append((dict(tunnel.open), tunnel.problem))
        monkeypatch.setattr(control_line, "ORDER_SECONDS", (0.01,))

    tunnel = Tunnel(Master(tmp_path), "host", links=None)
    tunnel.wanted = {"replica": 8000}
    server = await asyncio.start_unix_server(hangs_after_forwarding, tmp_path / CONTROL)
    async with server, running(tunnel.run(on_news)):
        await eventually(lambda: len(news) > 1)

    assert news[:2] == [({"replica": 8000}, ""), ({}, "`ssh` did not answer within 0.01 seconds.")]
