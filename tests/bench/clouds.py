"""From a stock-out to the next launch, each as the cloud's stand-in saw it."""

import contextlib
import json
import tempfile
from pathlib import Path

import yaml

from tests.bench.figures import median_of
from tests.clouds.aws import Aws, running_moto
from tests.clouds.gcp import Gcp
from tests.clouds.lambda_cloud import Lambda
from tests.support.waiting import until

ROUNDS = 5


def measure(system):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="skerry-clouds-")))

        def start(kind, name, *needs):
            return name, stack.enter_context(contextlib.closing(kind(folder / name, *needs)))

        # A mark is by backend, so each round has one of its own.
        _, aws = start(Aws, "aws", stack.enter_context(running_moto()))
        clouds = {f"aws{n}": aws for n in range(ROUNDS)}
        clouds |= dict(start(Gcp, f"gcp{n}") for n in range(ROUNDS))
        for name in (f"{use}{n}" for use in ("lambda", "alone") for n in range(ROUNDS)):
            clouds[name] = cloud = start(Lambda, name)[1]
            cloud.keep_real_limits()
            cloud.tells_stock = False
        system.down()
        system.configure(yaml.safe_dump({"backends": [c.entry(name=n) for n, c in clouds.items()]}))
        system.up()

        def rounds(*uses, **keys):
            return [
                failover(system, {f"{use}{n}": clouds[f"{use}{n}"] for use in uses}, **keys)
                for n in range(ROUNDS)
            ]

        yield median_of("AWS: a stock-out, to the next zone", rounds("aws"), "s", 1)
        yield median_of("Google Cloud: the same", rounds("gcp"), "s", 1)
        moved = rounds("lambda", "aws", regions=["us-east-1"])
        yield median_of("Lambda: to the next backend's offer", moved, "s", 1)
        # Lambda allows one launch in 12 s, and may count one that failed.
        yield median_of("Lambda: to its own next offer", rounds("alone"), "s", 1, tolerated=13)


def failover(system, clouds, **keys):
    first = next(iter(clouds.values()))
    for cloud in clouds.values():
        cloud.launches.clear()
        cloud.sold_out.clear()
    first.sold_out.add((first.offer.instance_type, first.first_places[0]))
    fleet = {"type": "fleet", "name": "one", "nodes": 1, "resources": {"gpu": "L4"}, **keys}

    def launches():
        return sorted(one.time for cloud in clouds.values() for one in cloud.launches)

    system.client.apply_fleet(json.dumps({**fleet, "backends": list(clouds)}))
    until(lambda: len(launches()) > 1, "the second launch")
    system.client.delete_fleet("one")
    until(lambda: "one" not in [one.name for one in system.client.list_fleets()], "its deletion")
    return launches()[1] - launches()[0]
