"""Machines in one account of Lambda, which has no token to make a launch safe to repeat."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Sequence, Set
from datetime import timedelta
from typing import Any, Final

from skerry.offers.v1.offers_pb2 import Offer
from skerry_chassis.clouds import lambda_stock
from skerry_fleets.backends.boot.user_data import UserData
from skerry_fleets.backends.cloud import (
    ID_TAG,
    INSTALLATION_TAG,
    MOST_PAGES,
    Account,
    before_launch,
    digest,
    understanding,
    users_tags,
)
from skerry_fleets.backends.lambda_cloud.calls import LAMBDA, Calls
from skerry_fleets.backends.protocol import (
    MachineState,
    NoCapacity,
    OfferRefused,
    Order,
    OutcomeUnknown,
    ProviderMachine,
)
from skerry_fleets.backends.remembered import Remembered
from skerry_fleets.backends.rest import Json

STOCK_SECONDS: Final = 5.0
# Whether an unhealthy one still works is for its agent to show.
_STATES: Final = {
    "booting": MachineState.PENDING,
    **dict.fromkeys(("active", "unhealthy"), MachineState.RUNNING),
}
_GONE: Final = ("terminated", "preempted")


class LambdaBackend:
    may_repeat_at_once = False

    def __init__(self, account: Account) -> None:
        self.listing_lag = account.listing_lag
        self.call_limit = max(account.call_limit, timedelta(minutes=1))  # Calls wait their turn.
        self._account = account
        self._calls = Calls(account)
        self._known = Remembered()
        self._stock = Remembered(STOCK_SECONDS)
        self._launching = asyncio.Lock()
        # The orders that were sent, and until when listings may not show them.
        self._sent: dict[str, float] = {}
        # Lambda's own IDs of each of our machines, as last listed.
        self._listed: dict[str, list[str]] = {}

    async def create(self, order: Order) -> ProviderMachine:
        offer, on_its_way = order.offer, ProviderMachine(order.id, MachineState.PENDING)
        with before_launch():
            if not order.is_new and (made := await self.find(order.id, offer)):
                return made
            if self._may_be_unlisted(order.id):
                return on_its_way
            # A launch that fails would still use up the next twelve seconds.
            if (offer.instance_type, offer.region) not in await self._stock.get(0, self._in_stock):
                raise NoCapacity(f"Lambda has no {offer.instance_type} in {offer.region} now.")
            key = await self._known.get(order.public_key, lambda: self._register(order.public_key))
        async with self._launching:
            if not self._may_be_unlisted(order.id):
                await self._launch(order, key)
        return on_its_way

    async def find(self, id_: str, offer: Offer | None) -> ProviderMachine | None:
        return next((machine for machine in await self.list() if machine.id == id_), None)

    async def list(self) -> Sequence[ProviderMachine]:
        machines, own_ids = [], defaultdict[str, list[str]](list)
        with understanding(LAMBDA):
            for one in await self._everything("instances"):
                tags = {tag["key"]: tag["value"] for tag in one.get("tags") or ()}
                is_ours = tags.get(INSTALLATION_TAG) == self._account.installation
                if is_ours and one["status"] not in _GONE:
                    id_, state = tags.get(ID_TAG) or one["id"], _STATES.get(one["status"])
                    addresses = one.get("ip"), one.get("private_ip")
                    machines.append(
                        self._account.machine(id_, state or MachineState.LEAVING, *addresses)
                    )
                    own_ids[id_] += [one["id"]] * (one["status"] != "terminating")
        self._listed = dict(own_ids)
        return machines

    async def delete(self, id_: str, offer: Offer | None) -> None:
        if id_ not in self._listed:
            await self.list()
        for own_id in self._listed.get(id_, ()):
            await self._calls.call(
                "instance-operations/terminate",
                {"instance_ids": [own_id]},
                tolerate=["global/object-does-not-exist"],
            )

    async def tidy(self, clusters: Set[str]) -> None:
        """Nothing is made for a cluster: a region's machines reach each other as they are."""

    def _may_be_unlisted(self, id_: str) -> bool:
        self._sent = {key: until for key, until in self._sent.items() if time.monotonic() < until}
        return id_ in self._sent

    async def _launch(self, order: Order, key_name: str) -> None:
        tags = {_tag_key(key): value[:128] for key, value in users_tags(order)}
        tags = {key: value for key, value in tags.items() if not key.startswith("skerry-")}
        request: dict[str, Any] = {
            "region_name": order.offer.region,
            "instance_type_name": order.offer.instance_type,
            "ssh_key_names": [key_name],
            "name": f"{self._account.prefix}-{order.id}",
            "tags": [
                {"key": key, "value": value}
                for key, value in (tags | self._account.own_tags(order)).items()
            ],
            "user_data": UserData(self._account, order).with_firewall().text(),
        }
        if self._account.images:
            request["image"] = {"family": self._account.images[0]}
        try:
            await self._calls.launch(request)
        except OutcomeUnknown:
            self._sent[order.id] = time.monotonic() + self.listing_lag.total_seconds()
            raise
        except OfferRefused:
            self._known.forget()  # The key may have been deleted.
            raise
        self._sent[order.id] = time.monotonic() + self.listing_lag.total_seconds()

    async def _in_stock(self) -> frozenset[tuple[str, str]]:
        with understanding(LAMBDA):
            return lambda_stock(await self._calls.call("instance-types"))

    async def _register(self, public_key: str) -> str:
        """A launch must name a key, though we log in as a user of our own."""
        name = f"skerry-{digest(public_key)}"
        with understanding(LAMBDA):
            if name not in [one["name"] for one in await self._everything("ssh-keys")]:
                request = {"name": name, "public_key": public_key}
                await self._calls.call("ssh-keys", request, tolerate=["global/duplicate"])
        return name

    async def _everything(self, path: str) -> Sequence[Json]:
        """No page size is asked for, so that all comes at once. More pages are still followed."""
        found: list[Json] = []
        query: dict[str, str] = {}
        for _ in range(MOST_PAGES):
            page = await self._calls.call(path, None, (), **query)
            if not isinstance(page["data"], list):
                raise TypeError("`data` is no list")
            found += page["data"]
            if not page.get("page_token"):
                return found
            query["page_token"] = page["page_token"]
        raise OutcomeUnknown("Lambda's listing does not end.")


def _tag_key(text: str) -> str:
    key = re.sub(r"[^a-z0-9-]", "-", text.lower())
    return (key if key[0].isalpha() and len(key) > 1 else f"tag-{key}")[:55]
