"""The gateway's connection to one host, made again whenever it breaks."""

import asyncio
from collections.abc import Sequence

from skerry.gateway.v1.internal_pb2 import Command, HostReports, HostState
from skerry_chassis.outages import keep_running
from skerry_gateway.outlets import Outlets
from skerry_gateway.replay import Replay
from skerry_gateway.shim import Shim, printable
from skerry_gateway.transport import Transport

RECONNECT_WAIT_SECONDS = 2


class Link:
    def __init__(self, instance_id: str, transport: Transport, outlets: Outlets) -> None:
        self._instance_id = instance_id
        self._transport = transport
        self._outlets = outlets
        self._shim: Shim | None = None
        self._connected = asyncio.Event()
        self._state = HostState()
        self._state_changed = asyncio.Event()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._report_state())
            await keep_running(f"host {self._instance_id}", self._connect)

    async def send(self, commands: Sequence[Command]) -> dict[str, str]:
        """Returns why commands did not arrive, by attempt."""
        error = self._state.unreachable or "The gateway is connecting to the host."
        try:
            if not self._state.unreachable:
                await asyncio.wait_for(self._connected.wait(), RECONNECT_WAIT_SECONDS)
            if self._shim:
                return await self._shim.send(commands)
        except OSError as failure:
            error = printable(str(failure)) or error
        return {command.attempt_id: error for command in commands}

    async def _connect(self) -> None:
        shim = Shim(self._instance_id, self._transport)
        try:
            await self._greet(shim)
            self._shim = shim
            self._connected.set()
            await Replay(shim, self._outlets).run()
        finally:
            self._connected.clear()
            self._shim = None
            shim.close()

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
        if state != self._state:
            self._state = state
            self._state_changed.set()

    async def _report_state(self) -> None:
        while True:
            await self._state_changed.wait()
            self._state_changed.clear()
            await self._outlets.hosts.send(HostReports(hosts=[self._state]))
