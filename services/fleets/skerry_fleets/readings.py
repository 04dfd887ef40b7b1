"""Passing hosts' samples on to metering, with the runs that they are of."""

from typing import TYPE_CHECKING, NamedTuple

import grpc

from skerry.common.v1.internal_pb2 import Readings
from skerry.fleets.v1.internal_pb2 import AllocationRequest
from skerry.metering.v1.internal_pb2 import RecordReadingsRequest
from skerry_chassis.database import Database
from skerry_chassis.memory import Memory
from skerry_chassis.outages import report
from skerry_fleets import store

if TYPE_CHECKING:
    from skerry.metering.v1.internal_pb2_grpc import ReadingServiceAsyncStub

RECORD_SECONDS = 5


class _Holder(NamedTuple):
    instance_id: str
    run: tuple[str, str, str]  # Its project, ID and name.


class ReadingRelay:
    def __init__(self, database: Database, metering: "ReadingServiceAsyncStub") -> None:
        self._database = database
        self._metering = metering
        self._holders: Memory[_Holder] = Memory()

    async def relay(self, batch: Readings) -> None:
        """While metering is down they are dropped, so that hosts go on watching for idle GPUs."""
        ids = [reading.attempt_id for reading in batch.readings]
        holders, own = await self._holders.recall(ids, self._load), []
        for attempt_id, reading in zip(ids, batch.readings, strict=True):
            if (holder := holders.get(attempt_id)) and holder.instance_id == reading.instance_id:
                reading.project, reading.run_id, reading.run_name = holder.run
                own.append(reading)
        try:
            await self._metering.RecordReadings(
                RecordReadingsRequest(readings=own), timeout=RECORD_SECONDS, wait_for_ready=False
            )
        except grpc.aio.AioRpcError as error:
            report("storing samples, which are dropped", error)

    async def _load(self, ids: list[str]) -> dict[str, _Holder]:
        holders = {}
        for one in await store.allocations_by_id(self._database, ids):
            if one.instance_id:
                run = AllocationRequest.FromString(one.packed_request)
                holders[one.id] = _Holder(one.instance_id, (run.project, run.run_id, run.run_name))
        return holders
