"""Every view of a cost gives the same figure."""

import csv
import io
import time
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest
import yaml

from skerry import Client
from skerry.errors import InvalidArgumentError
from skerry.runs.v1 import runs_pb2 as api
from skerry.runs.v1.runs_pb2_grpc import RunServiceStub
from tests.support.fleets import SshFleet
from tests.support.gpus import StandInGpus
from tests.support.jobs import gate
from tests.support.provider import ExampleProvider, RentedFleet
from tests.support.serving import App
from tests.support.sshd import Sshd
from tests.support.system import PRICED, System, last_attempt, task, unique_name
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.journeys


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with ExampleProvider(tmp_path_factory.mktemp("provider")) as provider:
        yield provider


@pytest.fixture(scope="module")
def system(tmp_path_factory, provider):
    backend = {**provider.entry, "billing_minimum": "1h", "billing_granularity": "1m"}
    config = PRICED + yaml.safe_dump({"backends": [backend]})
    with System(tmp_path_factory.mktemp("home"), config) as system:
        yield system
        assert b"The totals agree" in system.skerry("cost", "--verify").stdout
        assert system.logged_errors() == []


def exported(system, *flags):
    text = system.skerry("cost", "--csv", "--from", "2d", *flags).stdout.decode()
    return list(csv.DictReader(io.StringIO(text)))


def groups(system, by):
    return {one["key"]: one for one in system.json("cost", "--from", "2d", "--by", by)["groups"]}


def in_pages(system, size):
    request = api.ListRunsRequest(project="main", page_size=size)
    while True:
        page = system.client._connection.call(lambda to: RunServiceStub(to).ListRuns, request)
        yield from page.runs
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def test_fifteen_retries_and_three_rollouts_cost_the_same_in_every_view(system):
    retry = {"max_attempts": 16, "backoff": {}}
    retried = system.run(task("false", retry=retry, tags={"team": "vision"}))
    with App(system, replicas=2) as app:
        for version in "abcd":
            rolled = app.roll({"VERSION": version})
    rolled = system.finish(rolled)

    for run, count in ((retried, 16), (rolled, 8)):
        shown = system.json("get", run.name)
        attempts = [one for job in shown["jobs"] for one in job["attempts"]]
        rows = [row for row in exported(system) if row["ResourceId"] == run.id]
        listed = [one for one in system.json("ps", "-a")["runs"] if one["id"] == run.id]
        paged = [one for size in (1, 2, 100) for one in in_pages(system, size) if one.id == run.id]
        figures = [
            *(one["cost_usd"] for one in (shown, *listed, groups(system, "run")[run.name])),
            *(one.cost_usd for one in paged),
            sum(Decimal(row["BilledCost"]) for row in rows),
        ]
        total = sum(Decimal(one["cost_usd"]) for one in attempts)
        assert (len(attempts), [*map(Decimal, figures)]) == (count, [total] * 7) and total > 0
    assert groups(system, "tag:team")["vision"]["cost_usd"] == retried.cost_usd
    table = system.skerry("cost").stdout.decode()
    assert all(word in table for word in (retried.name, "Idle hosts", "$3,600.00 an hour", "█"))


def test_two_one_gpu_jobs_on_eight_blocks_pay_an_eighth_each_and_the_rest_is_idle(system, tmp_path):
    gpus, one_gpu = StandInGpus(tmp_path / "gpus", 8), {"gpu": {"count": {"min": 1, "max": 1}}}
    with Sshd(env={"PATH": gpus.path}) as host, SshFleet(system, host, blocks=8) as fleet:
        specs = [task(gate(tmp_path / "go"), resources=one_gpu) for _ in range(2)]
        assert system.client.plan_run(specs[0]).hourly_usd == "450.00"
        runs = [system.start(spec) for spec in specs]
        starts = [last_attempt(run).start_time.ToDatetime() for run in runs]
        start = max(starts)
        until(lambda: all(system.client.get_run(run.id).cost_usd for run in runs))
        # A host's clock lags by the time that a start took to reach it, which is less than this.
        lag = datetime.now(UTC).replace(tzinfo=None) - min(starts)
        until(lambda: system.client.get_cost_report().end_time.ToDatetime() > start + lag)
        (tmp_path / "go").touch()
        runs = [system.finish(run) for run in runs]
        end = min(last_attempt(run).end_time.ToDatetime() for run in runs)

    for run in runs:
        assert Decimal(run.cost_usd) == Decimal(run.duration.ToMicroseconds()) / 10**6 / 8
    report = system.client.get_cost_report("fleet", start, end)
    (shared,) = [one for one in report.groups if one.key == fleet.name]
    assert Decimal(shared.cost_usd) == Decimal(str((end - start).total_seconds()))
    assert Decimal(shared.idle_usd) == Decimal(shared.cost_usd) * 6 / 8
    assert groups(system, "gpu")["H100"]["gpu_hours"] == pytest.approx(
        sum(run.duration.ToMicroseconds() for run in runs) / 3.6e9
    )


