import asyncio
import random
from datetime import timedelta
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skerry.money import format_usd, parse_usd
from skerry_chassis.charging import MICROSECOND
from skerry_chassis.ids import new_id
from skerry_metering import store
from skerry_metering.ledger import Amount
from tests.metering.spans import HOUR, NOON, host, span


def test_an_eighth_of_an_eight_dollar_host_costs_a_dollar_an_hour():
    assert span().accrued(NOON + HOUR) == Amount(10**9, 3_600_000_000)
    assert span(end_time=NOON + HOUR).accrued(NOON + 9 * HOUR).cost_nanos == 10**9
    assert span().accrued(NOON - HOUR) == Amount(0, 0)


@pytest.mark.parametrize(
    ("seconds", "minimum", "step", "billed"),
    [(0, 60, 1, 60), (59.5, 60, 1, 60), (60.1, 60, 1, 61), (61, 0, 60, 120), (120, 0, 60, 120)],
)
def test_a_host_is_billed_its_minimum_and_in_whole_steps(seconds, minimum, step, billed):
    rules = {"minimum_micros": minimum * 10**6, "step_micros": step * 10**6}
    closed = host(rate_nanos=3600 * 10**9, end_time=NOON + timedelta(seconds=seconds), **rules)

    assert closed.accrued(NOON).cost_nanos == billed * 10**9
    assert [part.cost_nanos for part in closed.slices(None, NOON + HOUR)] == [billed * 10**9]


@given(st.integers(0, 10**12), st.lists(st.integers(0, 10**12), max_size=5), st.integers(0, 10**11))
def test_slices_add_up_wherever_the_cuts_fall(micros, cuts, rate):
    closed = host(rate_nanos=rate, end_time=NOON + micros * MICROSECOND, step_micros=60 * 10**6)
    edges = [NOON + at * MICROSECOND for at in sorted({-1, *cuts, micros, 10**13})]

    parts = [part for start, end in pairwise(edges) for part in closed.slices(start, end)]

    whole = Amount(sum(part.cost_nanos for part in parts), sum(part.micros for part in parts))
    assert whole == closed.accrued(NOON)
    assert all(part.start_time.date() == part.day for part in parts)


@pytest.mark.parametrize(
    ("nanos", "text"),
    [(0, "0.00"), (1, "0.000000001"), (1_200_000_000, "1.20"), (10**15, "1000000.00")],
)
def test_money_is_written_exactly(nanos, text):
    assert format_usd(nanos) == text


@given(st.integers(0, 10**18))
def test_money_survives_being_written_and_read(nanos):
    assert parse_usd(format_usd(nanos)) == nanos


@pytest.mark.parametrize("text", ["", "free", "NaN", "-1", "1e99", "1,20", "0.0000000001"])
def test_a_bad_amount_is_refused(text):
    with pytest.raises(ValueError, match=r"amount|decimals"):
        parse_usd(text)


@pytest.mark.parametrize("seed", range(3))
async def test_totals_are_exact_however_spans_are_repeated_and_reordered(open_database, seed):
    database, chance = await open_database("metering"), random.Random(seed)
    run_ids = [new_id() for _ in range(3)]
    deliveries, expected = [], dict.fromkeys(run_ids, Amount())
    for _ in range(40):
        opened = span(chance.choice(run_ids), rate_nanos=chance.randrange(10**11))
        guessed = opened._replace(version=2, end_time=NOON + HOUR, end_estimated=True)
        closed = opened._replace(version=3, end_time=NOON + chance.random() * HOUR)
        deliveries += [opened, guessed, closed] * 2
        expected[opened.run_id] += closed.accrued(NOON)
    chance.shuffle(deliveries)

    await asyncio.gather(*(store.record(database, deliveries[n::20]) for n in range(20)))

    reading = await store.read(database, "main", run_ids, [])
    assert (reading.closed_totals, reading.spans) == (expected, [])


async def test_a_reading_has_open_spans_and_nothing_of_other_projects(open_database):
    database, run_id = await open_database("metering"), new_id()
    opened, closed = span(run_id), span(run_id, end_time=NOON + HOUR)
    await store.record(database, [opened, closed])

    own = await store.read(database, "main", [run_id], [])
    other = await store.read(database, "other", [run_id], [opened.id, closed.id])

    assert (own.closed_totals[run_id].cost_nanos, own.spans) == (10**9, [opened])
    assert (other.closed_totals, other.spans) == ({}, [])
