"""The gateway's link to a real shim."""

import subprocess
import sys

import pytest

from skerry.common.v1.stream_pb2 import Ack
from skerry.gateway.v1.internal_pb2 import Command, Start
from skerry_chassis.ids import new_id
from skerry_gateway.link import Link
from skerry_gateway.local_transport import LocalTransport
from skerry_gateway.outlets import Outlets
from skerry_gateway.transport import HostError
from tests.support.services import running
from tests.support.waiting import eventually

INSTANCE = new_id()


class Gateway:
    """Only the consumers that are named take what the link offers."""

    def __init__(self, folder, *consumers):
        outlets = Outlets()
        self.link = Link(INSTANCE, 1, LocalTransport(folder), outlets)
        self.heard = {name: [] for name in consumers}
        self.tasks = [
            self.link.run(),
            outlets.attempts.run(),
            outlets.hosts.run(),
            outlets.logs.run(),
        ]
        self.tasks += [
            self._consume(getattr(outlets, name).feed, self.heard[name]) for name in consumers
        ]

    @staticmethod
    async def _consume(feed, heard):
        async def acks():
            while True:
                yield Ack()

        async for batch in feed.serve(acks()):
            heard.append(batch)

    async def start(self, attempt_id, script):
        start = Start(script=script, log_limit_bytes=2**20)
        await eventually(lambda: self.link._connected.is_set())
        await (await self.link.shim()).send([Command(attempt_id=attempt_id, start=start)])

    def has_end(self, consumer):
        batches = self.heard[consumer]
        if consumer == "logs":
            return b"".join(piece.data for batch in batches for piece in batch.pieces) == b"hi\n"
        reports = [batch.attempts if consumer == "hosts" else batch.reports for batch in batches]
        return any(report.exit.code == 4 for batch in reports for report in batch)


@pytest.fixture
def folder(tmp_path):
    yield tmp_path / "agent"
    subprocess.run(
        [sys.executable, tmp_path / "agent/agent.pyz", "stop", tmp_path / "agent"], check=True
    )


@pytest.mark.parametrize("absent", ["attempts", "hosts", "logs"])
async def test_a_host_keeps_an_attempt_until_every_consumer_has_it(folder, absent):
    everyone, attempt_id = {"attempts", "hosts", "logs"}, new_id()
    first = Gateway(folder, *everyone - {absent})
    async with running(*first.tasks):
        await first.start(attempt_id, "echo hi; exit 4")
        await eventually(lambda: all(map(first.has_end, first.heard)))

    second = Gateway(folder, *everyone)
    async with running(*second.tasks):
        await eventually(lambda: second.has_end(absent))
        await eventually(lambda: not (folder / "attempts" / attempt_id).exists())

    assert second.has_end(absent)


async def test_a_host_whose_agent_cannot_start_is_reported_with_the_cause(tmp_path):
    (tmp_path / "file").touch()
    gateway = Gateway(tmp_path / "file/agent", "hosts")

    async with running(*gateway.tasks):
        (report, *_) = await eventually(lambda: gateway.heard["hosts"])
        with pytest.raises(HostError, match="Not a directory"):
            await gateway.link.shim()

    assert "Not a directory" in report.hosts[0].unreachable
