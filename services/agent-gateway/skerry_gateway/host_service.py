"""The part of the gateway that reaches hosts."""

import math
from pathlib import Path

from skerry.gateway.v1.internal_pb2_grpc import add_HostServiceServicer_to_server
from skerry_agent import bundle
from skerry_chassis.service import Service
from skerry_chassis.settings import setting
from skerry_gateway.host_servicer import HostServicer
from skerry_gateway.host_store import HostStore
from skerry_gateway.links import Links
from skerry_gateway.outlets import SAMPLE_SECONDS, Outlets
from skerry_gateway.replicas.siblings import Siblings


async def add_hosts(service: Service, siblings: Siblings | None) -> Links:
    outlets = Outlets(setting("SKERRY_METRICS_INTERVAL_SECONDS", _seconds, str(SAMPLE_SECONDS)))
    links = Links(
        HostStore(service.database, service.sealer),
        outlets,
        setting("SKERRY_LOCAL_AGENT_DIR", Path),
        setting("SKERRY_HOST_GRACE_SECONDS", _seconds, "120"),
        siblings.lease.holds if siblings else None,
    )
    add_HostServiceServicer_to_server(HostServicer(links, outlets, siblings), service.server)
    await links.load(bundle.build())
    service.background(links.run(), outlets.attempts.run(), outlets.hosts.run(), outlets.logs.run())
    service.background(outlets.readings.run(spacing_seconds=outlets.sample_beat))
    return links


def _seconds(text: str) -> float:
    if not 0 <= (seconds := float(text)) < math.inf:
        raise ValueError("it must be a number of seconds, 0 or more")
    return seconds
