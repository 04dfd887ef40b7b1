"""Fleets, instances and allocations, and their lifecycles."""

import json
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto
from functools import lru_cache
from ipaddress import ip_address, ip_network
from typing import Final

from skerry.fleets.v1.spec_pb2 import PLACEMENT_CLUSTER, FleetSpec
from skerry.gateway.v1.internal_pb2 import HostFacts
from skerry.offers.v1.offers_pb2 import Offer
from skerry_chassis.lifecycle import Lifecycle
from skerry_chassis.records import amended
from skerry_spec.fitting import GB, SHARED, Size

LOCAL: Final = "local"
# The farewells of machines that we did not choose to give back.
TAKEN_BACK: Final = "Its provider has stopped it, or taken it back."
VANISHED: Final = "Its provider no longer has it."
_NOTHING: Final = Size()

_parse_facts = lru_cache(maxsize=4096)(HostFacts.FromString)
_parse_offer = lru_cache(maxsize=4096)(Offer.FromString)
_parse_template = lru_cache(maxsize=1024)(FleetSpec.FromString)


@dataclass(frozen=True)
class Fleet:
    id: str
    project: str
    name: str
    user_name: str
    create_time: datetime
    deleting: bool = False
    delete_time: datetime | None = None
    # Its spec without `ssh_config` and `env`, so that it holds no secret.
    packed_template: bytes = b""
    min_nodes: int = 0  # As in the template, where queries cannot see it.
    # How many of `nodes.target` are still to be rented.
    owed: int = 0
    # Why it has fewer machines than it should.
    message: str = ""

    @property
    def template(self) -> FleetSpec:
        """Shared between readers: copy it before changing it."""
        return _parse_template(self.packed_template)

    @property
    def is_cloud(self) -> bool:
        return self.template.HasField("nodes")

    @property
    def is_cluster(self) -> bool:
        return self.template.placement == PLACEMENT_CLUSTER

    @property
    def max_nodes(self) -> int | None:
        nodes = self.template.nodes
        return nodes.max if nodes.HasField("max") else None


class InstancePhase(StrEnum):
    REQUESTED = auto()  # Its provider has never been asked for it.
    LAUNCHING = auto()  # Its provider may have been asked, so the machine may exist.
    ENROLLING = auto()
    READY = auto()  # The API calls this idle, busy or unhealthy.
    UNREACHABLE = auto()
    DRAINING = auto()
    TERMINATING = auto()  # The gateway collects what is left in its journal, and removes its agent.
    DELETING = auto()  # Its provider is asked to delete it. The API calls this terminating.
    TERMINATED = auto()


_SERVING: Final = {InstancePhase.ENROLLING, InstancePhase.READY, InstancePhase.UNREACHABLE}
ARRIVING: Final = frozenset(
    {InstancePhase.REQUESTED, InstancePhase.LAUNCHING, InstancePhase.ENROLLING}
)
LEAVING: Final = frozenset(InstancePhase) - _SERVING - ARRIVING
# The gateway keeps a connection to these.
LINKED: Final = frozenset(_SERVING | {InstancePhase.DRAINING, InstancePhase.TERMINATING})

# The deadline of each transient phase is in `deadlines`, and its exit in `instances` or
# `machines`.
INSTANCE: Final = Lifecycle(
    "instance",
    {
        InstancePhase.REQUESTED: {InstancePhase.LAUNCHING, InstancePhase.TERMINATED},
        # It ends at once only if its provider says that it made nothing.
        InstancePhase.LAUNCHING: {
            InstancePhase.ENROLLING,
            InstancePhase.DELETING,
            InstancePhase.TERMINATED,
        },
        # A rented machine that is lost has nothing to drain.
        **dict.fromkeys(_SERVING, _SERVING | {InstancePhase.DRAINING, InstancePhase.DELETING}),
        # Until a host of one's own is gone, a spec that names it again takes it back.
        **dict.fromkeys(
            (InstancePhase.DRAINING, InstancePhase.TERMINATING),
            frozenset(
                {
                    InstancePhase.TERMINATING,
                    InstancePhase.DELETING,
                    InstancePhase.TERMINATED,
                    InstancePhase.ENROLLING,
                }
            ),
        ),
        InstancePhase.DELETING: {InstancePhase.TERMINATED},
        InstancePhase.TERMINATED: set(),
    },
)


