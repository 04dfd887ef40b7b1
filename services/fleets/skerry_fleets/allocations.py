"""Deciding an allocation's next state."""

from datetime import datetime

from skerry.fleets.v1.internal_pb2 import AllocationRequest, Grant
from skerry.gateway.v1.internal_pb2 import AttemptReport
from skerry_chassis.charging import charged_from, charged_until
from skerry_chassis.records import amended
from skerry_chassis.times import to_timestamp
from skerry_fleets.decisions import Place, Wait
from skerry_fleets.demands import held_port
from skerry_fleets.model import Allocation, AllocationPhase
from skerry_fleets.quotes import offer_key
from skerry_fleets.usage import gpu_model, share_ppb


def booked(waiting: Allocation, place: Place, now: datetime) -> Allocation:
    instance, size = place.host.instance, place.share.size
    grant = Grant(
        fleet=place.host.fleet.name,
        instance_id=instance.id,
        instance=instance.name,
        start_time=to_timestamp(now),
        container=place.container,
        whole_host=size == instance.size,
        cpu_milli=size.cpu_milli,
        memory_bytes=size.memory_bytes,
        gpus=place.share.visible_gpus,
        rented=instance.is_rented,
        rate_nanos=instance.rate_nanos,
        share_ppb=share_ppb(size, instance.size),
        backend=instance.offer.backend if instance.offer else "",
        region=instance.offer.region if instance.offer else "",
        gpu_model=gpu_model(instance),
        held_gpu_count=size.gpus,
        address=instance.peer_address,
        offer_key=offer_key(instance.offer) if instance.offer else "",
    )
    return amended(
        waiting.advance(AllocationPhase.HELD),
        instance_id=instance.id,
        packed_grant=grant.SerializeToString(),
        cpu_milli=size.cpu_milli,
        memory_bytes=size.memory_bytes,
        rate_nanos=instance.rate_nanos,
        share_ppb=grant.share_ppb,
        start_time=now,
        span_version=1,
        port=held_port(place.request, place.container),
        spread_key=place.request.spread_key,
    )


def kept_waiting(waiting: Allocation, wait: Wait) -> Allocation:
    if wait.shuns_local and not wait.request.shuns_local:
        request = AllocationRequest.FromString(waiting.packed_request)
        request.shuns_local = True
        waiting = amended(waiting, packed_request=request.SerializeToString())
    return amended(waiting, waiting_reason=wait.reason)


def lost(allocation: Allocation, now: datetime) -> Allocation:
    """It stops accruing cost, and keeps its capacity."""
    if allocation.phase is not AllocationPhase.HELD:
        return allocation
    return amended(
        allocation.advance(AllocationPhase.RELEASING),
        end_time=max(now, allocation.start_time or now),
        end_estimated=True,
        span_version=allocation.span_version + 1,
    )


def reported(allocation: Allocation, report: AttemptReport) -> Allocation:
    """Take in what a host says of the allocation's attempt."""
    is_over = allocation.phase is AllocationPhase.RELEASED
    if is_over or allocation.instance_id != report.instance_id or allocation.start_time is None:
        return allocation
    if allocation.phase is AllocationPhase.RELEASING:
        return (
            _confirmed(allocation, allocation.start_time, report)
            if report.HasField("exit")
            else allocation
        )
    start = charged_from(allocation.start_time, report)
    changed = amended(allocation, start_time=start, span_version=allocation.span_version + 1)
    if not report.HasField("exit"):
        return allocation if start == allocation.start_time else changed
    return amended(
        changed.advance(AllocationPhase.RELEASED),
        end_time=charged_until(start, report),
        end_estimated=report.exit.time_estimated,
    )


def _confirmed(allocation: Allocation, start: datetime, report: AttemptReport) -> Allocation:
    """A lost host is back. If the job ended before we gave up on it, that is when its cost ends."""
    released, end = allocation.advance(AllocationPhase.RELEASED), charged_until(start, report)
    if allocation.end_time is None or end >= allocation.end_time:
        return released
    return amended(
        released,
        end_time=end,
        end_estimated=report.exit.time_estimated,
        span_version=allocation.span_version + 1,
    )
