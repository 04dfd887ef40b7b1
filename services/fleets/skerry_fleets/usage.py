"""The usage spans that instances and allocations give rise to."""

from datetime import datetime
from fractions import Fraction
from functools import lru_cache

from skerry.fleets.v1.internal_pb2 import AllocationRequest, Grant
from skerry.metering.v1.internal_pb2 import Span
from skerry_chassis.charging import WHOLE_PPB
from skerry_chassis.times import to_timestamp
from skerry_fleets.model import Allocation, Fleet, Instance
from skerry_spec.fitting import Size

OPENED, CLOSED = 1, 2


@lru_cache(maxsize=1024)
def share_ppb(held: Size, whole: Size) -> int:
    """GPUs, CPU and memory weigh 80:10:10, or 50:50 with no GPUs.

    It is rounded down, so that shares never sum past one.
    """
    share = (
        Fraction(held.cpu_milli, whole.cpu_milli) + Fraction(held.memory_bytes, whole.memory_bytes)
    ) / 2
    if whole.gpus:
        share = (4 * Fraction(held.gpus, whole.gpus) + share) / 5
    return int(WHOLE_PPB * share)


def allocation_span(allocation: Allocation) -> Span:
    request = AllocationRequest.FromString(allocation.packed_request)
    grant = Grant.FromString(allocation.packed_grant)
    return Span(
        id=allocation.id,
        version=allocation.span_version,
        start_time=to_timestamp(allocation.start_time),
        end_time=to_timestamp(allocation.end_time),
        end_estimated=allocation.end_estimated,
        rate_nanos=allocation.rate_nanos,
        share_ppb=allocation.share_ppb,
        project=request.project,
        user=request.user,
        fleet=grant.fleet,
        instance_id=grant.instance_id,
        run_id=request.run_id,
        run_name=request.run_name,
        backend=grant.backend,
        region=grant.region,
        instance=grant.instance,
        gpu_model=grant.gpu_model,
        gpu_count=grant.held_gpu_count,
        tags=request.tags,
    )


def instance_span(
    fleet: Fleet,
    instance: Instance,
    end_time: datetime | None = None,
    *,
    is_estimated: bool = False,
) -> Span:
    offer = instance.offer
    return Span(
        id=instance.span_id or "",
        version=CLOSED if end_time else OPENED,
        start_time=to_timestamp(instance.span_start),
        end_time=to_timestamp(end_time),
        rate_nanos=instance.rate_nanos,
        share_ppb=WHOLE_PPB,
        project=fleet.project,
        user=fleet.user_name,
        fleet=fleet.name,
        instance_id=instance.id,
        end_estimated=is_estimated,
        backend=offer.backend if offer else "",
        region=offer.region if offer else "",
        instance=instance.name,
        gpu_model=gpu_model(instance),
        tags=instance.tags,
    )


def gpu_model(instance: Instance) -> str:
    if offer := instance.offer:
        return offer.gpu_name
    return "+".join(sorted({gpu.name for gpu in instance.facts.gpus}))[:200]
