import asyncio
import contextlib
import time

import pytest

from skerry_gateway.traffic import control_line
from skerry_gateway.traffic.control_line import ControlLine, Hung

ALIVE = bytes.fromhex("0000000c 80000005 00000000 00000001")


@contextlib.asynccontextmanager
async def line_to(master, folder):
    async def serve(reader, writer):
        with contextlib.closing(writer):  # From Python 3.12, the server waits for it.
            await master(reader, writer)

    async with await asyncio.start_unix_server(serve, folder / "control"):
        with contextlib.closing(await ControlLine.open(folder / "control")) as line:
            yield line


async def test_a_pause_of_the_gateways_own_is_not_blamed_on_the_master(tmp_path, monkeypatch):
    monkeypatch.setattr(control_line, "ORDER_SECONDS", (0.05, 90))
    answered = []

    async def master(reader, writer):
        await reader.readexactly(24)
        time.sleep(0.1)
        writer.write(ALIVE)
        answered.append(True)

    async with line_to(master, tmp_path) as line:
        await line.ping()

    assert answered


async def test_a_master_that_is_silent_is_hung(tmp_path, monkeypatch):
    monkeypatch.setattr(control_line, "ORDER_SECONDS", (0.01, 0.01))

    async def silent(reader, writer):
        await reader.read()

    async with line_to(silent, tmp_path) as line:
        with pytest.raises(Hung):
            await line.ping()
