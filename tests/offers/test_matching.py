import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skerry.offers.v1 import offers_pb2 as offers
from skerry.offers.v1.offers_pb2 import ListOffersRequest, Offer, RejectionReason
from skerry_chassis.backends import BackendSettings
from skerry_chassis.errors import ApiError
from skerry_offers import filters
from skerry_offers.listing import list_offers
from skerry_offers.marks import MARK_SECONDS, marks_for, merged
from skerry_spec import fitting
from tests.offers.tables import (
    CONSTRAINTS,
    LAB,
    match,
    match_request,
    search_of,
    varied_rows,
    wanted,
)
from tests.support.catalogs import row, small_rows

SEARCH = search_of(list(varied_rows(1, 300)), far=list(varied_rows(2, 30)))
EVERY = [SEARCH.offer(at) for at in range(330)]
MACHINES = [fitting.machine_of(offer) for offer in EVERY]
BLOCKS = st.sampled_from([1, 1, 2, 4, fitting.AUTO, fitting.SHARED])


def told_apart(listed):
    return [(one.backend, one.instance_type, one.region, one.price_usd, one.cpus) for one in listed]


@settings(max_examples=400)
@given(st.none() | CONSTRAINTS | CONSTRAINTS, CONSTRAINTS, BLOCKS)
def test_the_fast_path_finds_just_what_the_one_definition_allows(run, fleet, blocks):
    fits = [
        offer
        for offer, machine in zip(EVERY, MACHINES, strict=True)
        if offer.backend == "lab" and not fitting.unrentable(run, fleet, blocks, machine)
    ]

    found = match(SEARCH, run, fleet, blocks)

    assert (told_apart(found.offers), found.total_offers) == (told_apart(fits), len(fits))
    assert bool(found.miss.reason) == bool(found.miss.message) == (not fits)
    for offer in found.offers[:3]:  # What was left open is settled so that the run still fits.
        assert not fitting.unrentable(run, fleet, blocks, fitting.machine_of(offer))
        assert run is None or not fitting.misfit(run, fitting.machine_of(offer), blocks)


@given(CONSTRAINTS)
def test_a_listing_judges_whole_machines_by_the_same_definition(asked):
    asked.ClearField("availability_zones")
    fits = [o for o, m in zip(EVERY, MACHINES, strict=True) if not fitting.unwanted(asked, m)]

    rows, miss = SEARCH.find(asked)

    assert [EVERY[at] for at in SEARCH.filters.table.first(rows, 1000)] == fits
    assert (miss is None) == bool(fits)


def test_a_limit_never_hides_the_only_fit():
    cheap = [row(f"c{n}", "us-east-1", "0.01") for n in range(500)]
    search = search_of([*cheap, row("dear", "us-east-1", "90", gpu="H100:80:8")])

    assert [one.instance_type for one in match(search, wanted(gpu="H100"), limit=1).offers] == [
        "dear"
    ]


def test_remembered_filters_are_bounded(monkeypatch):
    monkeypatch.setattr(filters, "REMEMBERED", 20)
    search = search_of()

    counts = [match(search, wanted(max_price=cents / 100)).total_offers for cents in range(1, 60)]

    assert (len(search.filters.memory), counts[9], counts[-1]) == (20, 1, 4)


@pytest.mark.parametrize(
    ("run", "fleet", "reason", "words"),
    [
        ({"gpu": "H10O"}, {}, "GPU", "No GPU named H10O is for rent; did you mean H100?"),
        ({"gpu": "B200"}, {}, "GPU", "They have A100, H100, MI300X, T4."),
        ({"gpu": "H100:16"}, {}, "GPU", "h100.8 in lab us-east-1, with 8 x H100 80GB"),
        ({"gpu": "H100"}, {"gpu": "T4"}, "GPU", "the run's `gpu: H100` and the fleet's `gpu: T4`"),
        ({"gpu": "H100:2"}, {}, "GPU", "`blocks: shared` in the fleet"),
        ({"cpu": "500.."}, {}, "CPU", "192 CPUs"),
        ({"cpu": "arm"}, {}, "CPU", "`cpu: arm`"),
        ({"gpu": "T4", "memory": "20GB.."}, {}, "MEMORY", "t4.1 in lab us-east-1, with 1 x T4"),
        ({"disk": "200GB.."}, {"disk": "..100GB"}, "DISK", "the fleet's `disk: ..100GB`"),
        ({"gpu": "MI300X"}, {}, "BACKEND", "only lists prices: mi.1 in far"),
        ({"gpu": "MI300X"}, {"backends": ["lab"]}, "GPU", " in lab "),
        ({"gpu": "MI300X", "regions": ["eu-west-1"]}, {}, "GPU", " in lab "),
        ({"backends": ["labb"]}, {}, "BACKEND", "did you mean lab?"),
        (
            {},
            {"regions": ["us-esat-1"]},
            "REGION",
            "fleet's spec) is for rent; did you mean us-east-1",
        ),
        ({"regions": ["us-central1-a"]}, {}, "REGION", "is a zone"),
        ({"gpu": "A100", "regions": ["eu-west-1"]}, {}, "REGION", "a100.1 in lab us-east-1"),
        ({"availability_zones": ["mars-1a"]}, {}, "ZONE", "mars-1a"),
        ({"instance_types": ["t4.2"]}, {}, "INSTANCE_TYPE", "did you mean t4.1?"),
        (
            {"spot_policy": "spot"},
            {},
            "SPOT_POLICY",
            "the fleet's default `spot_policy: on-demand`",
        ),
        ({"gpu": "H100:8", "max_price": 20}, {}, "MAX_PRICE", "The cheapest H100:8 is $31.92/h"),
        ({"gpu": "H100:8"}, {"max_price": 20}, "MAX_PRICE", "above the fleet's max_price 20."),
        # The price named is one that raising the cap would really buy.
        ({"gpu": "8", "max_price": 9, "regions": ["eu-west-1"]}, {}, "MAX_PRICE", "$35.00"),
    ],
)
def test_a_miss_names_the_constraint_and_what_came_nearest(run, fleet, reason, words):
    far = [row("mi.1", "us-central1-a", "2.00", gpu="MI300X:192:1")]

    miss = match(search_of(far=far), wanted(**run), wanted(**fleet)).miss

    assert RejectionReason.Name(miss.reason) == f"REJECTION_REASON_{reason}"
    assert words in miss.message


