"""Reports, exports and the audit, on real PostgreSQL, against sums worked out another way."""

import asyncio
import csv
import io
import json
import random
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import text

from skerry.common.v1.internal_pb2 import Reading
from skerry.metering.v1 import metering_pb2 as api
from skerry_chassis.charging import MICROSECOND
from skerry_chassis.ids import new_id
from skerry_chassis.memory import Memory
from skerry_chassis.migration import migrate
from skerry_chassis.times import to_timestamp
from skerry_metering import sample_store, store
from skerry_metering.audit import audit_totals
from skerry_metering.servicers import CostServicer
from tests.metering.spans import HOUR, NOON, host, span
from tests.support.services import revisions_of
from tests.support.system import unique_name

MONTH_END = datetime(2026, 2, 1, tzinfo=UTC)
DAY = 24 * HOUR
EVER = MONTH_END - 100 * DAY, MONTH_END + 100 * DAY
GROUPINGS = [f"COST_GROUPING_{by}" for by in ("RUN", "USER", "FLEET", "BACKEND", "TAG", "DAY")]

# Mostly on a midnight or a microsecond from one.
times = st.builds(
    lambda days, micros: MONTH_END + days * DAY + micros * MICROSECOND,
    st.integers(-2, 2),
    st.sampled_from([-1, 0, 1]) | st.integers(0, DAY // MICROSECOND),
)


@st.composite
def instances(draw):
    """An instance's span and then its jobs', each with the versions that it went through."""
    start, *inner, end = sorted(draw(st.lists(times, min_size=2, max_size=8)))
    labels = {"fleet": draw(st.sampled_from("ab")), "rate_nanos": draw(st.integers(0, 10**11))}
    billing = {"minimum_micros": 60 * 10**6, "step_micros": 10**6} if draw(st.booleans()) else {}
    own = host(start_time=start, **labels, **billing)
    histories = [[own, own._replace(version=2, end_time=end)]]
    for first, last in zip(inner, reversed(inner), strict=True):
        if first <= last:
            job = span(
                new_id(),
                start_time=first,
                instance_id=own.instance_id,
                share_ppb=draw(st.integers(0, 10**9 // 3)),
                user_name=draw(st.sampled_from(["ann", "bob"])),
                tags=draw(st.sampled_from(["", '{"team": "x"}'])),
                **labels,
            )
            guessed = job._replace(version=2, end_time=draw(times), end_estimated=True)
            guessed = guessed._replace(end_time=max(first, guessed.end_time))
            histories.append([job, guessed, job._replace(version=3, end_time=last)])
    return histories


def nanos(usd):
    return int(Decimal(usd) * 10**9)


def whole_cost(closed):
    seconds = Fraction((closed.end_time - closed.start_time) // MICROSECOND, 10**6)
    if closed.minimum_micros:
        seconds = max(60, -(-seconds // 1))
    return int(Fraction(closed.rate_nanos * closed.share_ppb, 10**9) * seconds / 3600)


async def report(database, start, end, project="main", by="COST_GROUPING_RUN", **fields):
    period = {"start_time": to_timestamp(start), "end_time": to_timestamp(end)}
    request = api.GetCostReportRequest(project=project, group_by=by, **period, **fields)
    return await CostServicer(database, database).GetCostReport(request, None)


async def export(database, start, end, project="main"):
    period = {"start_time": to_timestamp(start), "end_time": to_timestamp(end)}
    request = api.ExportCostsRequest(project=project, **period)
    chunks = CostServicer(database, database).ExportCosts(request, None)
    return list(csv.DictReader(io.StringIO("".join([chunk.text async for chunk in chunks]))))


@pytest.fixture
async def database(open_database):
    return await open_database("metering")


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(st.lists(instances(), min_size=1, max_size=3), st.lists(times, max_size=3), st.integers())
async def test_totals_and_conservation_are_exact_however_spans_arrive(database, hosts, cuts, seed):
    project, chance = unique_name("project"), random.Random(seed)
    histories = [[one._replace(project=project) for one in own] for some in hosts for own in some]
    deliveries = [one for own in histories for one in own] * 2
    chance.shuffle(deliveries)
    await asyncio.gather(*(store.record(database, deliveries[n::5]) for n in range(5)))

    final = [own[-1] for own in histories]
    total = sum(whole_cost(one) for one in final if not one.run_id)
    of_runs = {one.run_id: whole_cost(one) for one in final if one.run_id}
    edges = sorted({EVER[0], *cuts, EVER[1]})
    seen, by_instance = Counter(), Counter()
    for start, end in pairwise(edges):
        part = await report(database, start, end, project, by := chance.choice(GROUPINGS))
        rows = await export(database, start, end, project)
        is_of_runs = by.endswith(("RUN", "USER", "TAG"))
        idle = [nanos(row["BilledCost"]) for row in rows if row["ResourceType"] != "Run"]
        assert sum(idle) == nanos(part.idle_usd)
        assert sum(nanos(day.cost_usd) for day in part.days) == nanos(part.total_usd)
        assert sum(nanos(row["BilledCost"]) for row in rows) == nanos(part.total_usd)
        grouped = sum(nanos(group.cost_usd) for group in part.groups)
        assert grouped == nanos(part.runs_usd if is_of_runs else part.total_usd)
        seen.update(total=nanos(part.total_usd), runs=nanos(part.runs_usd))
        for row in rows:
            by_instance[row["x_InstanceId"]] += nanos(row["BilledCost"])

    assert (seen["total"], seen["runs"]) == (total, sum(of_runs.values()))
    assert all(by_instance[one.instance_id] == whole_cost(one) for one in final if not one.run_id)
    whole = await report(database, *EVER, project)
    assert +Counter({one.run_id: nanos(one.cost_usd) for one in whole.groups}) == +Counter(of_runs)
    assert whole.estimated_usd == "0.00"
    reading = await store.read(database, project, list(of_runs), [])
    assert {id_: one.cost_nanos for id_, one in reading.closed_totals.items()} == of_runs
    assert (await audit_totals(database, project)).differences == []


async def test_a_report_splits_at_the_periods_edges_and_counts_what_is_open(database):
    own = host(start_time=MONTH_END - 2 * HOUR, gpu_model="H100", backend="lab")
    labels = {"instance_id": own.instance_id, "gpu_model": "H100", "backend": "lab", "gpu_count": 1}
    job = span(new_id(), start_time=MONTH_END - HOUR, end_time=MONTH_END + 3 * HOUR, **labels)
    await store.record(database, [own, job._replace(end_estimated=True)])

    shown = await report(database, MONTH_END - HOUR / 2, MONTH_END + HOUR, by="COST_GROUPING_GPU")

    figures = shown.total_usd, shown.runs_usd, shown.idle_usd, shown.estimated_usd, shown.hourly_usd
    assert (*figures, shown.gpu_hours) == ("12.00", "1.50", "10.50", "1.50", "8.00", 1.5)
    assert [(one.key, one.cost_usd) for one in (*shown.days, *shown.groups)] == [
        ("2026-01-31", "4.00"),
        ("2026-02-01", "8.00"),
        ("H100", "12.00"),
    ]


async def test_tags_group_by_one_key_or_by_all_and_the_limit_keeps_the_dearest(database):
    tags = [{"team": "a"}, {"env": "x", "team": "a"}, {"team": "b"}, {}]
    await store.record(
        database,
        [
            span(new_id(), end_time=NOON + n * HOUR, tags=json.dumps(one) if one else "")
            for n, one in enumerate(tags, 2)
        ],
    )

    by_key = await report(database, NOON - DAY, NOON + DAY, by="COST_GROUPING_TAG", tag="team")
    by_all = await report(database, NOON - DAY, NOON + DAY, by="COST_GROUPING_TAG", limit=3)

    costs = [(one.key, one.cost_usd) for one in by_key.groups]
    assert costs == [("", "5.00"), ("a", "5.00"), ("b", "4.00")]
    assert [one.key for one in by_all.groups] == ["", "team=b", "env=x, team=a"]
    assert by_all.total_groups == 4


async def test_samples_give_gpu_use_and_the_cost_of_idle_gpus_once(database):
    job = span(run_id := new_id(), end_time=NOON + 2 * HOUR, gpu_count=2)
    await store.record(database, [job])
    gpus = [{"id": "a", "utilization_percent": 80}, {"id": "b", "utilization_percent": 0}]
    sample = {"time": to_timestamp(NOON), "gpus": gpus}
    owner = {"attempt_id": job.id, "run_id": run_id, "project": "main"}
    reading = Reading(sample=sample, interval_ms=3_600_000, **owner)

    for _ in range(2):
        await sample_store.record(database, [reading], Memory())

    shown = await report(database, NOON - DAY, NOON + DAY)
    assert (shown.gpu_hours, shown.gpu_utilization_percent, shown.idle_gpus_usd) == (4, 40, "0.50")
    assert shown.groups[0].gpu_utilization_percent == 40
    later = await report(database, NOON + 3 * HOUR, NOON + 4 * HOUR)
    assert (later.groups, later.days, later.HasField("gpu_utilization_percent")) == ([], [], False)


@pytest.mark.parametrize("cell", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", '=a,"b"\nc'])
async def test_an_export_keeps_formulas_as_text(database, cell):
    own = host(end_time=NOON + HOUR, region=cell, gpu_model=cell, instance=cell)
    await store.record(database, [own])

    (row,) = await export(database, NOON, NOON + DAY)

    assert row["RegionId"] == row["x_GpuModel"] == row["ResourceName"] == "'" + cell
    assert (row["BilledCost"], row["ChargePeriodEnd"]) == ("8.00", "2026-01-01T13:00:00Z")


@pytest.mark.parametrize("table", ["run_totals", "run_days", "project_days"])
async def test_the_audit_finds_a_total_that_is_a_nano_dollar_out(database, table):
    await store.record(database, [span(new_id(), end_time=NOON + HOUR)])

    await database.execute(text(f"UPDATE {table} SET cost_nanos = cost_nanos + 1"))

    (difference,) = (await audit_totals(database, "main")).differences
    assert "$1.00, not $1.000000001" in difference


async def test_spans_from_before_there_were_reports_are_in_them(open_database, tmp_path):
    database, run_id = await open_database("metering", migrated=False), new_id()
    for path in revisions_of("metering").glob("000[12]_*.py"):
        (tmp_path / path.name).write_text(path.read_text())
    await migrate(database, tmp_path)
    await database.execute(
        text(f"""
            INSERT INTO spans VALUES ('{new_id()}', 2, '2026-01-31 23:00Z', '2026-02-01 02:00Z',
                false, 8000000000, 125000000, 'main', 'ann', 'a', '{new_id()}', '{run_id}', 'old')
        """)
    )
    totals = f"INSERT INTO run_totals VALUES ('{run_id}', 'main', 3000000000, 10800000000)"
    await database.execute(text(totals))

    await migrate(database, revisions_of("metering"))

    assert (await report(database, MONTH_END, MONTH_END + DAY)).groups[0].cost_usd == "2.00"
    assert (await audit_totals(database, "main")).differences == []
