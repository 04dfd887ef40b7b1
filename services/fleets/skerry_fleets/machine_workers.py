"""The workers that call backends."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from skerry_chassis.backends import BackendSettings
from skerry_chassis.database import Database
from skerry_chassis.work import ParallelWorker, Worker
from skerry_fleets import store
from skerry_fleets.backend_health import Health
from skerry_fleets.backends.opening import open_backends
from skerry_fleets.backends.unconfigured import UnconfiguredBackend
from skerry_fleets.provisioner import Provisioner
from skerry_fleets.queues import SWEEPS, machines_queue
from skerry_fleets.sweeper import Sweeper
from skerry_fleets.vault import Vault

if TYPE_CHECKING:
    from skerry.offers.v1.internal_pb2_grpc import MatchServiceAsyncStub

# Their own, so that hundreds of machines leave the API and the scheduler theirs.
CONNECTIONS = 3


async def machine_workers(
    database: Database,
    vault: Vault,
    settings: Sequence[BackendSettings],
    marks: "MatchServiceAsyncStub",
) -> list[Worker]:
    in_use = {host.instance.backend for host in await store.rented_hosts(database)}
    if not settings and not in_use:
        return []
    renter = await vault.renter()
    configured = open_backends(settings, renter.installation)
    backends = {**{name: UnconfiguredBackend(name) for name in in_use}, **configured}
    async with database.transaction() as tx:
        for name in backends:
            tx.wake(SWEEPS, name)
    pool = database.separate_pool(CONNECTIONS)
    health = Health(pool)
    await health.begin(backends)
    workers: list[Worker] = [ParallelWorker(pool, SWEEPS, Sweeper(pool, backends, health).sweep)]
    limits = {one.name: one.projects for one in settings}
    for name, backend in backends.items():
        provisioner = Provisioner(pool, vault, renter, backend, marks, health, limits.get(name, ()))
        workers.append(ParallelWorker(pool, machines_queue(name), provisioner.provision))
    return workers
