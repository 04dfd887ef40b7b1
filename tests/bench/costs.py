"""Reading costs from a large ledger, filling it, and how far limits are overshot."""

import json
import time
from datetime import UTC, datetime, timedelta

from skerry.metering.v1.internal_pb2 import RecordSpansRequest, Span
from skerry.metering.v1.internal_pb2_grpc import LedgerServiceStub
from skerry.runs.v1.runs_pb2 import ListRunsRequest
from skerry.runs.v1.runs_pb2_grpc import RunServiceStub
from skerry_chassis.times import to_timestamp
from tests.bench.copies import copy_rows, id_of, sql_id
from tests.bench.figures import Figure, median_of, seconds_for
from tests.support.jobs import at_full_price
from tests.support.system import task

RUNS, ATTEMPTS = 100_000, 10
RUNS_IN_A_BATCH = 100  # Fleets sends up to 1,000 spans at a time.
MONTH = timedelta(days=30)


def measure(system):
    yield from overshoots(system)

    end = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    copy_runs(system, system.run(task("true")).id)
    batches = range(0, RUNS, RUNS_IN_A_BATCH)
    seconds = sum(ingest(system, spans_of(first, end - MONTH)) for first in batches)
    note = f"{RUNS * ATTEMPTS:,} spans, each sent open and then closed"
    yield Figure("Spans into the ledger", RUNS * ATTEMPTS / seconds, "/s", 5000, note, True)
    system.sql("VACUUM ANALYZE")

    request = ListRunsRequest(project="main", page_size=100)

    def turn_page():
        page = system.client._connection.call(lambda to: RunServiceStub(to).ListRuns, request)
        assert [float(run.cost_usd) > 0 for run in page.runs] == [True] * 100
        request.page_token = page.next_page_token

    pages = [1000 * seconds_for(turn_page) for _ in range(200)]
    yield median_of("A page of 100 runs with costs", pages, "ms", 25)

    def report(by):
        assert float(system.client.get_cost_report(by, end - MONTH, end).runs_usd) > RUNS

    for by in ("project", "user"):
        times = [1000 * seconds_for(lambda by=by: report(by)) for _ in range(21)]
        yield median_of(f"A month by {by}", times, "ms", 100)


def overshoots(system):
    """At a dollar a second, dollars are seconds."""
    hog = {"resources": at_full_price(system)}
    runs = [system.run(task("exec sleep 100", max_cost_usd="1", **hog)) for _ in range(10)]
    yield worst("Spending beyond max_cost", [float(run.cost_usd) - 1 for run in runs])

    beyond = []
    for _ in range(10):
        limit = round(float(system.client.get_cost_report().runs_usd) + 2, 6)
        budget = {"type": "budget", "name": "stop", "limit": limit, "action": "stop"}
        system.client.apply_budget(json.dumps({**budget, "user": "admin"}))
        system.run(task("exec sleep 100", **hog))
        beyond.append(float(system.client.list_budgets()[0].spent_usd) - limit)
    system.client.delete_budget("stop")
    yield worst("Spending beyond a stop budget", beyond)


def worst(work, seconds):
    assert min(seconds) >= 0
    return Figure(work, max(seconds), "s", 2, f"the most of {len(seconds)}, with the job's stop")


def copy_runs(system, model):
    run, job, attempt = sql_id("run", "n"), sql_id("job", "n"), sql_id("attempt", "n", "k")
    of_run, numbers = f"run_id = '{model}'", range(RUNS)
    own = {"id": run, "name": "'run-' || n", "request_id": "NULL", "position": None}
    copy_rows(system, "runs.runs", f"id = '{model}'", numbers, own)
    own = {"id": job, "run_id": run, "attempt_number": ATTEMPTS}
    copy_rows(system, "runs.jobs", of_run, numbers, own)
    own = {"id": attempt, "job_id": job, "run_id": run, "number": "k"}
    copy_rows(system, "runs.attempts", of_run, numbers, own, each=ATTEMPTS)


def spans_of(first, start):
    """Attempts of 20 minutes, by 50 users on 10 fleets."""
    step, length = (MONTH - timedelta(hours=4)) / RUNS, timedelta(minutes=20)
    return [
        Span(
            id=id_of("attempt", n, k),
            version=2,
            start_time=to_timestamp(began := start + n * step + (k - 1) * length),
            end_time=to_timestamp(began + length),
            rate_nanos=22 * 10**9,
            share_ppb=125_000_000,
            project="main",
            user=f"user-{n % 50}",
            fleet=f"fleet-{n // 50 % 10}",
            instance_id=id_of("instance", n // 8),
            run_id=id_of("run", n),
            run_name=f"run-{n}",
            gpu_model="H100",
            gpu_count=1,
        )
        for n in range(first, first + RUNS_IN_A_BATCH)
        for k in range(1, ATTEMPTS + 1)
    ]


def ingest(system, spans):
    opened, closed = RecordSpansRequest(spans=spans), RecordSpansRequest(spans=spans)
    for span in opened.spans:
        span.version = 1
        span.ClearField("end_time")
    began = time.perf_counter()
    for request in (opened, closed):
        system.call_internal("metering", LedgerServiceStub, "RecordSpans", request)
    return time.perf_counter() - began
