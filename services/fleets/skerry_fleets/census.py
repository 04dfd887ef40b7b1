"""Counts of hosts and GPUs, for Prometheus and for the summary of a restore."""

from dataclasses import dataclass

from skerry_chassis.database import Database
from skerry_chassis.metrics import Gauge
from skerry_fleets import store
from skerry_fleets.model import LOCAL
from skerry_fleets.usage import gpu_model
from skerry_fleets.views import status_of


@dataclass(frozen=True)
class RemoteHosts:
    own: int
    rented: int


async def remote_hosts(database: Database) -> RemoteHosts:
    hosts = await store.live_hosts(database)
    rented = [host.instance.is_rented for host in hosts if host.fleet.name != LOCAL]
    return RemoteHosts(own=rented.count(False), rented=rented.count(True))


async def count_hosts(database: Database) -> list[Gauge]:
    hosts = Gauge("skerry_hosts", "Instances that exist.", ("project", "backend", "state"))
    gpus = Gauge("skerry_gpus", "GPUs of the instances that have enrolled.", ("project", "model"))
    in_use = Gauge("skerry_gpus_in_use", "GPUs that attempts hold.", ("project", "model"))
    for host in await store.live_hosts(database):
        project, instance = host.fleet.project, host.instance
        backend = instance.backend if instance.is_rented else "(own)"
        hosts.add(1, project, backend, status_of(host).lower())
        if instance.has_enrolled and (count := instance.size.gpus):
            gpus.add(count, project, model := gpu_model(instance))
            in_use.add(len(host.held_gpus), project, model)
    return [hosts, gpus, in_use]
