"""Machines in one region of EC2."""

import asyncio
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Final

from skerry.offers.v1.offers_pb2 import Offer
from skerry_fleets.backends.aws.calls import Calls, Json, Sdk
from skerry_fleets.backends.aws.images import candidates, find_image
from skerry_fleets.backends.aws.launch_request import launch_request, takes_placement_group
from skerry_fleets.backends.aws.network import Network, Subnet, tags_of
from skerry_fleets.backends.aws.zones import Zones, spot_prices, spot_rates
from skerry_fleets.backends.cloud import ID_TAG, Account, before_launch
from skerry_fleets.backends.protocol import (
    ClusterZoneFull,
    MachineState,
    NoCapacity,
    NotYet,
    OfferRefused,
    Order,
    OutcomeUnknown,
    ProviderMachine,
)
from skerry_fleets.backends.remembered import Remembered

_STATES: Final = {"pending": MachineState.PENDING, "running": MachineState.RUNNING}
# The bill ends as the shutdown begins, and that cannot be undone.
_GONE: Final = ("shutting-down", "terminated")


class AwsRegion:
    # A client token holds for one subnet, and a repeat may find room in an earlier one.
    may_repeat_at_once = False

    def __init__(self, account: Account, sdk: Sdk, region: str) -> None:
        self.listing_lag, self.call_limit = account.listing_lag, account.call_limit
        self._account = account
        self._calls = Calls(sdk, region)
        self._network = Network(account, self._calls)
        self._known = Remembered()
        # Launched by us, and not yet seen running.
        self._awaited: set[str] = set()
        self._cluster_turn = asyncio.Lock()
        self._zones = Zones(self.listing_lag.total_seconds())

    async def create(self, order: Order) -> ProviderMachine:
        with before_launch():
            if not order.is_new and (made := await self.find(order.id, order.offer)):
                return made
            subnets = await self._known.get("subnets", self._network.subnets)
            rates = await self._rates(order.offer)
        choices = self._zones.choices(order.offer, subnets, rates)
        launch = self._launch_in_cluster if order.cluster else self._launch_somewhere
        machine = await launch(order, choices)
        return replace(machine, rate_nanos=rates.get(machine.zone))

    async def find(self, id_: str, offer: Offer | None) -> ProviderMachine | None:
        return next(iter(self._machines(await self._instances(tag_skerry_id=[id_]))), None)

    async def list(self) -> Sequence[ProviderMachine]:
        return self._machines(await self._instances())

    async def delete(self, id_: str, offer: Offer | None) -> None:
        self._awaited.discard(id_)
        # One that has lost its ID's tag is listed under EC2's own.
        wanted = {"instance_id" if id_.startswith("i-") else "tag_skerry_id": [id_]}
        for instance in await self._instances(**wanted):
            if instance["State"]["Name"] not in _GONE:
                await self._calls.ec2(
                    "terminate_instances",
                    ["InvalidInstanceID.NotFound"],
                    InstanceIds=[instance["InstanceId"]],
                )

    async def tidy(self, clusters: Set[str]) -> None:
        self._zones.keep_only(clusters)
        await self._network.tidy(clusters)

    async def _rates(self, offer: Offer) -> Mapping[str, int]:
        if not offer.spot:
            return {}
        kind = offer.instance_type
        prices = await self._known.get(("spot", kind), lambda: spot_prices(self._calls, kind))
        return spot_rates(prices, offer, self._account.extras)

    async def _launch_in_cluster(self, order: Order, subnets: Sequence[Subnet]) -> ProviderMachine:
        async with self._cluster_turn:
            with before_launch():
                zone = await self._zone_of(order.cluster)
            if not (own := [one for one in subnets if zone in ("", one.zone)]):
                raise NoCapacity(f"Its cluster is in {zone}, which this machine may not be.")
            try:
                return await self._launch_somewhere(order, own)
            except NoCapacity as error:
                if all(self._zones.is_short(order.offer, one) for one in subnets):
                    raise
                raise ClusterZoneFull(str(error)) from None

    async def _launch_somewhere(self, order: Order, subnets: Sequence[Subnet]) -> ProviderMachine:
        for subnet in subnets[:-1]:
            try:
                return await self._launch(order, subnet)
            except NoCapacity:
                continue
        return await self._launch(order, subnets[-1])

    async def _launch(self, order: Order, subnet: Subnet) -> ProviderMachine:
        with before_launch():
            request = await self._request(order, subnet)
        try:
            # A mismatch means that the token has made a machine: user data differs each time.
            await self._calls.ec2("run_instances", ["IdempotentParameterMismatch"], **request)
        except OutcomeUnknown:
            self._zones.settle(order.cluster, subnet)
            raise
        except NoCapacity:
            self._zones.note_shortage(order.offer, subnet)
            raise
        except (OfferRefused, NotYet):
            self._known.forget()  # An image, a subnet or a group may have been deleted.
            raise
        self._zones.settle(order.cluster, subnet)
        self._awaited.add(order.id)
        return ProviderMachine(order.id, MachineState.PENDING, zone=subnet.zone)

    async def _request(self, order: Order, subnet: Subnet) -> Json:
        known, network, cluster = self._known.get, self._network, order.cluster
        names = candidates(self._account, order.offer)
        image = await known(names, lambda: find_image(self._calls, names))
        groups = [await known(("ssh", subnet.vpc), lambda: network.ssh_group(subnet.vpc))]
        placement = ""
        if cluster:
            groups.append(await known(cluster, lambda: network.cluster_group(subnet.vpc, cluster)))
        if cluster and takes_placement_group(order.offer.instance_type):
            placement = await known(
                (cluster, subnet.zone), lambda: network.placement_group(cluster, subnet.zone)
            )
        return launch_request(self._account, order, image, subnet, groups, placement)

    async def _zone_of(self, cluster: str) -> str:
        """Empty if it has no machine."""
        if zone := self._zones.just_settled(cluster):
            return zone
        members = await self._instances(tag_skerry_cluster=[cluster], instance_state_name=_STATES)
        return str(members[0]["Placement"]["AvailabilityZone"]) if members else ""

    async def _instances(self, **filters: Sequence[str] | Json) -> Sequence[Json]:
        """This installation's, the oldest first."""
        reservations = await self._calls.every(
            "describe_instances",
            "Reservations",
            tag_skerry_installation=[self._account.installation],
            **filters,
        )
        found = [one for reservation in reservations for one in reservation["Instances"]]
        return sorted(found, key=lambda one: (one["LaunchTime"], one["InstanceId"]))

    def _machines(self, instances: Sequence[Json]) -> Sequence[ProviderMachine]:
        machines: dict[str, ProviderMachine] = {}
        for one in sorted(instances, key=lambda one: one["State"]["Name"] in _GONE):
            id_, state = tags_of(one).get(ID_TAG) or one["InstanceId"], one["State"]["Name"]
            if state == "running":
                self._awaited.discard(id_)
            # One that died unborn is shown until it is deleted, or it would pass for a stale read.
            if id_ not in machines and (state not in _GONE or id_ in self._awaited):
                machines[id_] = self._account.machine(
                    id_,
                    _STATES.get(state, MachineState.LEAVING),
                    one.get("PublicIpAddress"),
                    one.get("PrivateIpAddress"),
                    one["Placement"]["AvailabilityZone"],
                )
        return tuple(machines.values())
