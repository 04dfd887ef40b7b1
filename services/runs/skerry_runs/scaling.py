"""How many replicas a service should have."""

import math
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Final

from skerry.gateway.v1.routes_pb2 import Load
from skerry.runs.v1.spec_pb2 import SCALING_METRIC_RPS, RunSpec
from skerry_runs.model import Service

DEFAULT_WINDOW_SECONDS: Final = 60
DEFAULT_UP_DELAY: Final = timedelta(minutes=5)
DEFAULT_DOWN_DELAY: Final = timedelta(minutes=10)
_BEYOND_ANY_MAXIMUM: Final = 10_000


def bounds(spec: RunSpec) -> tuple[int, int]:
    return (spec.replicas.min, spec.replicas.max) if spec.HasField("replicas") else (1, 1)


def window_seconds(spec: RunSpec) -> int:
    return spec.scaling.window.seconds or DEFAULT_WINDOW_SECONDS if spec.HasField("scaling") else 0


def with_load(service: Service, load: Load) -> Service:
    if not service.scaling_target:
        return service
    amount = load.rps if service.scaling_metric == SCALING_METRIC_RPS else load.concurrency
    demand = min(_BEYOND_ANY_MAXIMUM, math.ceil(round(amount / service.scaling_target, 6)))
    # What the gateway did not see may have been load.
    return replace(service, demand=max(demand, int(load.in_use), service.demand * load.partial))


def scaled(service: Service, spec: RunSpec, now: datetime) -> tuple[Service, datetime | None]:
    """The service with its count, and when that is due to change."""
    least, most = bounds(spec)
    wanted = min(most, max(least, service.demand))
    if wanted == service.desired:
        return service, None
    if service.desired and service.scale_time:
        due = service.scale_time + _delay(spec, is_up=wanted > service.desired)
        if now < due:
            return service, due
    return replace(service, desired=wanted, scale_time=now), None


def _delay(spec: RunSpec, *, is_up: bool) -> timedelta:
    scaling = spec.scaling
    if is_up:
        is_stated = scaling.HasField("scale_up_delay")
        return scaling.scale_up_delay.ToTimedelta() if is_stated else DEFAULT_UP_DELAY
    is_stated = scaling.HasField("scale_down_delay")
    return scaling.scale_down_delay.ToTimedelta() if is_stated else DEFAULT_DOWN_DELAY
