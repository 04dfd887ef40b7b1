"""The hosts that the gateway stays connected to. It stores them, and so starts without fleets."""

import asyncio
from collections.abc import Sequence
from typing import NoReturn

from sqlalchemy import delete, select

from skerry.gateway.v1.internal_pb2 import HostAccess
from skerry_chassis.bulk import among
from skerry_chassis.database import Database
from skerry_chassis.sealing import Sealer
from skerry_gateway.link import Link
from skerry_gateway.outlets import Outlets
from skerry_gateway.running_attempts import RunningAttempt
from skerry_gateway.shim import Shim
from skerry_gateway.tables import hosts
from skerry_gateway.transport import HostError, Streams, Transport


class Links:
    def __init__(
        self, database: Database, sealer: Sealer, outlets: Outlets, local: Transport
    ) -> None:
        self._database = database
        self._sealer = sealer
        self._outlets = outlets
        self._local = local
        self._links: dict[str, Link] = {}
        self._changed = asyncio.Event()

    async def load(self) -> None:
        for instance_id, sealed in await self._database.execute(select(hosts)):
            self._add(HostAccess.FromString(self._sealer.open(sealed, instance_id)))

    async def update(self, connect: Sequence[HostAccess], disconnect: Sequence[str]) -> None:
        rows = [
            {
                "instance_id": host.instance_id,
                "sealed_access": self._sealer.seal(host.SerializeToString(), host.instance_id),
            }
            for host in connect
        ]
        async with self._database.transaction() as tx:
            tx.insert_unknown(hosts, rows)
            gone = delete(hosts).where(among(hosts.c.instance_id, "ids"))
            await tx.execute(gone, {"ids": list(disconnect)})
        for host in connect:
            self._add(host)
        for instance_id in disconnect:
            self._links.pop(instance_id, None)
            self._changed.set()

    def remove(self, instance_ids: Sequence[str]) -> None:
        for instance_id in self._links.keys() & instance_ids:
            self._links[instance_id].leaving.set()

    async def shim(self, instance_id: str) -> Shim:
        if instance_id not in self._links:
            raise HostError("The gateway does not know the host.")
        return await self._links[instance_id].shim()

    def find_attempt(
        self, project: str, run_name: str, replica: int = 0, node: int = 0
    ) -> RunningAttempt | None:
        return self._outlets.running.find((project, run_name, replica, node))

    async def open_session(self, attempt: RunningAttempt) -> Streams:
        if attempt.instance_id not in self._links:
            raise HostError("The gateway does not know the host.")
        return await self._links[attempt.instance_id].open_session(attempt.attempt_id)

    async def run(self) -> NoReturn:
        running: dict[Link, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._changed.wait()
                self._changed.clear()
                wanted = set(self._links.values())
                for link in wanted - running.keys():
                    running[link] = tasks.create_task(link.run())
                for link in running.keys() - wanted:
                    running.pop(link).cancel()

    def _add(self, host: HostAccess) -> None:
        if host.instance_id not in self._links or self._links[host.instance_id].leaving.is_set():
            self._links[host.instance_id] = Link(
                host.instance_id, host.version, self._local, self._outlets
            )
            self._changed.set()
