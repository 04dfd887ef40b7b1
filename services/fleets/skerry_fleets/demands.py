"""What requests that ask for the same thing have in common, worked out once for all of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from skerry.fleets.v1.internal_pb2 import AllocationRequest
from skerry.offers.v1.offers_pb2 import Constraints, Miss
from skerry.offers.v1.offers_pb2 import RejectionReason as Reason
from skerry_fleets.model import LOCAL, Fleet, Host
from skerry_fleets.sizing import Build
from skerry_fleets.suitability import awaits_engine, names_fleet, needs_container, obstacle
from skerry_spec.fitting import Room, Share, Size, least_size, share_of
from skerry_spec.fitting_shares import gpu_counts

_NO_BEARING_ON_FIT: Final = (
    "id",
    "user",
    "run_id",
    "run_name",
    "create_time",
    "priority",
    "idle_duration",
    "tags",
    "spread_key",
    "gang_id",
    "traceparent",
)
# PyTorch's for its rendezvous. Holding it keeps a host to one node, of one run.
NODE_PORT: Final = 29500
_SAME_IN_A_FAMILY = {
    Reason.REJECTION_REASON_GPU,
    Reason.REJECTION_REASON_INSTANCE_TYPE,
    Reason.REJECTION_REASON_SPOT_POLICY,
}


@dataclass(frozen=True)
class Fit:
    """How a demand fares on one kind of instance."""

    obstacle: Miss | None
    # Its share of the empty instance, unless something stands in the way, if only for now.
    share: Share | None = None
    container: bool = False

    @property
    def rules_out_family(self) -> bool:
        return self.obstacle is not None and self.obstacle.reason in _SAME_IN_A_FAMILY


class Demand:
    def __init__(self, request: AllocationRequest, fleets: Sequence[Fleet]) -> None:
        """`fleets` are those of its project that have instances or may rent them."""
        self.request = request
        self.constraints = Constraints(
            resources=request.resources,
            backends=request.backends,
            regions=request.regions,
            availability_zones=request.availability_zones,
            instance_types=request.instance_types,
            spot_policy=request.spot_policy,
            max_price_usd=request.max_price_usd,
        )
        self.packed_constraints = self.constraints.SerializeToString(deterministic=True)
        resources = request.resources
        fewest_gpus = gpu_counts(resources.gpu)[0] if resources.HasField("gpu") else 0
        self.least = least_size(resources) + Size(gpus=fewest_gpus)
        # Unless a run names the local fleet, that takes it only in a project with no other.
        self.shuns_local = request.shuns_local or any(one.name != LOCAL for one in fleets)
        self.node_count = max(1, request.node_count)
        self.may_rent = not request.reuse_only and not request.instances
        self.fleets = [fleet for fleet in fleets if self.allows(fleet)]
        self._fits: dict[str, Fit] = {}

    def allows(self, fleet: Fleet) -> bool:
        if self.request.fleets:
            return names_fleet(self.request, fleet)
        return bool(self.request.instances) or fleet.name != LOCAL or not self.shuns_local

    def fit(self, host: Host, build: Build) -> Fit:
        if (fit := self._fits.get(build.kind)) is None:
            fit = self._fits[build.kind] = self._work_out(host, build)
        return fit

    def _work_out(self, host: Host, build: Build) -> Fit:
        request, instance, machine = self.request, host.instance, build.machine
        miss = obstacle(request, self.constraints, host)
        if miss is not None or awaits_engine(request, instance):
            return Fit(miss)
        empty = Room(machine.size, machine.gpus)
        share = share_of(request.resources, machine, instance.blocks, empty)
        return Fit(None, share, needs_container(request, instance))


def held_port(request: AllocationRequest, is_container: bool) -> int:
    """The host's port that it would hold, or 0. A container has its own, unless it is a node."""
    if request.node_count > 1:
        return NODE_PORT
    return 0 if is_container else request.port


def demand_key(request: AllocationRequest) -> bytes:
    bare = AllocationRequest()
    bare.CopyFrom(request)
    for field in _NO_BEARING_ON_FIT:
        bare.ClearField(field)
    return bare.SerializeToString(deterministic=True)
