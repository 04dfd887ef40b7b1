"""Which gateway holds which host, and whose Envoy a rollout waits for.

Every replica works this out for itself, from the leases. While two disagree, both or neither may
be connected to a host. That delays work at worst, since a host takes each command once.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

LEASE_SECONDS = 5.0
# A gateway's Envoy outlives it with the last routes, and a load balancer needs time to notice.
ROUTING_SECONDS = 10.0


class Phase(StrEnum):
    # Runs and fleets have yet to find it, so what its hosts said would reach nobody.
    JOINING = "joining"
    SERVING = "serving"
    LEFT = "left"


class Member(NamedTuple):
    address: str
    phase: Phase
    has_envoy: bool
    silent_seconds: float


@dataclass(frozen=True)
class Sharing:
    live: frozenset[str] = frozenset()
    holders: frozenset[str] = frozenset()
    routers: frozenset[str] = frozenset()

    @classmethod
    def among(cls, members: Iterable[Member]) -> "Sharing":
        recent = [one for one in members if one.silent_seconds < ROUTING_SECONDS]
        live = [
            one for one in recent if one.silent_seconds < LEASE_SECONDS and one.phase != Phase.LEFT
        ]
        serving = [one for one in live if one.phase == Phase.SERVING]
        return cls(
            live=frozenset(one.address for one in live),
            holders=frozenset(one.address for one in serving or live),
            routers=frozenset(one.address for one in recent if one.has_envoy),
        )

    def holder_of(self, instance_id: str) -> str | None:
        """By rendezvous hashing, so that a gateway which comes or goes moves only its own."""

        def rank(address: str) -> bytes:
            return hashlib.sha256(f"{address} {instance_id}".encode()).digest()

        return max(self.holders, key=rank, default=None)


def was_left_behind(silent_seconds: float, others: Iterable[Member]) -> bool:
    """After an outage of the database the first to return was not, so that one stays ready."""
    went_on = Sharing.among(one for one in others if one.has_envoy).live
    return silent_seconds >= ROUTING_SECONDS and bool(went_on)
