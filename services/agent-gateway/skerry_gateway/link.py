"""The gateway's connection to one host, made again whenever it breaks."""

import asyncio
import contextlib

from skerry.gateway.v1.internal_pb2 import HostReports, HostState
from skerry_chassis.outages import keep_running
from skerry_gateway.outlets import Outlets
from skerry_gateway.replay import Replay
from skerry_gateway.running_attempts import RunningAttempt
from skerry_gateway.shim import News, Shim
from skerry_gateway.transport import HostError, Streams, Transport, printable

RECONNECT_WAIT_SECONDS = 2


class Link:
    def __init__(
        self, instance_id: str, version: int, transport: Transport, outlets: Outlets
    ) -> None:
        self._instance_id = instance_id
        self._version = version
        self._transport = transport
        self._outlets = outlets
        self._shim: Shim | None = None
        self._connected = asyncio.Event()
        self._state = HostState()
        self._state_changed = asyncio.Event()
        self.leaving = asyncio.Event()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._report_state())
            await keep_running(f"host {self._instance_id}", self._connect)

    async def shim(self) -> Shim:
        """Wait a moment for a connection that is being made again."""
        if not self._connected.is_set() and not self._state.unreachable:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._connected.wait(), RECONNECT_WAIT_SECONDS)
        if self._shim is None:
            raise HostError(self._state.unreachable or "The gateway is connecting to the host.")
        return self._shim

    async def open_session(self, attempt_id: str) -> Streams:
        try:
            return await self._transport.open(f"attempts/{attempt_id}/session.sock")
        except OSError as error:
            raise HostError(f"The job takes no session: {error}") from error

    def _note(self, news: News) -> None:
        if news.facts:
            self._set_state(HostState(instance_id=self._instance_id, connected=news.facts))
        for entry in news.entries:
            attempt = RunningAttempt(self._instance_id, entry.report.attempt_id, True)
            if entry.running_as:
                started = entry.report.start_time.ToMicroseconds()
                self._outlets.running.add(attempt, entry.running_as, started)
            else:
                self._outlets.running.discard(attempt)

    async def _connect(self) -> None:
        shim = Shim(self._instance_id, self._transport, {})
        try:
            await self._greet(shim)
            self._shim = shim
            self._connected.set()
            await self._replay(Replay(shim, self._outlets, self._note))
        finally:
            self._connected.clear()
            self._shim = None
            shim.close()

    async def _replay(self, replay: Replay) -> None:
        removal = asyncio.create_task(self._report_removal(replay))
        try:
            await replay.run()
        finally:
            removal.cancel()

    async def _report_removal(self, replay: Replay) -> None:
        await self.leaving.wait()
        await replay.empty.wait()
        self._set_state(HostState(instance_id=self._instance_id, removed=True))

    async def _greet(self, shim: Shim) -> None:
        """A broken connection is no news; only failing to make a new one is."""
        try:
            await self._transport.start_agent()
            self._set_state(HostState(instance_id=self._instance_id, connected=await shim.facts()))
        except Exception as error:
            reason = printable(str(error)) or "The agent did not answer in time."
            self._set_state(HostState(instance_id=self._instance_id, unreachable=reason))
            raise

    def _set_state(self, state: HostState) -> None:
        state.version = self._version
        if state != self._state:
            self._state = state
            self._state_changed.set()

    async def _report_state(self) -> None:
        while True:
            await self._state_changed.wait()
            self._state_changed.clear()
            await self._outlets.hosts.send(HostReports(hosts=[self._state]))
