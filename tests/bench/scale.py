"""A thousand hosts and ten thousand jobs. The hosts are hollow, and all else is real."""

import os
import statistics
import time
from collections import Counter

import yaml

from tests.bench.figures import Figure, seconds_for
from tests.bench.hollow_fleet import HollowFleet, wait_for
from tests.bench.hollow_hosts import GPUS
from tests.support.serving import http_client
from tests.support.system import task, unique_name

HOSTS = int(os.environ.get("SKERRY_BENCH_HOSTS", 1000))
JOBS, PROBED, REPLICAS_EACH = GPUS * HOSTS, 2 * HOSTS, 20
SETTLING_SECONDS, STEADY_SECONDS = 30, 60
ONE_GPU = {"gpu": {"count": {"min": 1, "max": 1}}}
_LIVE = "SELECT count(*) FROM runs.attempts WHERE end_time IS NULL"


def measure(system):
    without_local_fleet(system)
    with HollowFleet(system, HOSTS) as fleet:
        fill(fleet)
        yield from steady(fleet)
        waits = start_waits(fleet)
        note = f"of {len(waits)}; the median is {statistics.median(waits):.0f} ms"
        p99 = statistics.quantiles(waits, n=100)[-1]
        yield Figure("ApplyRun to started under that load, p99", p99, "ms", 500, note)
        yield start_rate(fleet, callers=32)
        yield start_rate(fleet, callers=100)
        yield gateway_return(fleet)
        yield large_service(fleet, "whose hosts are new to serving", tolerated=35)
        yield large_service(fleet, "on hosts that serve already", tolerated=20)
        assert fleet.report()["gpus_held_twice"] == 0
        assert system.logged_errors() == []


def without_local_fleet(system):
    system.down()
    # So that samples are also being removed, as they are once a server has been up for hours.
    system.configure("local_fleet: off\nmetrics_retention: 30s\n")
    system.up()


def service(replicas, **keys):
    probe = {"type": "http", "url": "/health", "interval": "10s"}
    keys |= {"port": "auto", "commands": ["sleep 1d"], "replicas": replicas, "probes": [probe]}
    return yaml.safe_dump({"type": "service", "name": unique_name("app"), **keys})


def fill(fleet):
    fleet.enrol()
    count = PROBED // REPLICAS_EACH
    fleet.apply_all(service(REPLICAS_EACH, resources={"gpu": 1}) for _ in range(count))
    until_ready(fleet, PROBED)
    fleet.apply_all(task("sleep 1d", resources=ONE_GPU) for _ in range(JOBS - PROBED))
    wait_for(lambda: fleet.report()["running"] == JOBS, "all jobs to run")


def ready_count(fleet):
    """A replica is ready once Envoy has acknowledged it."""
    return fleet.system.sql("SELECT coalesce(sum(ready_count), 0) FROM runs.services")[0][0]


def until_ready(fleet, count):
    wait_for(lambda: ready_count(fleet) >= count, "all replicas to be ready")


def by_part(used):
    return ", ".join(f"{part} {amount:.3g}" for part, amount in used.most_common())


def steady(fleet):
    time.sleep(SETTLING_SECONDS)
    before = fleet.report()["samples"]
    cpu, memory = fleet.usage(STEADY_SECONDS)
    assert fleet.report()["samples"] - before >= JOBS * (STEADY_SECONDS // 10 - 1)
    fresh = "SELECT count(*) FROM metering.latest_readings WHERE stale_time > now()"
    assert fleet.system.sql(fresh) == [(JOBS,)]
    for what, used, unit, target in (("CPU", cpu, "%", 25), ("memory", memory, "MB", 1500)):
        hollow = used.pop("hollow hosts")
        note = f"{by_part(used)}; apart, the hosts {hollow:.3g}"
        work = f"{HOSTS:,} hosts and {JOBS:,} jobs: {what}"
        yield Figure(work, used.total(), unit, target, note)


def start_waits(fleet, count=300):
    """Milliseconds from before each call until a host has the start, at ten runs a second."""
    applied = {}
    for _ in range(count):
        applied[(spec := task("true")).name] = time.time()
        fleet.system.client.apply_run(spec)
        time.sleep(max(0, applied[spec.name] + 0.1 - time.time()))
    started = await_starts(fleet, applied)
    return [1000 * (started[name] - began) for name, began in applied.items()]


def await_starts(fleet, names):
    started = {}
    wait_for(lambda: started.update(fleet.start_times()) or started.keys() >= set(names), "starts")
    return {name: started[name] for name in names}


def start_rate(fleet, callers):
    until_only_held_jobs_run(fleet.system)
    specs = [task("true") for _ in range(6 * HOSTS)]
    before, callers_before, began = fleet.cpu_seconds(), time.process_time(), time.time()
    fleet.apply_all(specs, callers)
    seconds = max(await_starts(fleet, [spec.name for spec in specs]).values()) - began
    until_only_held_jobs_run(fleet.system)
    used = fleet.cpu_seconds() - before + Counter(callers=time.process_time() - callers_before)
    each = Counter({part: 1000 * amount / len(specs) for part, amount in used.items()})
    note = f"{len(specs):,} that also end, in {seconds:.1f} s; CPU ms for each: {by_part(each)}"
    work = f"Separate runs started a second, by {callers} callers"
    return Figure(work, len(specs) / seconds, "", 200, note, True)


def until_only_held_jobs_run(system):
    wait_for(lambda: system.sql(_LIVE) == [(JOBS,)], "the short tasks to end")


def gateway_return(fleet):
    system = fleet.system
    until_only_held_jobs_run(system)
    before, pid = fleet.report(), system.pid("agent-gateway")

    def kill_and_wait():
        system.kill("agent-gateway", pid)
        wait_for(lambda: fleet.report()["connected"] < HOSTS, "the connections to break")
        fleet.until_all_take_work()
        system.run(task("true"))  # Which waits behind the replay of every journal.

    seconds, after = seconds_for(kill_and_wait), fleet.report()
    assert (after["starts"], after["stops"]) == (before["starts"] + 1, before["stops"])
    assert system.sql(_LIVE) == [(JOBS,)]
    return Figure("Gateway killed, to all hosts back", seconds, "s", 30, "no job was disturbed")


def large_service(fleet, where, tolerated):
    """It is spread over all hosts, and the first replica on a host takes a new `ssh`."""
    count, ready, before = 5 * HOSTS, ready_count(fleet), fleet.cpu_seconds()
    began = time.perf_counter()
    run = fleet.system.client.apply_run(service(count))
    until_ready(fleet, ready + count)
    seconds, used = time.perf_counter() - began, fleet.cpu_seconds() - before
    with http_client(fleet.system.token) as http:
        assert http.get(run.url).text == "hollow"
    work, note = f"{count:,} replicas {where}", f"CPU seconds: {by_part(used)}"
    return Figure(work, seconds, "s", 10, note, tolerated=tolerated)
