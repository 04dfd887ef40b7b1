"""A cloud's offers are those that it can launch, at a price that includes the disk."""

from dataclasses import replace
from fractions import Fraction
from itertools import product

import pytest

from skerry.money import parse_usd
from skerry.offers.v1 import offers_pb2 as offers
from skerry_chassis.backends import BackendSettings
from skerry_offers.filters import Filters
from skerry_offers.listing import list_offers
from skerry_offers.marks import marks_for
from skerry_offers.reading import read_catalog
from skerry_offers.search import Search
from skerry_offers.table import Table
from tests.offers.tables import match, wanted
from tests.support.catalogs import catalog_csv, row

AWS, GCP, LAMBDA = (BackendSettings(name, name, "") for name in ("aws", "gcp", "lambda"))
CENTS = range(10, 60, 3)


def search_over(*parts, marks=None):
    table = Table([(backend, read_catalog(catalog_csv(rows))) for backend, rows in parts])
    return Search(Filters(table), marks or {}, ())


SEARCH = search_over(
    (
        AWS,
        [row(f"m5.{n}xlarge", r, n / 100) for n, r in product(CENTS, ["us-east-1", "eu-west-1"])],
    ),
    (GCP, [row(f"n2-standard-{n}", "us-central1-a", n / 100) for n in CENTS]),
    (LAMBDA, [row(f"cpu_{n}", "us-east-1", n / 100, disk_size=5000) for n in CENTS]),
)


def expected_rates(disk_gb):
    """Worked out afresh from the clouds' prices for a GB and month, and for an address."""
    rates = []
    for cents in CENTS:
        for monthly, least, count in (("0.08", 75, 2), ("0.10", 30, 1)):
            usd = (
                Fraction(cents, 100)
                + Fraction("0.005")
                + Fraction(monthly) * max(least, disk_gb) / 730
            )
            rates += [int(usd * 10**9)] * count
        rates.append(cents * 10**7)
    return sorted(rates)


def rates_of(found):
    return [parse_usd(offer.price_usd) for offer in found]


@pytest.mark.parametrize("disk_gb", [10, 100, 700, 4000])
@pytest.mark.parametrize("limit", [1, 7, 1000])
def test_order_and_max_price_follow_the_price_with_the_disk(disk_gb, limit):
    found = match(SEARCH, wanted(max_price=0.55), wanted(disk=f"{disk_gb}GB.."), limit=limit)

    fitting = [rate for rate in expected_rates(disk_gb) if rate <= 550_000_000]
    assert (rates_of(found.offers), found.total_offers) == (fitting[:limit], len(fitting))


@pytest.mark.parametrize("disk_gb", [None, 2000])
def test_pages_and_groups_are_in_that_order_too(disk_gb):
    constraints = wanted(disk=f"{disk_gb}GB..") if disk_gb else wanted()
    request, found = offers.ListOffersRequest(constraints=constraints, page_size=5), []
    while not found or request.page_token:
        page = list_offers(SEARCH, request)
        found += page.offers
        request.page_token = page.next_page_token

    assert rates_of(found) == expected_rates(disk_gb or 100)
    assert {one.disk_gb for one in found} == {disk_gb or 100, 5000}
    request.group_by.append(offers.OFFER_GROUPING_BACKEND)
    for group in list_offers(SEARCH, request).groups:
        own = [one for one in found if one.backend == group.key]
        assert (group.cheapest, group.highest_price_usd) == (own[0], own[-1].price_usd)


def test_a_price_that_only_the_disk_puts_out_of_reach_is_told_whole():
    miss = match(SEARCH, wanted(max_price=0.5, disk="7300GB.."), wanted()).miss

    assert "is $0.905/h" in miss.message


def test_the_disks_price_can_be_set_and_a_private_address_is_free():
    backend = replace(AWS, options={"disk_nanos": parse_usd("0.73"), "public_ip": False})

    (offer,) = match(search_over((backend, [row("m5.large", "us-east-1", 1)])), wanted()).offers

    assert offer.price_usd == "1.10"


