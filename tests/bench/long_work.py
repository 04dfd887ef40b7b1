"""How soon an interrupted job runs again, and what waiting schedules cost."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from tests.bench.figures import Figure, median_of
from tests.bench.footprint import idle_percent
from tests.support.fleets import SshFleet
from tests.support.sshd import Sshd
from tests.support.system import task
from tests.support.waiting import until

SCHEDULED = 10_000


def measure(system):
    with Sshd() as host, SshFleet(system, host):
        waits = [restart(system) for _ in range(20)]
    yield median_of("Interruption to next attempt, no backoff", waits, "ms", 300)

    before = settled_idle_percent(system)
    with ThreadPoolExecutor(20) as pool:
        specs = [task("true", schedule={"cron": ["0 0 29 2 *"]}) for _ in range(SCHEDULED)]
        list(pool.map(system.client.apply_run, specs))
    until(lambda: not system.sql("SELECT 1 FROM runs.work WHERE due_at < now() + '1h'"))
    after = settled_idle_percent(system)
    note = f"of a core: {after:.2f}% against {before:.2f}%"
    yield Figure(f"Idle CPU added by {SCHEDULED:,} schedules", after - before, "%", 0.1, note)


def settled_idle_percent(system):
    time.sleep(70)  # For PostgreSQL to vacuum what the work before has left.
    return idle_percent(system)


def restart(system):
    """The job's runner is killed, and the next attempt says when it began."""
    spec = task("echo $PPID $(date +%s.%N)", "exec sleep 1000", retry={"backoff": {}})
    run = system.start(spec)
    runner = int(until(lambda: system.log(run)).split()[0])
    began = time.time()
    os.kill(runner, signal.SIGKILL)
    jobs = (change.jobs[0] for change in system.client.watch_run(run.id))
    next(job for job in jobs if len(job.attempts) == 2 and job.ready)
    again = float(until(lambda: system.log(run)).split()[1])
    system.finish(system.client.stop_run(run.id, abort=True))
    return 1000 * (again - began)
