"""Where all hosts' news is merged into batches for runs and fleets."""

import asyncio
import itertools
from typing import Generic, NoReturn, TypeVar

from google.protobuf.message import Message

from skerry.common.v1.internal_pb2 import Readings
from skerry.gateway.v1.internal_pb2 import AttemptReports, HostReports, LogPieces
from skerry_chassis.batching import Batcher
from skerry_chassis.feed import Feed
from skerry_chassis.outages import backoff, report
from skerry_gateway.running_attempts import RunningAttempts

M = TypeVar("M", bound=Message)

SAMPLE_SECONDS = 10
BEATS_PER_SAMPLE = 10
REPORT_BATCH_BYTES = 128 * 2**10
LOG_BATCH_BYTES = 2 * 2**20
# While runs takes no logs, this many large reads wait here, and one small one for each other host.
LARGE_LOG_READS = 16


class Outlet(Generic[M]):
    def __init__(self, name: str, batch_bytes: int) -> None:
        self.feed: Feed[M] = Feed()
        self._name = name
        self._batcher: Batcher[M, None] = Batcher(self._deliver, batch_bytes)

    async def send(self, news: M) -> None:
        """Return once a consumer has committed this, however long that takes."""
        await self._batcher.submit(news, news.ByteSize())

    async def run(self, spacing_seconds: float = 0) -> NoReturn:
        await self._batcher.run(spacing_seconds)

    async def _deliver(self, parts: list[M]) -> list[None]:
        batch = parts[0]
        for part in parts[1:]:
            batch.MergeFrom(part)
        for failures in itertools.count():
            try:
                await self.feed.deliver(batch)
                break
            except OSError as error:
                report(self._name, error)
                await asyncio.sleep(backoff(failures))
        return [None] * len(parts)


class Outlets:
    def __init__(self, sample_seconds: float = SAMPLE_SECONDS) -> None:
        self.sample_seconds = sample_seconds
        # Hosts are sampled on this beat, so that a wake-up and a batch serve many.
        self.sample_beat = sample_seconds / BEATS_PER_SAMPLE
        self.readings: Outlet[Readings] = Outlet("readings", LOG_BATCH_BYTES)
        self.attempts: Outlet[AttemptReports] = Outlet("attempt reports", REPORT_BATCH_BYTES)
        self.hosts: Outlet[HostReports] = Outlet("host reports", REPORT_BATCH_BYTES)
        self.logs: Outlet[LogPieces] = Outlet("logs", LOG_BATCH_BYTES)
        self.running = RunningAttempts()
        self.large_log_reads = asyncio.Semaphore(LARGE_LOG_READS)
