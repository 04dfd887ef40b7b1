"""Offers, and the catalogs that they come from."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal

from skerry.common.v1.resources_pb2 import CPU_ARCH_ARM
from skerry.offers.v1.offers_pb2 import Availability, CatalogStatus, Offer, OfferGroup
from skerry_cli.output import Screen
from skerry_cli.views.layout import Cell, Row, table
from skerry_cli.views.values import ABSENT, UNKNOWN, age, counted, status

BAD_ROWS_SHOWN = 3


def offers_table(offers: Sequence[Offer], screen: Screen) -> Iterator[str]:
    headings = ["BACKEND", "REGION", "TYPE", "CPUS", "MEMORY", "GPUS", "PRICE/H", "STATE"]
    rows = [_cells(offer) for offer in offers]
    if any(offer.instance for offer in offers):
        headings.insert(0, "INSTANCE")
        rows = [[offer.instance or "(new)", *row] for offer, row in zip(offers, rows, strict=True)]
    # Hosts of your own have no backend, region or type, and most new machines no state to tell.
    kept = [n for n in range(len(headings)) if any(row[n] for row in rows)]
    shown = [Row([row[n] or ABSENT for n in kept]) for row in rows]
    return table([headings[n] for n in kept], shown, screen)


def groups_table(heading: str, groups: Sequence[OfferGroup], screen: Screen) -> Iterator[str]:
    rows = [
        Row(
            [
                group.key or ABSENT,
                f"{group.offer_count:,}",
                price(group.cheapest.price_usd),
                price(group.highest_price_usd),
                " ".join(filter(None, [rented_as(group.cheapest), _gpus(group.cheapest)])),
            ]
        )
        for group in groups
    ]
    return table([heading, "OFFERS", "FROM/H", "TO/H", "CHEAPEST"], rows, screen)


def rented_as(offer: Offer) -> str:
    """`aws us-east-1 p5.48xlarge spot`."""
    parts = (offer.backend, offer.zone or offer.region, offer.instance_type, "spot" * offer.spot)
    return " ".join(filter(None, parts))


def price(usd: str) -> str:
    """To a hundredth of a cent, since offers are told apart by less than a cent."""
    if not usd:
        return UNKNOWN
    dollars, _, decimals = f"{Decimal(usd):,.4f}".partition(".")
    return f"${dollars}.{decimals.rstrip('0').ljust(2, '0')}"


def catalog_ages(catalogs: Sequence[CatalogStatus], now: datetime) -> str:
    ages = [
        f"{one.backend} {age(one.fetch_time, now)} ago" + ("" if one.launches else " (prices only)")
        for one in catalogs
        if one.HasField("fetch_time")
    ]
    return f"Catalogs read: {', '.join(ages)}." if ages else ""


def catalog_failures(catalogs: Sequence[CatalogStatus], now: datetime) -> Iterator[str]:
    for one in catalogs:
        if not one.HasField("fetch_time"):
            yield f"Backend {one.backend} has no catalog, so its offers are left out. {one.error}"
        elif one.error:
            since = age(one.fetch_time, now)
            yield f"The prices of backend {one.backend} are from {since} ago. {one.error}"


def bad_rows(catalog: CatalogStatus) -> list[str]:
    """A heading, and the first few."""
    shown = [f"  {row}" for row in catalog.bad_rows[:BAD_ROWS_SHOWN]]
    count = counted(catalog.bad_row_count, "bad row")
    more = "; --json has more" if len(catalog.bad_rows) > len(shown) else ""
    return [f"Left out of the catalog of backend {catalog.backend}: {count}{more}.", *shown]


def _cells(offer: Offer) -> list[str | Cell]:
    plain = offer.availability == Availability.AVAILABILITY_AVAILABLE
    return [
        offer.backend,
        offer.zone or offer.region,
        offer.instance_type,
        f"{round(offer.cpus, 1):g}" + " arm" * (offer.cpu_arch == CPU_ARCH_ARM),
        f"{round(offer.memory_gb, 1):g}GB",
        _gpus(offer),
        price(offer.price_usd) + " spot" * offer.spot,
        "" if plain else status(Availability, offer.availability),
    ]


def _gpus(offer: Offer) -> str:
    memory = f"{round(offer.gpu_memory_gb, 1):g}GB" if offer.gpu_memory_gb else ""
    parts = filter(None, (offer.gpu_name, memory, str(offer.gpu_count)))
    return ":".join(parts) if offer.gpu_count else ""
