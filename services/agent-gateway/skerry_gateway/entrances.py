"""How the SSH front door gets into jobs, where one gateway holds every host."""

import time

from skerry_gateway.links import Links
from skerry_gateway.running_attempts import Job, RunningAttempt
from skerry_gateway.transport import Streams

# Hosts that a gateway has only just got may not have listed their attempts yet.
SETTLING_SECONDS = 5


class Entrances:
    def __init__(self, links: Links) -> None:
        self._links = links
        self._start_time = time.monotonic()

    async def find(self, job: Job) -> tuple[RunningAttempt | None, bool]:
        """The job's attempt, and if there is none, whether it is worth asking again."""
        is_settling = time.monotonic() < self._start_time + SETTLING_SECONDS
        return self._links.outlets.running.find(job), is_settling

    async def open_session(self, attempt: RunningAttempt) -> Streams:
        return await self._links.link(attempt.instance_id).open_session(attempt.attempt_id)
