"""Deciding an allocation's next state."""

from dataclasses import replace

from skerry.gateway.v1.internal_pb2 import AttemptReport
from skerry_chassis.charging import charged_from, charged_until
from skerry_fleets.model import Allocation, AllocationPhase


def reported(allocation: Allocation, report: AttemptReport) -> Allocation:
    """Take in what a host says of the allocation's attempt."""
    is_held_there = (
        allocation.phase is AllocationPhase.HELD and allocation.instance_id == report.instance_id
    )
    if not is_held_there or allocation.start_time is None:
        return allocation
    start = charged_from(allocation.start_time, report)
    changed = replace(allocation, start_time=start, span_version=allocation.span_version + 1)
    if report.HasField("exit"):
        return replace(
            changed.advance(AllocationPhase.RELEASED), end_time=charged_until(start, report)
        )
    return allocation if start == allocation.start_time else changed
