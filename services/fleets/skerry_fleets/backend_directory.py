"""Backends as the API shows them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from skerry.fleets.v1 import fleets_pb2 as api
from skerry.offers.v1.offers_pb2 import CatalogStatus
from skerry_chassis.backends import BackendSettings
from skerry_chassis.database import Database
from skerry_chassis.times import to_timestamp
from skerry_fleets import store
from skerry_fleets.backend_health import Health, Record
from skerry_fleets.market import Market


@dataclass(frozen=True)
class BackendDirectory:
    database: Database
    settings: Sequence[BackendSettings]
    market: Market

    async def list(self, project: str) -> Sequence[api.Backend]:
        catalogs = {one.backend: one for one in await self.market.catalogs()}
        records = await Health(self.database).records()
        hosts = await store.hosts_of_projects(self.database, {project})
        counts = Counter(host.instance.backend for host in hosts if host.instance.is_rented)
        shown = []
        for one in self.settings:
            if not one.is_open_to(project) and not counts[one.name]:
                continue
            record, catalog = records.get(one.name, Record(one.name)), catalogs.get(one.name)
            health, message = _judge(record if one.launches else Record(one.name, ""), catalog)
            if not one.is_open_to(project):
                closed = f"It is closed to project {project}, which only has machines left there."
                message = f"{closed} {message}".strip()
            shown.append(
                api.Backend(
                    name=one.name,
                    type=one.type,
                    regions=one.regions,
                    health=health,
                    message=message,
                    catalog=catalog,
                    last_error=record.last_error,
                    last_error_time=to_timestamp(record.last_error_time),
                    instance_count=counts[one.name],
                )
            )
        return shown


def _judge(
    record: Record, catalog: CatalogStatus | None
) -> tuple[api.BackendHealth.ValueType, str]:
    if problem := record.listing_error or record.denial:
        return api.BACKEND_HEALTH_FAILING, problem
    if catalog is None:
        return api.BACKEND_HEALTH_UNKNOWN, "The offers service does not answer. See its log."
    if not catalog.offer_count:
        return api.BACKEND_HEALTH_FAILING, f"It has no offer. {catalog.error}"
    if record.listing_error is None:
        return api.BACKEND_HEALTH_UNKNOWN, "Its provider has yet to answer."
    if problem := catalog.error or catalog.stock_error:
        return api.BACKEND_HEALTH_DEGRADED, problem
    return api.BACKEND_HEALTH_HEALTHY, ""
