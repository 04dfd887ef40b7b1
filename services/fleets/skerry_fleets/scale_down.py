"""Deciding which of a fleet's rented machines to give back, and when."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Final

from skerry_fleets.model import ARRIVING, LEAVING, Fleet, Host, InstancePhase
from skerry_fleets.suitability import defect

DEFAULT_IDLE: Final = timedelta(days=3)
# While requests wait, the scheduler gets this long to use a machine, whatever its idle limit.
FIRST_REFUSAL: Final = timedelta(seconds=10)
LONGEST_ARRIVAL: Final = timedelta(minutes=20)
UNHEALTHY_IDLE: Final = timedelta(minutes=10)


@dataclass(frozen=True)
class Release:
    host: Host
    time: datetime
    why: str


def staying(hosts: Sequence[Host]) -> list[Host]:
    return [host for host in hosts if host.instance.phase not in LEAVING]


def releases(fleet: Fleet, hosts: Sequence[Host], *, any_waiting: bool = False) -> list[Release]:
    """The machines that go if they stay idle. Only those that work count toward the minimum."""
    working, idle, unhealthy = 0, [], []
    assembled = _assembly_time(hosts) if any_waiting and fleet.is_cluster else None
    for host in hosts:
        instance = host.instance
        if not instance.is_rented or instance.phase is not InstancePhase.READY:
            continue
        since, flaw = instance.idle_since or instance.since, defect(instance)
        working += not flaw
        if host.job_count:
            continue
        limit = _idle_limit(fleet, instance.idle_seconds)
        if limit is not None and any_waiting:
            limit = max(limit, FIRST_REFUSAL)
        if flaw:
            unhealthy.append(Release(host, since + UNHEALTHY_IDLE, f"It took no work. {flaw}"))
        elif limit is not None:
            idle.append(
                Release(
                    host,
                    max(since + limit, assembled or since),
                    "It was idle for its `idle_duration`.",
                )
            )
    idle.sort(key=lambda one: (one.time, -one.host.instance.rate_nanos, one.host.instance.id))
    return [*unhealthy, *idle[: max(0, working - fleet.min_nodes)]]


def all_unused(hosts: Sequence[Host], now: datetime, why: str) -> list[Release]:
    """Also those of the minimum, and those that are on their way."""
    unused = [host for host in staying(hosts) if host.instance.is_rented and not host.job_count]
    return [Release(host, now, why) for host in unused]


def _assembly_time(hosts: Sequence[Host]) -> datetime | None:
    """A task's first machines are idle only because its last has yet to come."""
    return max(
        (
            host.instance.since
            + (LONGEST_ARRIVAL if host.instance.phase in ARRIVING else FIRST_REFUSAL)
            for host in staying(hosts)
        ),
        default=None,
    )


def beyond_maximum(fleet: Fleet, hosts: Sequence[Host]) -> list[Host]:
    """What a lowered `nodes.max` has no room for: those that would be missed least."""
    if fleet.max_nodes is None:
        return []
    return sorted(staying(hosts), key=_worth, reverse=True)[fleet.max_nodes :]


def _worth(host: Host) -> tuple[int, bool, bool, int, str]:
    instance = host.instance
    is_ready, exists = instance.phase is InstancePhase.READY, instance.span_start is not None
    return host.job_count, is_ready, exists, -instance.rate_nanos, instance.id


def _idle_limit(fleet: Fleet, run_seconds: float | None) -> timedelta | None:
    """The shorter of the fleet's and that of the run that the machine was rented for."""
    limits = [] if run_seconds is None else [timedelta(seconds=run_seconds)]
    if not fleet.template.HasField("idle_duration"):
        limits.append(DEFAULT_IDLE)
    elif fleet.template.idle_duration.seconds >= 0:
        limits.append(fleet.template.idle_duration.ToTimedelta())
    return min(limits, default=None)
