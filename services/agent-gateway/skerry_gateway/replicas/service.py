"""The part of the gateway that makes it one of several."""

import socket
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from skerry.addresses import Address, parse_address
from skerry.gateway.v1.internal_pb2_grpc import add_ReplicaServiceServicer_to_server
from skerry_chassis.listening import as_ip
from skerry_chassis.outages import keep_running
from skerry_chassis.service import Service
from skerry_chassis.settings import setting
from skerry_gateway import host_store
from skerry_gateway.identity.identities import Identities
from skerry_gateway.links import Links
from skerry_gateway.replicas.beacon import Beacon, wait_for
from skerry_gateway.replicas.lease import Lease
from skerry_gateway.replicas.servicer import ReplicaServicer
from skerry_gateway.replicas.sharing import Phase
from skerry_gateway.replicas.siblings import Siblings
from skerry_gateway.traffic import route_store
from skerry_gateway.traffic.routing import Routing

# With the grace that calls get, this stays within the 10 s that Docker allows a stop.
LAME_DUCK_SECONDS = 6
# An Envoy that has outlived the last gateway is serving, before it finds this one.
ENVOY_RECONNECT_SECONDS = 2


def find_siblings(service: Service) -> Siblings | None:
    if not service.is_replica:
        return None
    address = setting("SKERRY_ADVERTISE", _dialable, "") or setting("SKERRY_LISTEN", _own_address)
    return Siblings(Lease(service.database, address), service.dial)


def add_replication(
    service: Service, siblings: Siblings, identities: Identities, links: Links, routing: Routing
) -> None:
    lease = siblings.lease
    due = time.monotonic() + ENVOY_RECONNECT_SECONDS
    lease.has_envoy = lambda: routing.xds.connections > 0 or time.monotonic() < due
    lease.on_change(links.reconsider)

    async def adopt_policy() -> None:
        policy = await identities.policy()
        await service.access.adopt(policy)
        await routing.adopt(policy)

    async def read_news() -> None:
        await links.catch_up()
        await routing.catch_up()
        await adopt_policy()

    async def take_hosts_once_heard() -> None:
        await links.outlets.attempts.feed.has_consumer.wait()
        await links.outlets.hosts.feed.has_consumer.wait()
        await lease.enter(Phase.SERVING)

    async def follow(topic: str, catch_up: Callable[[], Awaitable[None]]) -> None:
        with service.database.signals.subscribe(topic) as changes:
            while True:
                await catch_up()
                await changes.wait()

    async def leave() -> None:
        """The hosts go at once. Envoy is kept current until no load balancer can be using it."""
        await lease.enter(Phase.LEFT)
        if lease.sharing.live and routing.services:
            await wait_for(lambda: not routing.xds.connections, LAME_DUCK_SECONDS)
        if lease.sharing.live:
            lease.has_envoy = lambda: False
            await lease.renew()

    beacon = Beacon(setting("SKERRY_READY_SOCKET", Path), siblings, routing, read_news)
    add_ReplicaServiceServicer_to_server(
        ReplicaServicer(links, lease, adopt_policy), service.server
    )
    if routing.services:
        service.before_ready.append(beacon.warm_up)
    service.before_stop.append(leave)
    service.background(
        lease.keep(),
        beacon.run(),
        take_hosts_once_heard(),
        keep_running("hosts", partial(follow, host_store.TOPIC, links.catch_up)),
        keep_running("routes", partial(follow, route_store.TOPIC, routing.catch_up)),
        keep_running("passing policies on", partial(siblings.pass_policies_on, identities)),
    )


def _dialable(text: str) -> str:
    if not text:
        return ""
    host, port = parse_address(text)
    if (ip := as_ip(host)) and ip.is_unspecified:
        raise ValueError(f"other gateways cannot call {host}; give this machine's own address")
    return str(Address(host, port))


def _own_address(listen: str) -> str:
    host, port = parse_address(listen)
    is_any = (ip := as_ip(host)) and ip.is_unspecified
    return str(Address(socket.gethostname() if is_any else host, port))