def test_a_machine_costs_its_backends_minimum_and_one_that_was_sold_out_nothing(system, provider):
    provider.sell_out("small")
    with RentedFleet(system, provider, nodes="0..1", idle_duration="1s") as fleet:
        run = system.run(task("true"))
    assert [order["instance_type"] for order in fleet.orders()] == ["small", "medium"]

    until(lambda: groups(system, "backend")["example"]["cost_usd"] == "0.20")
    idle = Decimal(groups(system, "fleet")[fleet.name]["idle_usd"])
    assert 0 < Decimal(run.cost_usd) == Decimal("0.20") - idle < Decimal("0.01")


def test_a_machine_whose_minimum_the_budget_cannot_pay_is_not_rented(system, provider):
    # Without the local host, whose dollar a second would soon spend it.
    system.skerry("project", "create", project := unique_name("project"))
    with Client(system.address, system.token, project) as client:
        budget = "{type: budget, name: small, limit: %s}"
        client.apply_budget(budget % "0.19")
        with RentedFleet(SimpleNamespace(client=client), provider, nodes="0..1") as fleet:
            run = client.apply_run(task("true", instance_types=["medium"]))
            until(lambda: "the $0.20 that example bills" in client.get_run(run.id).message)
            assert fleet.orders() == []

            client.apply_budget(budget % "0.25")

            assert client.wait_run(run.id, "finished", PATIENCE).status == api.RUN_STATUS_DONE
            until(lambda: client.list_budgets()[0].left_usd == "0.05")


@pytest.mark.parametrize("seconds", [0, pytest.param(60, marks=pytest.mark.faults)])
@pytest.mark.timeout(300)
def test_while_metering_is_down_runs_go_on_and_nothing_is_lost(system, seconds):
    runs, end = [], time.monotonic() + seconds
    with system.frozen("metering") as pid:
        while len(runs) < 3 or time.monotonic() < end:
            runs.append(system.finish(system.client.apply_run(task("true")), priced=False))
        assert b"unknown" in system.skerry("ps", "-a").stdout
        system.kill("metering", pid)
    system.until_replaced("metering", pid)

    assert {(run.status, run.cost_usd) for run in runs} == {(api.RUN_STATUS_DONE, "")}
    costs = {run.name: system.finish(run).cost_usd for run in runs}
    reported = groups(system, "run")
    assert all(
        Decimal(usd) > 0 and reported[name]["cost_usd"] == usd for name, usd in costs.items()
    )


def test_verify_finds_a_wrong_total_and_a_span_that_should_have_closed(system):
    run = system.run(task("true"))
    where = f"WHERE run_id = '{run.id}'"
    ((end,),) = system.sql(f"SELECT end_time FROM metering.spans {where}")
    system.sql(f"UPDATE metering.spans SET end_time = NULL {where}")

    done = system.skerry("cost", "--verify", check=False)
    system.sql(f"UPDATE metering.spans SET end_time = '{end}' {where}")

    assert (
        done.returncode == 1 and f"Run {run.id}: its spans add up to $0.00" in done.stderr.decode()
    )
    assert f"Span {last_attempt(run).id} is open in the ledger" in done.stderr.decode()


def test_a_report_covers_only_the_projects_that_one_may_view(system):
    system.run(task("true"))
    system.skerry("user", "add", user := unique_name("user"))
    system.skerry("project", "create", project := unique_name("project"))
    system.skerry("project", "add-member", project, user, "--role", "viewer")
    token = system.json("token", "create", "--user", user)["token"]
    theirs = {"SKERRY_TOKEN": token, "SKERRY_PROJECT": project}

    for flags in (["--by", "project"], ["--all-projects"], ["--all-projects", "--csv"]):
        shown = system.skerry("cost", *flags, env=theirs).stdout
        assert b"main" not in shown and b"task-" not in shown
    assert "main" in groups(system, "project")
    assert b"cost nothing until" in system.skerry("cost", env=theirs).stderr
    assert b"cost nothing until" not in system.skerry("cost").stderr


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--by", "colour"], b"choose from run"),
        (["--from", "yesterday"], b"2026-03-01"),
        (["--from", "2026-03-02", "--to", "2026-03-01"], b"must be after"),
        (["--csv", "--json"], b"takes no"),
    ],
)
def test_a_bad_request_for_costs_says_what_to_write(system, flags, remedy):
    done = system.skerry("cost", *flags, check=False)
    assert (done.returncode, remedy in done.stderr) == (2, True)
    with pytest.raises(InvalidArgumentError, match="limit"):
        system.client.get_cost_report(limit=-1)