@pytest.mark.parametrize(
    ("backend", "name", "columns", "by_default", "with_own_image"),
    [
        (AWS, "p5.48xlarge", {"gpu": "H100:80:8"}, True, True),
        (AWS, "c7i-flex.large", {}, True, True),
        (AWS, "c7g.large", {"cpu_arch": "arm"}, True, False),
        (AWS, "p3.2xlarge", {"gpu": "V100:16:1"}, False, True),
        (AWS, "g5g.xlarge", {"gpu": "T4G:16:1", "cpu_arch": "arm"}, False, False),
        *((AWS, name, {}, False, False) for name in ("m1.small", "mac2.metal", "inf2.xlarge")),
        (GCP, "g2-standard-4", {"gpu": "L4:24:1"}, True, True),
        (GCP, "n1-standard-4", {"gpu": "T4:16:2"}, True, True),
        (GCP, "n1-standard-4", {"gpu": "V100:16:1"}, False, True),
        (GCP, "n1-340-48-tpu", {"gpu": "T4:16:2"}, False, False),
        (GCP, "a3-highgpu-1g", {"gpu": "H100:80:1"}, False, False),
        (GCP, "a3-highgpu-1g", {"gpu": "H100:80:1", "spot": True}, True, True),
        (GCP, "v5litepod-4", {"gpu": "v5litepod-4:64:1"}, False, False),
        (LAMBDA, "gpu_8x_v100", {"gpu": "V100:16:8"}, True, True),
        (replace(AWS, type="catalog"), "m1.small", {}, True, True),
    ],
)
def test_only_what_can_be_launched_is_offered(backend, name, columns, by_default, with_own_image):
    rows = [row(name, "us-central1-a", 1, **columns)]
    both = backend, replace(backend, options={"images": ["own"]})

    counts = [len(search_over((one, rows)).filters.table.rates) for one in both]

    assert counts == [by_default, with_own_image]


def test_an_offer_names_every_zone_that_its_backend_may_try():
    run = wanted(availability_zones=["us-east-1c", "us-east-1a", "us-east-1b", "eu-west-1a"])
    fleet = wanted(availability_zones=["us-east-1b", "us-east-1c"], backends=["aws"])

    (offer,) = match(SEARCH, run, fleet, limit=1).offers

    assert (offer.zone, offer.fallback_zones) == ("us-east-1c", ["us-east-1b"])


def test_a_mark_on_a_region_covers_its_offers_and_no_others():
    region = offers.Offer(
        backend="aws", region="us-east-1", availability=offers.AVAILABILITY_FAILED
    )

    found = match(Search(SEARCH.filters, marks_for([region], "", 0), ()), wanted()).offers

    marked = [(one.backend, one.region) for one in found if not one.available]
    assert marked == [("aws", "us-east-1")] * len(CENTS)


def test_a_clouds_quota_rules_out_all_in_the_region_with_as_many_of_those_gpus():
    sizes = {"g2-standard-4": 1, "g2-standard-24": 2, "g2-standard-48": 4}
    zones = "us-central1-a", "us-central1-b", "us-east4-a"
    rows = [row(name, z, n, gpu=f"L4:24:{n}") for (name, n), z in product(sizes.items(), zones)]
    search = search_over((GCP, [*rows, row("a2-highgpu-4g", zones[0], 9, gpu="A100:40:4")]))
    refused = match(search, wanted(gpu="L4:2")).offers[0]
    refused.availability = offers.AVAILABILITY_NO_QUOTA

    found = match(Search(search.filters, marks_for([refused], "", 0), ()), wanted()).offers

    marked = [(one.gpu_name, one.gpu_count, one.zone) for one in found if not one.available]
    assert marked == [("L4", count, zone) for count in (2, 4) for zone in zones[:2]]


def test_a_spot_offer_whose_zone_is_open_carries_the_lower_max_price():
    search = search_over((AWS, [row("m5.large", "us-east-1", 1, spot=True)]))
    run, fleet = (wanted(spot_policy="spot", max_price=most) for most in (3, 2))

    assert match(search, run, fleet).offers[0].max_price_usd == "2.00"
