"""Moving instances on, and telling the gateway what each needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from skerry.gateway.v1.internal_pb2 import Command, SendCommandsRequest, Stop, UpdateHostsRequest
from skerry_chassis.database import Database
from skerry_chassis.times import utc_now
from skerry_chassis.work import Batch
from skerry_fleets import instances, store
from skerry_fleets.bookkeeping import commit_instance
from skerry_fleets.deadlines import deadline
from skerry_fleets.model import LINKED, AllocationPhase, Instance, InstancePhase
from skerry_fleets.queues import fleet_topic
from skerry_fleets.vault import Vault

if TYPE_CHECKING:
    from skerry.gateway.v1.internal_pb2_grpc import HostServiceAsyncStub

# A removal or a stop is asked for until the host confirms it, since a gateway may restart.
ASK_AGAIN_SECONDS = 5


@dataclass(frozen=True)
class Reconciler:
    database: Database
    vault: Vault
    gateway: "HostServiceAsyncStub"

    async def reconcile(self, batch: Batch) -> None:
        current = await self._progress(batch.keys)
        by_phase = {
            phase: [one.id for one in current if one.phase is phase] for phase in InstancePhase
        }
        if gone := [one for one in current if one.phase is InstancePhase.TERMINATED]:
            await self._bury(gone)
        live = [one for one in current if one.phase in LINKED]
        request = UpdateHostsRequest(
            connect=await self.vault.access(live),
            remove=by_phase[InstancePhase.TERMINATING],
            disconnect=[*by_phase[InstancePhase.DELETING], *by_phase[InstancePhase.TERMINATED]],
        )
        if request.ByteSize():
            await self.gateway.UpdateHosts(request)
        unconfirmed = {*request.remove, *await self._stop_lost_attempts(live)}
        deadlines = {one.id: deadline(one) for one in live if not one.is_rented}
        for item in batch.items:
            if item.key in unconfirmed:
                item.revisit(ASK_AGAIN_SECONDS)
            elif due := deadlines.get(item.key):
                item.revisit((due - utc_now()).total_seconds())

    async def _progress(self, ids: Sequence[str]) -> list[Instance]:
        current = []
        async with self.database.transaction() as tx:
            await store.lock_capacity(tx)
            now = utc_now()
            for host in await store.hosts_by_id(tx, ids):
                current.append(instances.progress(host, now))
                commit_instance(tx, host.fleet, host.instance, current[-1], now)
        return current

    async def _bury(self, gone: Sequence[Instance]) -> None:
        async with self.database.transaction() as tx:
            await store.lock_capacity(tx)
            self.vault.forget_access(tx, gone)
            for fleet_id in await store.delete_emptied_fleets(tx, [one.fleet_id for one in gone]):
                self.vault.forget_spec(tx, fleet_id)
                tx.announce([fleet_topic(fleet_id)])

    async def _stop_lost_attempts(self, live: Sequence[Instance]) -> set[str]:
        """They have ended for us, so they get no grace. Returns the hosts that have any."""
        held = await store.allocations_on(self.database, [one.id for one in live if one.reachable])
        commands = [
            Command(instance_id=one.instance_id or "", attempt_id=one.id, stop=Stop(abort=True))
            for one in held
            if one.phase is AllocationPhase.RELEASING
        ]
        if commands:
            await self.gateway.SendCommands(SendCommandsRequest(commands=commands))
        return {command.instance_id for command in commands}