def test_a_backend_with_no_catalog_is_named_only_where_it_could_help():
    search = search_of(unread=[BackendSettings("late", "command", "late.csv")])

    unsure = match(search, wanted(gpu="B200")).miss
    sure = match(search, wanted(gpu="B200", backends=["lab"])).miss

    assert (unsure.reason, "late" in unsure.message) == (offers.REJECTION_REASON_NO_CATALOG, True)
    assert sure.reason == offers.REJECTION_REASON_GPU
    assert match(search, wanted(gpu="T4")).total_offers == 2


def test_marked_offers_come_last_until_their_marks_lapse():
    first, second = match(search_of(), wanted(gpu="T4")).offers
    first.availability = offers.AVAILABILITY_NO_CAPACITY
    one = marks_for([first], "Sold out.", 0)
    whole = marks_for([Offer(backend="lab", availability=offers.AVAILABILITY_FAILED)], "No key.", 9)

    listed = match(search_of(marks=one), wanted(gpu="T4")).offers
    stuck = match(search_of(marks=one), wanted(gpu="T4", regions=["us-east-1"])).miss
    denied = match(search_of(marks=whole), wanted()).miss

    assert [(o.region, o.available) for o in listed] == [
        (second.region, True),
        (first.region, False),
    ]
    assert (stuck.reason, stuck.message[-9:]) == (offers.REJECTION_REASON_NO_CAPACITY, "Sold out.")
    assert denied.reason == offers.REJECTION_REASON_LAUNCH_FAILED
    assert merged(one, whole, MARK_SECONDS) == whole


def test_a_failed_launch_is_not_hidden_behind_a_cheaper_offers_lack_of_stock():
    first, second = match(search_of(), wanted(gpu="T4")).offers
    first.availability = offers.AVAILABILITY_NO_CAPACITY
    second.availability = offers.AVAILABILITY_FAILED
    marks = {**marks_for([first], "Sold out.", 0), **marks_for([second], "No image.", 0)}

    miss = match(search_of(marks=marks), wanted(gpu="T4")).miss

    assert miss.reason == offers.REJECTION_REASON_LAUNCH_FAILED
    assert "some have just failed to start" in miss.message and miss.message.endswith("No image.")


def test_a_run_that_no_fleet_holds_is_shown_what_is_outside():
    def outside(run):
        request = match_request(run, wanted(gpu="0"), outside_limit=1)
        return search_of().answer(request).demands[0]

    assert [one.price_usd for one in outside(wanted(gpu="H100:8")).outside] == ["31.92"]
    assert [one.instance_type for one in outside(wanted(gpu="H100:2")).outside] == ["h100.8"]
    assert outside(wanted(gpu="B200")).outside_miss.reason == offers.REJECTION_REASON_GPU


def test_a_backend_offers_only_its_configured_regions():
    backend = BackendSettings(LAB.name, LAB.type, LAB.catalog, ["EU-WEST-1"])

    assert {one.region for one in match(search_of(backend=backend), wanted()).offers} == {
        "eu-west-1"
    }


@pytest.mark.parametrize(
    "group_by", [[], [offers.OFFER_GROUPING_GPU, offers.OFFER_GROUPING_REGION]]
)
def test_pages_cover_a_listing_once(group_by):
    whole = list_offers(SEARCH, ListOffersRequest(page_size=1000, group_by=group_by))
    request, found = ListOffersRequest(page_size=7, group_by=group_by), []
    while not found or request.page_token:
        page = list_offers(SEARCH, request)
        found += [*page.offers, *page.groups]
        request.page_token = page.next_page_token

    assert found == [*whole.offers, *whole.groups]
    assert sum(one.offer_count for one in whole.groups) + len(whole.offers) == len(EVERY)
    with pytest.raises(ApiError, match="page_token"):
        list_offers(SEARCH, ListOffersRequest(page_token="nonsense"))


def test_groups_have_their_count_and_price_range():
    request = ListOffersRequest(group_by=[offers.OFFER_GROUPING_GPU])

    groups = list_offers(search_of(small_rows()), request).groups

    assert [(g.key, g.offer_count, g.cheapest.price_usd, g.highest_price_usd) for g in groups] == [
        ("none", 4, "0.03", "0.80"),
        ("T4:16GB", 3, "0.20", "0.55"),
        ("A100:80GB", 1, "1.80", "1.80"),
        ("H100:80GB", 3, "4.20", "35.00"),
    ]
