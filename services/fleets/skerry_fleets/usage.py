"""The usage spans that instances and allocations give rise to."""

from datetime import datetime

from skerry.metering.v1.internal_pb2 import Span
from skerry_chassis.times import to_timestamp
from skerry_fleets.model import Allocation, Fleet, Instance, Size

WHOLE_PPB = 10**9
OPENED, CLOSED = 1, 2


def share_ppb(held: Size, whole: Size) -> int:
    """CPU and memory weigh half each. Rounded down, so that shares never sum past one."""
    numerator = held.cpu_milli * whole.memory_bytes + held.memory_bytes * whole.cpu_milli
    return WHOLE_PPB * numerator // (2 * whole.cpu_milli * whole.memory_bytes)


def allocation_span(allocation: Allocation, end_estimated: bool = False) -> Span:
    return Span(
        id=allocation.id,
        version=allocation.span_version,
        start_time=to_timestamp(allocation.start_time),
        end_time=to_timestamp(allocation.end_time),
        end_estimated=end_estimated,
        rate_nanos=allocation.rate_nanos,
        share_ppb=allocation.share_ppb,
        project=allocation.project,
        user=allocation.user_name,
        fleet=allocation.fleet,
        instance_id=allocation.instance_id or "",
        run_id=allocation.run_id or "",
        run_name=allocation.run_name,
    )


def instance_span(fleet: Fleet, instance: Instance, end_time: datetime | None = None) -> Span:
    return Span(
        id=instance.span_id,
        version=CLOSED if end_time else OPENED,
        start_time=to_timestamp(instance.span_start),
        end_time=to_timestamp(end_time),
        rate_nanos=instance.rate_nanos,
        share_ppb=WHOLE_PPB,
        project=fleet.project,
        user=fleet.user_name,
        fleet=fleet.name,
        instance_id=instance.id,
    )
