"""Machines in one project of Compute Engine. Its offers are by zone, so each launch tries one."""

from collections import defaultdict
from collections.abc import Sequence, Set
from typing import Final

from skerry.offers.v1.offers_pb2 import Offer
from skerry_fleets.backends.cloud import (
    ID_TAG,
    INSTALLATION_TAG,
    Account,
    before_launch,
    understanding,
)
from skerry_fleets.backends.gcp.calls import GOOGLE, Calls
from skerry_fleets.backends.gcp.instance_body import (
    image_for,
    instance_body,
    instance_name,
    takes_placement_policy,
)
from skerry_fleets.backends.gcp.network import Network
from skerry_fleets.backends.protocol import (
    Denied,
    MachineState,
    OfferRefused,
    Order,
    OutcomeUnknown,
    ProviderMachine,
)
from skerry_fleets.backends.remembered import Remembered
from skerry_fleets.backends.rest import Json
from skerry_spec.fitting import allows

# Any other has stopped or is stopping, and its disk is billed until it is deleted.
_STATES: Final = {
    **dict.fromkeys(("PENDING", "PROVISIONING", "STAGING"), MachineState.PENDING),
    "RUNNING": MachineState.RUNNING,
}


class GcpBackend:
    may_repeat_at_once = True  # A zone has one machine of a name.

    def __init__(self, account: Account) -> None:
        self.listing_lag, self.call_limit = account.listing_lag, account.call_limit
        self._account = account
        self._calls = Calls(account)
        self._network = Network(account, self._calls)
        self._known = Remembered()
        # The paths of each ID's instances, as last listed.
        self._listed: dict[str, list[str]] = {}

    async def create(self, order: Order) -> ProviderMachine:
        with before_launch(), understanding(GOOGLE):
            zone = f"{await self._calls.project()}/zones/{order.offer.zone}"
            if not order.is_new and (made := await self.find(order.id, order.offer)):
                return made
            body = await self._body(order)
        try:
            # Its name is the token. A `requestId` would bring back an earlier try's failure.
            operation = await self._calls.call("POST", f"{zone}/instances", body, tolerate=[409])
            if operation and not await self._calls.finish(zone, operation):
                raise OutcomeUnknown(f"{GOOGLE} has not said how the launch ended.")
        except OfferRefused:
            self._known.forget()  # An image or a policy may have been deleted.
            raise
        return ProviderMachine(order.id, MachineState.PENDING)

    async def find(self, id_: str, offer: Offer | None) -> ProviderMachine | None:
        if offer is None:
            return next((machine for machine in await self.list() if machine.id == id_), None)
        found = await self._calls.call("GET", await self._path(id_, offer), tolerate=[404])
        with understanding(GOOGLE):
            return self._machine(found) if found else None

    async def list(self) -> Sequence[ProviderMachine]:
        project, machines, paths = await self._calls.project(), [], defaultdict(list)
        ours = f'labels.{INSTALLATION_TAG} = "{self._account.installation}"'
        async for page in self._calls.pages(f"{project}/aggregated/instances", filter=ours):
            with understanding(GOOGLE):
                self._check_whole(page)
                for zone, some in page.get("items", {}).items():
                    for one in some.get("instances", ()):
                        if one["labels"].get(INSTALLATION_TAG) == self._account.installation:
                            machines.append(machine := self._machine(one))
                            paths[machine.id].append(f"{project}/{zone}/instances/{one['name']}")
        self._listed = dict(paths)
        return machines

    async def delete(self, id_: str, offer: Offer | None) -> None:
        if offer is None and id_ not in self._listed:
            await self.list()
        paths = {*self._listed.get(id_, ()), *([await self._path(id_, offer)] if offer else ())}
        for path in sorted(paths):
            await self._calls.call("DELETE", path, tolerate=[404])

    async def tidy(self, clusters: Set[str]) -> None:
        with understanding(GOOGLE):
            await self._network.tidy(clusters)

    async def _body(self, order: Order) -> Json:
        known, network, offer, cluster = self._known.get, self._network, order.offer, order.cluster
        path = image_for(self._account, offer)
        image = await known(path, lambda: self._image(path))
        interface = await known(offer.region, lambda: network.interface(offer.region))
        tags, policy = [await known("ssh", network.ssh_tag)], ""
        if cluster:
            tags.append(await known(cluster, lambda: network.cluster_tag(cluster)))
        if cluster and takes_placement_policy(offer.instance_type):
            policy = await known(
                (cluster, offer.zone),
                lambda: network.placement_policy(offer.region, cluster, offer.zone),
            )
        return instance_body(self._account, order, image, interface, tags, policy)

    async def _image(self, path: str) -> Json:
        if image := await self._calls.call("GET", path, tolerate=[404]):
            return image
        raise Denied(f"{GOOGLE} has no image {path}. Set `image` in config.yml.")

    async def _path(self, id_: str, offer: Offer) -> str:
        name = instance_name(self._account, id_)
        return f"{await self._calls.project()}/zones/{offer.zone}/instances/{name}"

    def _check_whole(self, page: Json) -> None:
        """A zone that is down has no machine of ours if it is outside our regions."""
        silent = [*page.get("unreachables", ())] + [
            zone
            for zone, some in page.get("items", {}).items()
            if some.get("warning", {}).get("code") == "UNREACHABLE"
        ]
        regions = self._account.settings.regions
        for place in (one.rpartition("/")[2] for one in silent):
            if allows(regions, place) or allows(regions, place.rpartition("-")[0]):
                raise OutcomeUnknown(f"{GOOGLE} could not list the machines in {place}.")

    def _machine(self, instance: Json) -> ProviderMachine:
        interface: Json = next(iter(instance.get("networkInterfaces", ())), {})
        access: Json = next(iter(interface.get("accessConfigs", ())), {})
        return self._account.machine(
            instance.get("labels", {}).get(ID_TAG) or instance["name"],
            _STATES.get(instance["status"], MachineState.LEAVING),
            access.get("natIP"),
            interface.get("networkIP"),
        )
