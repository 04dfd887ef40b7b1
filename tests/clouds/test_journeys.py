"""Each cloud, as a user meets it: from a fleet's file to the machine's deletion."""

import contextlib
import json
from decimal import Decimal
from ipaddress import ip_address

import pytest
import yaml

from skerry.runs.v1.runs_pb2 import ATTEMPT_REASON_INTERRUPTED, RUN_STATUS_DONE
from skerry_chassis.clouds import CLOUDS
from tests.backends.providers import PROVIDERS
from tests.clouds.guest import require_guests
from tests.support.system import System, unique_name
from tests.support.waiting import until

# The catalog's $0.80, 200 GB of disk for an hour, and a public address.
PRICES = {"aws": "0.826917808", "gcp": "0.83239726", "lambda": "0.80"}


@pytest.fixture(scope="module", params=CLOUDS)
def cloud(request, tmp_path_factory):
    require_guests()
    needs = [request.getfixturevalue("moto")] if request.param == "aws" else []
    with contextlib.closing(
        PROVIDERS[request.param](tmp_path_factory.mktemp("c"), *needs)
    ) as cloud:
        cloud.boots = True
        yield cloud


@pytest.fixture(scope="module")
def system(cloud, tmp_path_factory):
    """Marks are by backend, so each test has its own on the one account."""
    backends = [
        cloud.entry(name="broken", **cloud.wrong_credentials()),
        *(cloud.entry(name=name) for name in ("plain", "stock", "spare", "spot", "cluster")),
        cloud.entry(name="hasty", timeout="10s"),
    ]
    config = yaml.safe_dump({"local_fleet": "off", "backends": backends})
    with System(tmp_path_factory.mktemp("home"), config) as system:
        yield system
        assert system.logged_errors() == []


@contextlib.contextmanager
def fleet(system, cloud, *backends, **keys):
    """Yields the machines made meanwhile."""
    name, before = unique_name("fleet"), len(cloud.made)
    keys = {"type": "fleet", "name": name, "nodes": "0..2", "backends": backends, **keys}
    system.skerry("apply", "-f", "-", "-y", stdin=json.dumps(keys).encode())
    try:
        yield name, lambda: cloud.made[before:]
    finally:
        cloud.sold_out.clear()
        for run in system.client.list_runs(active_only=True):
            system.client.stop_run(run.id, abort=True)
        system.skerry("fleet", "delete", name, "-y")
        until(lambda: not list(system.client.list_fleets()), "the fleet to go")
    assert cloud.billed() == []


def task_file(*commands, **keys):
    keys = {"name": unique_name(), "commands": commands, "resources": {"gpu": "L4"}, **keys}
    return json.dumps({"type": "task", **keys})


def backends(system):
    return {one["name"]: one for one in system.json("backend", "list")["backends"]}


def test_from_a_fleet_file_to_a_job_its_cost_and_deletion(system, cloud):
    with fleet(system, cloud, "plain", tags={"Team": "ML ops"}) as (name, made):
        resources = {"gpu": "L4", "disk": "200GB.."}
        text = task_file("id -un", "echo $CUDA_VISIBLE_DEVICES", resources=resources)

        applied = system.skerry("apply", "-f", "-", "-y", stdin=text.encode())

        assert applied.stdout.startswith(b"skerry\nGPU-")
        (machine,), (instance,) = made(), system.json("fleet", "get", name)["instances"]
        assert instance["id"] == machine.id
        assert instance["address"] == f"skerry@{machine.public}:{cloud.ssh_port}"
        assert ip_address(machine.public).is_loopback
        assert instance["price_usd"] == PRICES[cloud.type]
        assert backends(system)["plain"]["instance_count"] == 1
        assert machine.guest.metadata_requests == [], "only a spot machine is watched"

        run = system.finish(system.client.get_run(json.loads(text)["name"]))
        hours = Decimal(run.duration.ToMicroseconds()) / 3_600_000_000
        assert 0 <= Decimal(PRICES[cloud.type]) * hours - Decimal(run.cost_usd) < Decimal("1e-9")

    def fleets_cost():
        groups = system.json("cost", "--by", "fleet")["groups"]
        return next(Decimal(one["cost_usd"]) for one in groups if one["key"] == name)

    a_minute = Decimal(PRICES[cloud.type]) / 60 - Decimal("1e-9")
    until(lambda: fleets_cost() >= a_minute, "the least that is billed")
    assert system.skerry("cost", "--verify").returncode == 0


