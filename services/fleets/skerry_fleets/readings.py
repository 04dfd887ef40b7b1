"""Passing hosts' samples on to metering, with the runs that they are of."""

from typing import TYPE_CHECKING

import grpc

from skerry.common.v1.internal_pb2 import Readings
from skerry.fleets.v1.internal_pb2 import AllocationRequest
from skerry.metering.v1.internal_pb2 import RecordReadingsRequest
from skerry_chassis.database import Database
from skerry_chassis.outages import report
from skerry_fleets import store

if TYPE_CHECKING:
    from skerry.metering.v1.internal_pb2_grpc import ReadingServiceAsyncStub

RECORD_SECONDS = 5


async def relay_readings(
    database: Database, metering: "ReadingServiceAsyncStub", batch: Readings
) -> None:
    """While metering is down they are dropped, so that hosts go on watching for idle GPUs."""
    ids = [reading.attempt_id for reading in batch.readings]
    held = {(one.id, one.instance_id): one for one in await store.allocations_by_id(database, ids)}
    request = RecordReadingsRequest()
    for reading in batch.readings:
        if allocation := held.get((reading.attempt_id, reading.instance_id)):
            run = AllocationRequest.FromString(allocation.packed_request)
            reading.project, reading.run_id, reading.run_name = (
                run.project,
                run.run_id,
                run.run_name,
            )
            request.readings.append(reading)
    try:
        await metering.RecordReadings(request, timeout=RECORD_SECONDS, wait_for_ready=False)
    except grpc.aio.AioRpcError as error:
        report("storing samples, which are dropped", error)
