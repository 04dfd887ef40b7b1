"""The public FleetService."""

from collections.abc import Sequence

import grpc

from skerry.common.v1.resources_pb2 import CpuArch
from skerry.fleets.v1 import fleets_pb2 as api
from skerry.fleets.v1.fleets_pb2_grpc import FleetServiceServicer
from skerry.money import format_usd
from skerry_chassis.database import Database
from skerry_chassis.errors import ApiError, quoted
from skerry_chassis.ids import is_name
from skerry_chassis.paging import Page
from skerry_chassis.times import to_timestamp
from skerry_fleets import store
from skerry_fleets.model import Fleet, Host, InstancePhase, Size
from skerry_fleets.placement import GB


class FleetServicer(FleetServiceServicer):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def GetFleet(self, request: api.GetFleetRequest, context: object) -> api.Fleet:
        name = request.name.lower()
        fleet = (
            await store.find_fleet(self._database, request.project, name) if is_name(name) else None
        )
        if fleet is None:
            message = (
                f"Project {request.project} has no fleet {quoted(request.name)}. "
                "`skerry fleet list` shows its fleets."
            )
            raise ApiError(grpc.StatusCode.NOT_FOUND, "FLEET_NOT_FOUND", message)
        return (await self._show([fleet]))[0]

    async def ListFleets(
        self, request: api.ListFleetsRequest, context: object
    ) -> api.ListFleetsResponse:
        page = Page(request, "", request.project)
        found = await store.list_fleets(self._database, request.project, page.after, page.fetch)
        fleets, token = page.cut(found, lambda fleet: fleet.name)
        return api.ListFleetsResponse(fleets=await self._show(fleets), next_page_token=token)

    async def _show(self, fleets: Sequence[Fleet]) -> list[api.Fleet]:
        shown = {
            fleet.id: api.Fleet(
                id=fleet.id,
                name=fleet.name,
                project=fleet.project,
                user=fleet.user_name,
                create_time=to_timestamp(fleet.create_time),
            )
            for fleet in fleets
        }
        for host in await store.hosts_of_fleets(self._database, list(shown)):
            shown[host.fleet.id].instances.append(_instance(host))
        return list(shown.values())


def _instance(host: Host) -> api.Instance:
    instance = host.instance
    status = instance.phase.name
    if instance.phase is InstancePhase.READY:
        status = "BUSY" if host.job_count else "IDLE"
    return api.Instance(
        id=instance.id,
        name=instance.name,
        status=api.InstanceStatus.Value(f"INSTANCE_STATUS_{status}"),
        message=instance.message,
        price_usd=format_usd(instance.rate_nanos),
        hostname=instance.hostname,
        cpu_arch=CpuArch.ValueType(instance.cpu_arch),
        total=_capacity(instance.size),
        allocated=_capacity(host.held),
        job_count=host.job_count,
    )


def _capacity(size: Size) -> api.Capacity:
    return api.Capacity(cpus=size.cpu_milli / 1000, memory_gb=size.memory_bytes / GB)