def test_a_create_that_times_out_after_succeeding_makes_one_machine(system, cloud):
    with fleet(system, cloud, "hasty") as (name, made):
        cloud.hold_next_reply()

        run = system.finish(system.client.apply_run(task_file("true")))

        assert run.status == RUN_STATUS_DONE
        instances = system.client.get_fleet(name).instances
        assert [one.id for one in made()] == cloud.billed() == [one.id for one in instances]
        assert "answer" in backends(system)["hasty"]["last_error"]


def test_a_stock_out_moves_to_the_next_zone_or_offer(system, cloud):
    first, second = cloud.first_places
    with fleet(system, cloud, "stock") as (name, made):
        cloud.sold_out.add((cloud.offer.instance_type, first))

        run = system.finish(system.client.apply_run(task_file("true")))

        assert run.status == RUN_STATUS_DONE
        assert [one.place for one in made()] == [second]
        (instance,) = system.client.get_fleet(name).instances
        assert (instance.offer.zone or instance.offer.region) == second


def test_bad_credentials_are_explained_while_other_backends_go_on(system, cloud):
    with fleet(system, cloud, "broken", "spare") as (name, _):
        run = system.finish(system.client.apply_run(task_file("true")))

        assert run.status == RUN_STATUS_DONE
        assert [one.offer.backend for one in system.client.get_fleet(name).instances] == ["spare"]

    until(lambda: backends(system)["spare"]["health"] == "BACKEND_HEALTH_HEALTHY")
    lines = system.skerry("backend", "list").stdout.decode().splitlines()
    assert lines[0].split() == "NAME TYPE HEALTH INSTANCES OFFERS CATALOG AGE MESSAGE".split()  # noqa: SIM905
    assert lines[1].split()[:5] == ["broken", cloud.type, "failing", "0", str(len(cloud.rows))]
    assert " refused the " in lines[1]
    logs = b"".join(path.read_bytes() for path in (system.home / "logs").iterdir())
    for secret in ("the-secret", "secret_", "PRIVATE KEY"):
        assert secret not in logs.decode(errors="replace") + str(backends(system))


def test_a_clusters_nodes_share_a_zone(system, cloud):
    with fleet(system, cloud, "cluster", placement="cluster") as (_, made):
        cloud.sold_out.add((cloud.offer.instance_type, cloud.first_places[0]))

        run = system.finish(system.client.apply_run(task_file("true", nodes=2)))

        assert run.status == RUN_STATUS_DONE
        assert [one.place for one in made()] == [cloud.first_places[1]] * 2


@pytest.mark.parametrize("cloud", ["aws", "gcp"], indirect=True)
def test_a_spot_notice_ends_the_job_gently_and_its_retry_starts_elsewhere(system, cloud):
    retry = {"on_events": ["interruption"], "backoff": "1s"}
    script = """
        [ $SKERRY_ATTEMPT = 2 ] && exit
        trap 'echo saved; exit' TERM; echo training; sleep 1000 & wait
    """
    with fleet(system, cloud, "spot", spot_policy="auto") as (_, made):
        run = system.start(task_file(script, retry=retry, spot_policy="auto"))
        until(lambda: system.log(run))
        (doomed,) = made()
        doomed.is_undying = True

        doomed.guest.has_notice = True

        run = system.finish(run)
        assert doomed.id in cloud.billed(), "the retry did not wait for the machine to die"
        doomed.is_undying = False
        first, second = run.jobs[0].attempts
        assert (run.status, first.reason) == (RUN_STATUS_DONE, ATTEMPT_REASON_INTERRUPTED)
        assert "provider is taking that back" in first.message
        assert second.instance != first.instance
        assert system.skerry("logs", run.name, "--attempt", "1").stdout == b"training\nsaved\n"
