"""Plans and their reasons, from the CLI through every service. No machine here ever boots."""

import json
import sys

import pytest
import yaml

from skerry.fleets.v1.plan_pb2 import PLAN_OUTCOME_LAUNCH, PLAN_OUTCOME_REFUSE
from skerry.offers.v1.offers_pb2 import Offer
from skerry.runs.v1.runs_pb2 import RUN_STATUS_PROVISIONING, RUN_STATUS_STOPPED
from tests.access.team import Team
from tests.cli.shell import Shell
from tests.support.catalogs import catalog_csv, row, small_rows
from tests.support.system import System
from tests.support.waiting import until

pytestmark = pytest.mark.journeys

# Each machine is a file in the folder, and stays pending.
PROVIDER = """
import json, pathlib, sys
folder, verb, request = pathlib.Path(sys.argv[1]), sys.argv[2], json.load(sys.stdin)
if verb == "list":
    reply = {"machines": [{"id": one.name, "state": "pending"} for one in folder.iterdir()]}
elif verb == "create":
    (folder / request["id"]).write_text(json.dumps(request))
    reply = {"id": request["id"], "state": "pending"}
else:
    (folder / request["id"]).unlink(missing_ok=True)
    reply = {}
print(json.dumps(reply))
"""
# Marks last for minutes, so the test that sets one has this to itself.
SCARCE = row("l4.1", "us-east-1", "0.70", 4, 16, "L4:24:1")


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "machines").mkdir()
    (home / "lab.csv").write_bytes(catalog_csv([*small_rows(), SCARCE]))
    (home / "far.csv").write_bytes(
        catalog_csv([row("mi.1", "moon-1", "2.00", gpu="MI300X:192:1"), row("x", "y", "free")])
    )
    command = [sys.executable, "-IS", "-c", PROVIDER, str(home / "machines")]
    backends = [
        {"name": "lab", "type": "command", "command": command, "catalog": "lab.csv"},
        {"name": "far", "type": "catalog", "catalog": "far.csv"},
    ]
    with System(home, yaml.safe_dump({"local_fleet": "off", "backends": backends})) as system:
        until(
            lambda: all(one.offer_count for one in system.client.list_offers().catalogs), "catalogs"
        )
        yield system
        assert system.logged_errors() == []


class Project:
    """A project of one test's own, with no fleet at first."""

    def __init__(self, team, folder):
        self.name = team.project()
        self.client = team.client(team.admin.token, self.name)
        self.shell = Shell(team.system.home, folder)
        self.shell.env["SKERRY_PROJECT"] = self.name

    def skerry(self, *arguments, stdin=""):
        return self.shell.run(*arguments, stdin=stdin)

    def json(self, *arguments, stdin=""):
        result = self.skerry(*arguments, "--json", stdin=stdin)
        assert result.code == 0, result.err
        return json.loads(result.out)

    def add_fleet(self, **keys):
        self.client.apply_fleet(fleet_file(**keys))

    def instances(self):
        return [one for fleet in self.client.list_fleets() for one in fleet.instances]

    def rent(self, **keys):
        """Apply a run, and wait until a machine is on its way for it."""
        run = self.client.apply_run(run_file(**keys))
        until(lambda: self.client.get_run(run.id).status == RUN_STATUS_PROVISIONING, "a machine")
        return run


@pytest.fixture
def project(cloud, tmp_path):
    team = Team(cloud)
    yield Project(team, tmp_path)
    team.close()


def fleet_file(**keys):
    return yaml.safe_dump({"type": "fleet", "name": "pool", "nodes": "0..1"} | keys)


def run_file(gpu="0", **keys):
    return yaml.safe_dump({"type": "task", "commands": ["true"], "resources": {"gpu": gpu}} | keys)


def plan(project, **keys):
    return project.json("plan", "-f", "-", stdin=run_file(**keys))


def verdict(found):
    (rejection,) = found["rejections"]
    assert not any(offer["available"] for offer in found["offers"])
    outcome = found["outcome"].removeprefix("PLAN_OUTCOME_")
    return outcome, rejection["reason"].removeprefix("REJECTION_REASON_"), rejection["message"]


@pytest.mark.parametrize(
    ("fleet", "run", "reason", "words"),
    [
        (None, {}, "NO_FLEET", ["no fleet"]),
        ({}, {"gpu": "H10O"}, "GPU", ["H10O", "did you mean H100"]),
        ({"resources": {"gpu": "T4"}}, {"gpu": "H100"}, "GPU", ["T4", "H100"]),
        ({}, {"regions": ["us-esat-1"]}, "REGION", ["us-esat-1", "did you mean us-east-1"]),
        ({}, {"gpu": "H100:8", "max_price": 20}, "MAX_PRICE", ["$31.92", "max_price", "20"]),
        ({"spot_policy": "on-demand"}, {"spot_policy": "spot"}, "SPOT_POLICY", ["on-demand"]),
    ],
)
def test_a_run_that_could_never_be_held_is_told_why(project, fleet, run, reason, words):
    if fleet is not None:
        project.add_fleet(**fleet)

    outcome, found, message = verdict(plan(project, **run))

    assert (outcome, found) == ("REFUSE", reason)
    assert [word for word in words if word.lower() not in message.lower()] == [], message


def test_a_stock_out_is_a_reason_to_wait(cloud, project):
    project.add_fleet()
    (offer,) = project.client.plan_run(run_file("L4")).offers
    assert offer.available

    offer.MergeFrom(Offer(availability="AVAILABILITY_NO_CAPACITY"))
    cloud.mark_offers(offer)

    found = plan(project, gpu="L4")
    assert verdict(found)[:2] == ("WAIT", "NO_CAPACITY")
    assert [one["availability"] for one in found["offers"]] == ["AVAILABILITY_NO_CAPACITY"]


