"""What the server takes when it has nothing to do, and how quickly it comes up."""

import contextlib
import time

import psutil

from tests.bench.figures import Figure, median_of, seconds_for
from tests.bench.tasks import burst

IDLE_SECONDS = 60


def measure(system):
    ups = []
    for _ in range(5):
        system.down()
        ups.append(seconds_for(system.up))
    yield median_of("Warm skerry up", ups, "s", 5)

    burst(system, 100)  # Idle after work, when pools and caches are full.
    time.sleep(20)
    roots, share = roots_of(system), idle_percent(system)
    yield Figure("Idle CPU, all processes", share, "%", 1, f"of one core, over {IDLE_SECONDS} s")
    sizes = list(of_each(roots, lambda process: process.memory_full_info().pss))
    yield Figure("Idle memory, all processes", sum(sizes) / 1e6, "MB", 550, f"PSS of {len(sizes)}")


def roots_of(system):
    return [psutil.Process(system.json("status")["pid"]), psutil.Process(system.pid("shim"))]


def idle_percent(system):
    before = cpu_seconds(roots := roots_of(system))
    time.sleep(IDLE_SECONDS)
    return (cpu_seconds(roots) - before) / IDLE_SECONDS * 100


def cpu_seconds(roots):
    """Children that have ended count too."""
    return sum(of_each(roots, lambda process: sum(process.cpu_times()[:4])))


def of_each(roots, read):
    for process in {one for root in roots for one in (root, *root.children(recursive=True))}:
        with contextlib.suppress(psutil.NoSuchProcess):
            yield read(process)
