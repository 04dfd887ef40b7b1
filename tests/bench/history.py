"""Whether ten times the history slows anything. Two servers are measured in turns."""

import statistics
import tempfile

from skerry.runs.v1.runs_pb2 import ListEventsRequest, ListRunsRequest
from skerry.runs.v1.runs_pb2_grpc import RunServiceStub
from tests.bench.copies import copy_rows, sql_id
from tests.bench.figures import Figure, seconds_for
from tests.bench.tasks import one_task
from tests.support.system import System, task

SMALL, LARGE = 100_000, 1_000_000
TURNS = 150


def measure(system):
    with tempfile.TemporaryDirectory(prefix="skerry-bench-") as home, System(home) as large:
        add_history(system, SMALL)
        add_history(large, LARGE)
        # The pages come first, while the newest runs are copies.
        for work, timer in [
            ("A page of 100 runs", pages_of("ListRuns", ListRunsRequest, "runs")),
            ("A page of 100 events", pages_of("ListEvents", ListEventsRequest, "events")),
            ("ApplyRun to started", lambda one: one_task(one)[0]),
        ]:
            turns = [(timer(system), timer(large)) for _ in range(TURNS)]
            before, after = map(statistics.median, zip(*turns, strict=True))
            note = f"{after:.3g} ms against {before:.3g}, medians of {TURNS}"
            yield Figure(f"{work}, ten times the history", after / before, "x", 1.2, note)


def pages_of(method, kind, field):
    """Each call turns a page, so that none is read twice."""
    requests = {}

    def turn(system):
        request = requests.setdefault(system, kind(project="main", page_size=100))
        page = system.client._connection.call(
            lambda channel: getattr(RunServiceStub(channel), method), request
        )
        assert len(getattr(page, field)) == 100
        assert field != "runs" or all(float(run.cost_usd) > 0 for run in page.runs)
        request.page_token = page.next_page_token

    return lambda system: 1000 * seconds_for(lambda: turn(system))


def add_history(system, count):
    """With all that a finished task leaves behind in every service."""
    model = system.run(task("echo done"))
    of_run = f"run_id = '{model.id}'"
    attempt_id = model.jobs[0].attempts[0].id
    run, job, attempt = (sql_id(kind, "n") for kind in ("run", "job", "attempt"))
    named = {"run_id": run, "run_name": "'run-' || n"}
    own = {"id": run, "name": "'run-' || n", "request_id": "md5(CAST(n AS text))", "position": None}
    for table, rows, changed in [
        ("runs.runs", f"id = '{model.id}'", own),
        ("runs.revisions", of_run, named),
        ("runs.jobs", of_run, {**named, "id": job}),
        ("runs.attempts", of_run, {**named, "id": attempt, "job_id": job}),
        ("runs.events", of_run, {**named, "attempt_id": attempt, "position": None}),
        ("runs.log_chunks", f"attempt_id = '{attempt_id}'", {"attempt_id": attempt}),
        ("fleets.allocations", f"id = '{attempt_id}'", {"id": attempt}),
        ("metering.spans", of_run, {**named, "id": attempt}),
        ("metering.run_totals", of_run, named),
        ("metering.run_days", of_run, named),
    ]:
        copy_rows(system, table, rows, range(count), changed)
    system.sql("VACUUM ANALYZE")
    system.sql("CHECKPOINT")