def test_a_full_fleet_is_a_reason_to_wait_and_explain_says_the_same(project):
    project.add_fleet()
    project.rent(gpu="T4")

    planned = verdict(plan(project, gpu="T4"))
    queued = project.client.apply_run(run_file("T4"))
    until(lambda: project.client.get_run(queued.id).message != queued.message, "its reason")

    assert planned[:2] == ("WAIT", "BUSY")
    assert verdict(project.json("explain", queued.name)) == planned


def test_the_first_offer_of_the_cheapest_fleet_is_what_is_rented(cloud, project):
    project.add_fleet(name="east", regions=["us-east-1"])
    project.add_fleet(name="abroad", regions=["eu-west-1"])
    project.add_fleet(name="small", resources={"gpu": "0"})

    found = plan(project, gpu="T4")
    shown = project.skerry("plan", "-f", "-", stdin=run_file("T4"))

    assert (found["fleet"], found["total_offers"]) == ("east", 1)
    assert [one["fleet"] for one in found["alternatives"] + found["rejections"]] == [
        "abroad",
        "small",
    ]
    assert "lab us-east-1 t4.1 4 16GB T4:16GB:1 $0.50" in " ".join(shown.out.split())
    assert project.instances() == []

    run = project.rent(gpu="T4")

    (instance,) = project.instances()
    record = cloud.home / "machines" / instance.id
    asked = json.loads(until(lambda: record.exists() and record.read_text(), "the provider"))
    for key in ("instance_type", "region", "spot"):
        assert asked[key] == found["offers"][0][key]
    explained = project.client.explain_run(run.name)
    assert (explained.offers[0].instance, explained.launch_count) == (instance.name, 0)

    project.client.stop_run(run.id)
    stopped = project.client.wait_run(run.id)
    assert (stopped.status, stopped.cost_usd) == (RUN_STATUS_STOPPED, "0.00")
    assert "never placed" in project.skerry("explain", run.name).out


@pytest.mark.parametrize("flags", ["-y", "-yd"])
def test_a_refused_run_is_shown_a_fleet_file_that_holds_it(project, flags):
    project.add_fleet(resources={"gpu": "T4"})
    text = run_file("H100:8", regions=["eu-west-1"])
    refused = project.client.plan_run(text)

    result = project.skerry("apply", flags, "-f", "-", stdin=text)

    assert refused.outcome == PLAN_OUTCOME_REFUSE
    assert (result.code, result.out, list(project.client.list_runs())) == (1, "", [])
    assert "$35.00" in result.err and refused.suggested_fleet in result.err

    assert project.skerry("apply", "-yf", "-", stdin=refused.suggested_fleet).code == 0
    held = project.client.plan_run(text)
    assert (held.outcome, held.offers[0].price_usd) == (PLAN_OUTCOME_LAUNCH, "35.00")


def test_a_run_that_follows_its_fleet_in_a_file_is_priced_before_anything_is_rented(project):
    (project.shell.folder / "both.yml").write_text(f"{fleet_file()}---\n{run_file('H100:8')}")

    result = project.shell.on_terminal("apply", "-f", "both.yml", typed="y\nn\n", NO_COLOR="1")

    assert result.code == 1
    assert "$31.92" in result.out.partition("pool: applied")[2].partition("Rent it?")[0]
    assert (project.instances(), list(project.client.list_runs())) == ([], [])


def test_a_plan_needs_no_uploads_or_secrets(project):
    project.add_fleet()

    text = run_file(files=["data.csv"], env={"KEY": "${{ secrets.absent }}"})

    assert project.client.plan_run(text).outcome == PLAN_OUTCOME_LAUNCH


def test_a_fleet_has_a_plan_which_rents_nothing(project):
    found = project.json("plan", "-f", "-", stdin=fleet_file(nodes=2, resources={"gpu": "T4"}))

    assert found["launch_count"] == 2
    assert [one["price_usd"] for one in found["offers"]] == ["0.50", "0.55"]
    assert list(project.client.list_fleets()) == []


def test_offers_ignore_fleets_and_list_both_markets_cheapest_first(project):
    found = project.json("offers", "--gpu", "T4", "--limit", "2")
    groups = project.skerry("offers", "--gpu", "80GB..", "--on-demand", "--group-by", "gpu")
    none = project.skerry("offers", "--gpu", "H100:8", "--max-price", "20")

    assert found["total_offers"] == 3
    assert [(one["price_usd"], one["spot"]) for one in found["offers"]] == [
        ("0.20", True),
        ("0.50", False),
    ]
    assert [line.split()[:4] for line in groups.out.splitlines()[1:]] == [
        ["A100:80GB", "1", "$1.80", "$1.80"],
        ["MI300X:192GB", "1", "$2.00", "$2.00"],
        ["H100:80GB", "3", "$4.20", "$35.00"],
    ]
    assert "(prices only)" in groups.err and "line 3" in groups.err.lower()
    assert (none.code, none.out) == (0, "")
    assert "$31.92" in none.err


def test_down_warns_of_machines_in_every_project(cloud, project):
    project.add_fleet(name="forgotten")
    project.rent(gpu="A100")

    warning = cloud.skerry("down").stderr.decode()
    cloud.client.close()
    cloud.up()

    assert "Still billing" in warning
    assert f"(project {project.name}, fleet forgotten): lab us-east-1 a100.1, $1.80/h" in warning
