"""How quickly runs are planned, through Envoy, as fleets and catalogs grow.

It uses gpuhunt's aws.csv and gcp.csv from the folder that SKERRY_BENCH_CATALOGS names. Without
them it generates as many rows.
"""

import csv
import io
import os
import random
import statistics
from pathlib import Path

import psutil
import yaml

import skerry_spec
from skerry.fleets.v1.plan_pb2 import PLAN_OUTCOME_LAUNCH
from tests.bench.figures import Figure, median_of, seconds_for
from tests.support.catalogs import large_catalog
from tests.support.waiting import until

TARGET_MS = {1: 15, 10: 20, 100: 60}
PLANS = 100
# Nothing is rented, so a provider that has no machines will do.
PROVIDER = ["sh", "-c", """echo '{"machines": []}'"""]
GPUS = ["T4", "L4", "A100", "H100", "16GB..", "24GB..:1..", "40GB..:2..8", "nvidia:1..4", "8", "0"]


def measure(system):
    catalogs, origin = _catalogs()
    chance, regions = random.Random(5), _regions(catalogs)
    rows = _serve(system, catalogs, copies=1)
    applied = 0
    for count, target in TARGET_MS.items():
        for number in range(applied, count):
            system.client.apply_fleet(_fleet(number, chance, regions))
        applied = count
        times = _plan_times(system, chance)
        yield median_of(f"PlanRun, {count} fleet{'s' * (count > 1)}", times, "ms", target)
    memory = psutil.Process(system.pid("offers")).memory_info().rss / 1e6
    yield Figure("The offers service's memory", memory, "MB", 180, f"RSS, {rows:,} {origin} rows")

    more = _serve(system, catalogs, copies=10)
    slower = statistics.median(_plan_times(system, chance))
    note = f"{slower:.3g} ms with {more:,} rows and {applied} fleets"
    yield Figure("PlanRun, ten times the rows", slower / statistics.median(times), "x", 10, note)


def _catalogs():
    if folder := os.environ.get("SKERRY_BENCH_CATALOGS"):
        return {name: Path(folder, f"{name}.csv").read_bytes() for name in ("aws", "gcp")}, "real"
    return {"aws": large_catalog(23_000, seed=1), "gcp": large_catalog(63_000, seed=2)}, "generated"


def _regions(catalogs):
    rows = (row for data in catalogs.values() for row in csv.DictReader(io.StringIO(data.decode())))
    places = {row["location"] for row in rows}
    return sorted({place if place[-1].isdigit() else place.rpartition("-")[0] for place in places})


def _serve(system, catalogs, copies):
    """Restart with each catalog as that many backends, and return how many rows they hold."""
    system.down()
    backends = []
    for name, data in catalogs.items():
        for copy in range(copies):
            file = f"{name}-{copy}.csv"
            (system.home / file).write_bytes(data)
            backends.append(
                {"name": f"{name}-{copy}", "type": "command", "command": PROVIDER, "catalog": file}
            )
    system.configure(yaml.safe_dump({"local_fleet": "off", "backends": backends}))
    system.up()

    def rows():
        counts = [one.offer_count for one in system.client.list_offers(limit=1).catalogs]
        return all(counts) and sum(counts)

    return until(rows, "the catalogs")


def _fleet(number, chance, regions):
    """No two are alike. The first can hold most runs, so that plans list offers."""
    fleet = {"type": "fleet", "name": f"fleet-{number}", "nodes": f"0..{chance.randint(1, 50)}"}
    fleet |= {"spot_policy": "auto", "blocks": "auto", "max_price": 200 + number}
    if number:
        fleet |= {
            "spot_policy": chance.choice(["auto", "auto", "on-demand", "spot"]),
            "blocks": chance.choice([1, "auto", "shared"]),
            "max_price": round(chance.uniform(1, 120), 3),
            "regions": chance.sample(regions, chance.randint(1, 12)),
            "resources": {"cpu": f"{chance.randint(1, 16)}..", "memory": f"{4 + number / 4}GB.."},
        }
        if chance.random() < 0.6:
            fleet["resources"]["gpu"] = chance.choice(GPUS)
    return yaml.safe_dump(fleet)


def _run(chance):
    """Its memory and price are drawn from a continuum, so that no cache can have seen it."""
    resources = {"gpu": chance.choice(GPUS), "cpu": f"{chance.randint(1, 8)}.."}
    resources["memory"] = f"{chance.uniform(2, 30):.3f}GB.."
    run = {"type": "task", "commands": ["true"], "resources": resources}
    run["spot_policy"] = chance.choice(["auto", "on-demand", "spot"])
    run["max_price"] = round(chance.uniform(20, 150), 4)
    return skerry_spec.read_text(yaml.safe_dump(run), "run", {})[0].spec


def _plan_times(system, chance):
    specs, plans = [_run(chance) for _ in range(PLANS + 1)], []
    times = [seconds_for(lambda s=spec: plans.append(system.client.plan_run(s))) for spec in specs]
    launches = [plan for plan in plans if plan.outcome == PLAN_OUTCOME_LAUNCH and plan.offers]
    assert len(launches) > PLANS * 0.7, "most plans must find offers, or this times refusals"
    return [seconds * 1000 for seconds in times[1:]]  # The first opens connections.
