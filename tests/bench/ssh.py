"""Enrolling a host, and jobs and logs over SSH. The host is an sshd on loopback."""

import time

from tests.bench.figures import Figure, median_of, seconds_for
from tests.bench.tasks import one_task
from tests.support.fleets import SshFleet, shim_of
from tests.support.sshd import Sshd
from tests.support.system import task

LOG_BYTES = 200 * 10**6


def measure(system):
    enrolments = []
    for _ in range(5):
        with Sshd() as host:
            fleet = SshFleet(system, host)
            enrolments.append(seconds_for(fleet.apply))
            fleet.__exit__()
    yield median_of("Enrolling a host: all of skerry apply", enrolments, "s", 3)

    with Sshd() as host, SshFleet(system, host):
        system.run(task("true"))
        starts = [one_task(system)[0] for _ in range(50)]
        yield median_of("ApplyRun to process running, over SSH", starts, "ms", 120)
        rates = [log_rate(system) for _ in range(3)]
        yield median_of("Logs from host to client", rates, "MB/s", 20, at_least=True)
        shim = shim_of(host)
        yield Figure(
            "The shim's memory, after all that", shim.memory_info().rss / 1e6, "MB", 30, "RSS"
        )


def log_rate(system):
    """Random bytes, which nothing on the way can compress."""
    began = time.perf_counter()
    run = system.client.apply_run(task(f"head -c {LOG_BYTES} /dev/urandom"))
    received = sum(len(chunk.data) for chunk in system.client.stream_logs(run.id, follow=True))
    assert received == LOG_BYTES
    return LOG_BYTES / 1e6 / (time.perf_counter() - began)