@dataclass(frozen=True)
class Instance:
    id: str
    fleet_id: str
    name: str
    phase: InstancePhase
    since: datetime
    # What its fleet's spec says of it.
    address: str = ""
    hostname: str = ""
    blocks: int = SHARED
    runtime: int = 0
    rate_nanos: int = 0
    access_digest: bytes = b""
    access_version: int = 0
    # What the gateway has said of it.
    reachable: bool = False
    problem: str = ""
    packed_facts: bytes = b""
    has_had_engine: bool = False
    # The open span, which covers it at its present rate from when it first answered or, if
    # it is rented, from when it was made.
    span_id: str | None = None
    span_start: datetime | None = None
    # The rest is for a rented machine. What it was rented as, and what for:
    packed_offer: bytes = b""
    packed_tags: str = ""
    rented_for: str | None = None  # An allocation's ID.
    for_target: bool = False
    # The limit of the run that it was rented for. Its fleet's applies too.
    idle_seconds: float | None = None
    idle_since: datetime | None = None  # When it enrolled, or a job last ended on it.
    # When its provider was last asked for it, and by when that call had ended or will have.
    ask_time: datetime | None = None
    answer_time: datetime | None = None
    ask_failure: str = ""  # How that call failed, if its outcome is unknown.
    absent_since: datetime | None = None
    # Why it is being given back.
    farewell: str = ""
    # Its spec's `internal_ip`, or else its fleet's `network`.
    peer_network: str = ""

    @property
    def is_rented(self) -> bool:
        return bool(self.packed_offer)

    @property
    def offer(self) -> Offer | None:
        """Shared between readers: copy it before changing it."""
        return _parse_offer(self.packed_offer) if self.packed_offer else None

    @property
    def backend(self) -> str:
        return _parse_offer(self.packed_offer).backend

    @property
    def tags(self) -> dict[str, str]:
        return dict(json.loads(self.packed_tags or "{}"))

    @property
    def peer_address(self) -> str:
        """Where the other hosts reach it. Empty if it has no address in its fleet's `network`."""
        if self.peer_network and "/" not in self.peer_network:
            return self.peer_network
        own = list(self.facts.addresses)
        if self.peer_network:
            network = ip_network(self.peer_network, strict=False)
            return next((one for one in own if ip_address(one) in network), "")
        own.sort(key=lambda one: (not ip_address(one).is_private, one != self.hostname))
        return next(iter(own), self.hostname or "127.0.0.1")

    @property
    def has_enrolled(self) -> bool:
        return bool(self.packed_facts)

    @property
    def facts(self) -> HostFacts:
        """Shared between readers: copy it before changing it."""
        return _parse_facts(self.packed_facts)

    @property
    def size(self) -> Size:
        """A rented machine has what it was sold with: one of 16GB reports 15.5."""
        facts = self.facts
        if (offer := self.offer) is None:
            return Size(facts.cpus * 1000, facts.memory_bytes, len(facts.gpus))
        return Size(
            round(offer.cpus * 1000) or facts.cpus * 1000,
            round(offer.memory_gb * GB) or facts.memory_bytes,
            len(facts.gpus) if self.has_enrolled else offer.gpu_count,
        )

    def advance(self, to: InstancePhase, now: datetime) -> "Instance":
        if to is self.phase:
            return self  # A repeat must not restart the deadline.
        return amended(self, phase=INSTANCE.step(self.phase, to), since=now)


@dataclass(frozen=True)
class Host:
    """An instance, with its fleet and what is held on it."""

    fleet: Fleet
    instance: Instance
    held: Size = _NOTHING
    held_gpus: frozenset[str] = frozenset()
    job_count: int = 0
    held_ports: frozenset[int] = frozenset()

    def __hash__(self) -> int:
        return hash(self.instance.id)  # Each pass looks every host up, so not all of its fields.


class AllocationPhase(StrEnum):
    WAITING = auto()
    HELD = auto()
    RELEASING = auto()  # Its host was lost. It costs nothing more, but its job may still run.
    RELEASED = auto()


# No phase has a deadline: a request waits until it is withdrawn, and capacity is free only when
# the host confirms the stop or is declared gone.
ALLOCATION: Final = Lifecycle(
    "allocation",
    {
        AllocationPhase.WAITING: {AllocationPhase.HELD, AllocationPhase.RELEASED},
        AllocationPhase.HELD: {AllocationPhase.RELEASING, AllocationPhase.RELEASED},
        AllocationPhase.RELEASING: {AllocationPhase.RELEASED},
        AllocationPhase.RELEASED: set(),
    },
)


@dataclass(frozen=True)
class Allocation:
    """With the defaults and phase RELEASED, this is a tombstone."""

    id: str
    phase: AllocationPhase
    create_time: datetime
    packed_request: bytes = b""
    waiting_reason: str = ""
    # These are set when it comes to be held.
    instance_id: str | None = None
    packed_grant: bytes = b""
    cpu_milli: int = 0
    memory_bytes: int = 0
    rate_nanos: int = 0
    share_ppb: int = 0
    start_time: datetime | None = None
    end_time: datetime | None = None
    end_estimated: bool = False
    span_version: int = 0
    port: int = 0
    spread_key: str = ""

    def advance(self, to: AllocationPhase) -> "Allocation":
        return amended(self, phase=ALLOCATION.step(self.phase, to), waiting_reason="")
