from datetime import UTC, datetime, timedelta

import pytest

from skerry.fleets.v1.fleets_pb2 import Fleet
from skerry.fleets.v1.plan_pb2 import Plan
from skerry.offers.v1.offers_pb2 import CatalogStatus, Offer, OfferGroup
from skerry_cli.billing import still_billing
from skerry_cli.output import Screen
from skerry_cli.views.fleets import fleet_details, fleets_table
from skerry_cli.views.offers import catalog_failures, groups_table, offers_table, price
from skerry_cli.views.plans import plan_details

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)
PIPE = Screen()
NASTY = "a\x1b[2J\r\u202eb"


def offer(**fields):
    plain = {"backend": "lab", "region": "north", "instance_type": "big", "price_usd": "2.50"}
    return Offer(**{"availability": "AVAILABILITY_AVAILABLE"} | plain | fields)


@pytest.mark.parametrize(
    ("usd", "shown"),
    [
        ("", "unknown"),
        ("0", "$0.00"),
        ("1.006", "$1.006"),
        ("0.00068", "$0.0007"),
        ("1e3", "$1,000.00"),
    ],
)
def test_a_price_tells_close_offers_apart(usd, shown):
    assert price(usd) == shown


def test_an_offer_shows_its_market_and_why_it_cannot_be_had():
    gpus = {"gpu_name": "H100", "gpu_memory_gb": 80, "gpu_count": 8}
    offers = [
        offer(cpus=96, memory_gb=640, spot=True, zone="north-a", **gpus),
        offer(cpus=2, memory_gb=7.5, availability="AVAILABILITY_NO_CAPACITY"),
    ]

    assert [" ".join(line.split()) for line in offers_table(offers, PIPE)] == [
        "BACKEND REGION TYPE CPUS MEMORY GPUS PRICE/H STATE",
        "lab north-a big 96 640GB H100:80GB:8 $2.50 spot -",
        "lab north big 2 7.5GB - $2.50 no capacity",
    ]


def test_a_catalogs_text_cannot_drive_the_terminal():
    bad = offer(region=NASTY, instance_type=NASTY, gpu_name=NASTY, gpu_count=1)
    plan = Plan(
        message=NASTY,
        offers=[bad],
        outside_offers=[bad],
        alternatives=[{"fleet": "other", "offer": bad}],
        rejections=[{"message": NASTY}],
        suggested_fleet=f"type: fleet\nname: {NASTY}\n",
    )
    fleet = Fleet(message=NASTY, instances=[{"name": "a-0", "offer": bad}])

    for lines in (
        plan_details(plan, 3, PIPE),
        groups_table("GPU", [OfferGroup(key=NASTY, cheapest=bad)], PIPE),
        fleet_details(fleet, NOW, PIPE),
        fleets_table([fleet], NOW, PIPE),
        still_billing([fleet]),
    ):
        text = "".join(lines)
        assert text.isprintable()
        assert "a\\x1b[2J\\r\\u202eb" in text


def test_an_old_catalog_and_a_missing_one_are_told_apart():
    catalogs = [
        CatalogStatus(backend="fresh", fetch_time=NOW),
        CatalogStatus(backend="old", fetch_time=NOW - timedelta(hours=5), error="Timed out."),
        CatalogStatus(backend="none", error="No such file."),
    ]

    assert list(catalog_failures(catalogs, NOW)) == [
        "The prices of backend old are from 5h ago. Timed out.",
        "Backend none has no catalog, so its offers are left out. No such file.",
    ]


def test_a_rented_instance_shows_what_it_is_and_when_it_goes():
    instance = {"name": "a-0", "offer": offer(), "release_time": NOW + timedelta(seconds=270)}
    fleet = Fleet(nodes={"max": 4}, instances=[instance | {"status": "INSTANCE_STATUS_IDLE"}])

    shown = "\n".join(fleet_details(fleet, NOW, PIPE))

    assert "1 idle (nodes 0..4)" in shown
    assert "lab north big; given back in 4m30s if still idle" in shown


def test_only_rented_instances_are_billing():
    own = Fleet(instances=[{"name": "own-0", "price_usd": "9"}])
    rented = Fleet(instances=[{"offer": offer()}, {"offer": offer(price_usd="0.125")}])

    assert list(still_billing([own])) == []
    assert "2 rented instances, at $2.625 an hour" in next(still_billing([own, rented]))
