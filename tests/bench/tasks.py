"""How quickly tasks start and end, through Envoy and the Python client."""

import time

from skerry.runs.v1.runs_pb2 import RUN_STATUS_DONE
from tests.bench.figures import median_of, seconds_for
from tests.support.system import task

# The job itself says when it ran, so that no part of Skerry times itself.
STAMP = 'echo "$EPOCHREALTIME"'


def measure(system):
    system.run(task("true"))
    starts, ends = zip(*(one_task(system) for _ in range(50)), strict=True)
    yield median_of("ApplyRun to the job's process running", starts, "ms", 100)
    yield median_of("Process exit to DONE in the API", ends, "ms", 100)
    bursts = [seconds_for(lambda: burst(system, 100)) for _ in range(5)]
    yield median_of("100 no-op tasks, all done", bursts, "s", 4)
    for _ in range(20):
        system.start(task("sleep 1000"))
    listings = [seconds_for(lambda: system.skerry("ps")) for _ in range(9)]
    yield median_of("skerry ps, with 20 running", listings, "s", 0.6)


def one_task(system):
    spec = task(STAMP, "sleep 0.2", STAMP)
    applied = time.time()
    run = system.finish(system.client.apply_run(spec))
    done = time.time()
    assert run.status == RUN_STATUS_DONE
    assert run.cost_usd
    started, exited = map(float, system.log(run).split())
    return (started - applied) * 1000, (done - exited) * 1000


def burst(system, count):
    """One client applies them one after another, and then sees each one DONE."""
    runs = [system.client.apply_run(task("true")) for _ in range(count)]
    while list(system.client.list_runs(active_only=True)):
        time.sleep(0.02)
    newest = zip(reversed(runs), system.client.list_runs(), strict=False)
    assert all((seen.id, seen.status) == (run.id, RUN_STATUS_DONE) for run, seen in newest)
