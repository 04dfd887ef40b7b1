"""How the SSH front door gets into jobs on any gateway's hosts.

Sessions get a connection to the host of their own, so that they outlast the host's move to
another gateway.
"""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field

from skerry.gateway.v1.internal_pb2 import AttemptLabels, FindAttemptRequest, FindAttemptResponse
from skerry_gateway.entrances import SETTLING_SECONDS, Entrances
from skerry_gateway.links import Links
from skerry_gateway.replicas.siblings import Siblings
from skerry_gateway.running_attempts import Job, RunningAttempt
from skerry_gateway.transport import HostError, Streams, Transport


def find_here(links: Links, labels: AttemptLabels) -> FindAttemptResponse:
    job, running = (
        (labels.project, labels.run_name, labels.replica, labels.node),
        links.outlets.running,
    )
    attempt = running.find(job)
    if attempt is None or not links.is_linked(attempt.instance_id):
        return FindAttemptResponse()
    return FindAttemptResponse(
        attempt_id=attempt.attempt_id,
        instance_id=attempt.instance_id,
        start_micros=running.start_time(job, attempt),
        socket=links.link(attempt.instance_id).session_socket(attempt.attempt_id),
    )


@dataclass
class _Visit:
    transport: Transport | None = None
    sessions: int = 0
    connecting: asyncio.Lock = field(default_factory=asyncio.Lock)


class SharedEntrances(Entrances):
    def __init__(self, links: Links, siblings: Siblings) -> None:
        super().__init__(links)
        self._siblings = siblings
        self._visits: dict[str, _Visit] = {}
        self._watchers: set[asyncio.Task[None]] = set()

    async def find(self, job: Job) -> tuple[RunningAttempt | None, bool]:
        labels = AttemptLabels(project=job[0], run_name=job[1], replica=job[2], node=job[3])
        answers = await self._siblings.find_attempt(FindAttemptRequest(job=labels))
        found = [one for one in (*answers, find_here(self._links, labels)) if one and one.socket]
        if found:
            latest = max(found, key=lambda one: one.start_micros)
            return RunningAttempt(
                latest.instance_id, latest.attempt_id, False, latest.socket
            ), False
        has_just_moved = time.monotonic() < self._siblings.lease.change_time + SETTLING_SECONDS
        return None, has_just_moved or None in answers

    async def open_session(self, attempt: RunningAttempt) -> Streams:
        instance_id = attempt.instance_id
        visit = self._visits.setdefault(instance_id, _Visit())
        visit.sessions += 1
        try:
            reader, writer = await (await self._connect(instance_id, visit)).open(attempt.socket)
        except BaseException:
            self._leave(instance_id)
            raise
        self._watchers.add(watcher := asyncio.create_task(self._await_end(instance_id, writer)))
        watcher.add_done_callback(self._watchers.discard)
        return reader, writer

    async def _connect(self, instance_id: str, visit: _Visit) -> Transport:
        async with visit.connecting:
            if visit.transport is None:
                transport = await self._links.new_transport(instance_id)
                try:
                    await transport.connect()
                except BaseException:
                    transport.close()
                    raise
                visit.transport = transport
            return visit.transport

    async def _await_end(self, instance_id: str, writer: asyncio.StreamWriter) -> None:
        try:
            with contextlib.suppress(HostError):
                await writer.wait_closed()
        finally:
            self._leave(instance_id)

    def _leave(self, instance_id: str) -> None:
        visit = self._visits[instance_id]
        visit.sessions -= 1
        if not visit.sessions:
            del self._visits[instance_id]
            if visit.transport:
                visit.transport.close()
