"""Which of a region's zones to try, and in what order."""

import time
from collections.abc import Mapping, Sequence, Set
from decimal import Decimal
from typing import Final

from skerry.money import format_usd, parse_usd
from skerry.offers.v1.offers_pb2 import Offer
from skerry_chassis.clouds import Extras
from skerry_fleets.backends.aws.calls import Calls
from skerry_fleets.backends.aws.network import Subnet
from skerry_fleets.backends.protocol import NoCapacity, OfferRefused

# Well beyond an offer's mark, so that a cluster's next try begins in another zone.
SHORTAGE_SECONDS: Final = 1800.0


class Zones:
    def __init__(self, lag_seconds: float) -> None:
        self._lag_seconds = lag_seconds
        # Until when to try each instance type and zone last.
        self._shortages: dict[tuple[str, str], float] = {}
        # Each cluster's zone, and until when listings may not show the launch that chose it.
        self._clusters: dict[str, tuple[str, float]] = {}

    def choices(
        self, offer: Offer, subnets: Sequence[Subnet], rates: Mapping[str, int]
    ) -> list[Subnet]:
        """`rates` are by zone, and empty where all cost the offer's price."""
        if named := [offer.zone, *offer.fallback_zones] * bool(offer.zone):
            subnets = [one for zone in named for one in subnets if one.zone == zone]
        if not subnets:
            raise OfferRefused(f"AWS has no subnet to use in {' or '.join(named)}. See `subnets`.")
        if rates:
            most = parse_usd(offer.max_price_usd) if offer.max_price_usd else max(rates.values())
            subnets = [one for one in subnets if rates.get(one.zone, most + 1) <= most]
            if not subnets:
                raise NoCapacity(f"No zone that it may use sells it for ${format_usd(most)}/h now.")
        return sorted(subnets, key=lambda one: (self.is_short(offer, one), rates.get(one.zone, 0)))

    def is_short(self, offer: Offer, subnet: Subnet) -> bool:
        return time.monotonic() < self._shortages.get((offer.instance_type, subnet.zone), 0)

    def note_shortage(self, offer: Offer, subnet: Subnet) -> None:
        self._shortages[offer.instance_type, subnet.zone] = time.monotonic() + SHORTAGE_SECONDS

    def settle(self, cluster: str, subnet: Subnet) -> None:
        if cluster:
            self._clusters[cluster] = subnet.zone, time.monotonic() + self._lag_seconds

    def just_settled(self, cluster: str) -> str:
        zone, until = self._clusters.get(cluster, ("", 0.0))
        return zone if time.monotonic() < until else ""

    def keep_only(self, clusters: Set[str]) -> None:
        self._clusters = {key: one for key, one in self._clusters.items() if key in clusters}


async def spot_prices(calls: Calls, instance_type: str) -> Mapping[str, int]:
    """By zone. A catalog has only the lowest."""
    history = await calls.every(
        "describe_spot_price_history",
        "SpotPriceHistory",
        instance_type=[instance_type],
        product_description=["Linux/UNIX", "Linux/UNIX (Amazon VPC)"],
    )
    return {
        one["AvailabilityZone"]: round(Decimal(one["SpotPrice"]).scaleb(9))
        for one in sorted(history, key=lambda one: one["Timestamp"])
    }


def spot_rates(prices: Mapping[str, int], offer: Offer, extras: Extras) -> Mapping[str, int]:
    added = extras.disk_rate_nanos(offer.disk_gb) + extras.address_nanos[True]
    return {zone: price + added for zone, price in prices.items()}
