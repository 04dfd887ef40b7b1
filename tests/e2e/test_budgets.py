"""`max_cost` and budgets. The whole local host costs a dollar a second."""

import contextlib
import json
from decimal import Decimal

import pytest

from skerry.runs.v1 import runs_pb2 as api
from tests.support.jobs import at_full_price, gate, is_alive
from tests.support.provider import ExampleProvider, RentedFleet
from tests.support.serving import App, ready
from tests.support.system import PRICED, System, last_attempt, task, unique_name
from tests.support.waiting import until

pytestmark = pytest.mark.journeys

DEADLINES = "SELECT told_deadline, deadline FROM runs.attempts WHERE end_time IS NULL"


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with ExampleProvider(tmp_path_factory.mktemp("provider")) as provider:
        yield provider


@pytest.fixture(scope="module")
def system(tmp_path_factory, provider):
    with System(tmp_path_factory.mktemp("home"), PRICED + provider.config) as system:
        yield system
        assert system.logged_errors() == []


def hog(system, *commands, **fields):
    return task(*commands, resources=at_full_price(system), **fields)


def document(name, limit, **keys):
    return json.dumps({"type": "budget", "name": name, "limit": str(limit), **keys})


def set_limit(system, name, limit, **keys):
    return system.skerry("apply", "-f", "-", "-y", stdin=document(name, limit, **keys).encode())


@contextlib.contextmanager
def budget(system, limit, **keys):
    set_limit(system, name := unique_name("budget"), limit, **keys)
    try:
        yield name
    finally:
        assert system.json("budget", "delete", name) == {}


def seconds_allowed(system, run):
    """How far it overshoots that is measured by `make bench`."""
    allowed = "extract(epoch FROM deadline - start_time)"
    return system.sql(f"SELECT {allowed} FROM runs.attempts WHERE id = '{last_attempt(run).id}'")[
        0
    ][0]


def cost_by_our_clock(system, run):
    """A host's clock lags by the time that a start took to reach it, so an attempt may seem to
    have ended before it was told to. This adds what it cost until then."""
    cost, events = Decimal(run.cost_usd), list(system.client.list_events(run.id))
    stops = {one.attempt_id: one.time for one in events if one.message.endswith("Stopping.")}
    for attempt in (job.attempts[-1] for job in run.jobs):
        if stop := stops.get(attempt.id):
            start, end = attempt.start_time.ToMicroseconds(), attempt.end_time.ToMicroseconds()
            cost += Decimal(attempt.cost_usd) * max(0, stop.ToMicroseconds() - end) / (end - start)
    return cost


def spent_by_runs(system):
    return Decimal(system.client.get_cost_report().runs_usd)


def test_max_cost_covers_all_attempts_and_is_not_retried(system):
    script = "[ $SKERRY_ATTEMPT = 3 ] || { sleep 0.3; exit 1; }"
    run = system.run(
        hog(system, script, "exec sleep 1000", max_cost_usd="8", retry={"backoff": {}})
    )

    assert (run.status, "max_cost" in run.message) == (api.RUN_STATUS_STOPPED, True)
    assert (last_attempt(run).reason, last_attempt(run).number) == (api.ATTEMPT_REASON_MAX_COST, 3)
    earlier = sum(Decimal(one.cost_usd) for one in run.jobs[0].attempts[:2])
    assert seconds_allowed(system, run) + earlier == 8 <= cost_by_our_clock(system, run)


def test_max_cost_holds_while_the_control_plane_is_down(system):
    parts = system.processes()
    run = system.start(hog(system, "echo $$", "exec sleep 1000", max_cost_usd="6"))
    shell = int(until(lambda: system.log(run)))

    with contextlib.ExitStack() as outage:
        for part in ("runs", "fleets", "metering", "agent-gateway"):
            outage.enter_context(system.frozen(part, parts[part]["pid"]))
        until(lambda: not is_alive(shell), "the runner to end the job")

    run = system.finish(run)
    assert (run.status, last_attempt(run).reason) == (
        api.RUN_STATUS_STOPPED,
        api.ATTEMPT_REASON_MAX_COST,
    )
    assert seconds_allowed(system, run) == 6 <= Decimal(run.cost_usd)


def test_a_services_max_cost_covers_its_replicas_and_changes_in_place(system):
    with App(system, replicas=2, max_cost=10_000) as app:
        before = app.roll()
        app.roll(max_cost=None)
        until(lambda: all(told == due for told, due in system.sql(DEADLINES)))
        limit = Decimal(app.run().cost_usd) + Decimal("0.2")
        app.apply(max_cost=str(limit))
        run = system.finish(before)

    assert (run.revision, run.status) == (1, api.RUN_STATUS_STOPPED)
    assert [job.attempts[-1].reason for job in run.jobs] == [api.ATTEMPT_REASON_MAX_COST] * 2
    assert limit <= cost_by_our_clock(system, run)


def test_a_blocking_budget_holds_new_work_until_it_is_raised(system, tmp_path):
    running = system.start(task(gate(tmp_path / "go")))
    with budget(system, "0.01") as name:
        text = json.dumps({"type": "task", "commands": ["true"]}).encode()
        plan = system.skerry("plan", "-f", "-", stdin=text).stdout.decode()
        assert f"{name} has $0.00 left of $0.01" in plan and "Waiting for money" in plan
        held = system.client.apply_run(task("true"))
        until(lambda: f"Budget {name} has spent" in system.client.get_run(held.id).message)
        assert system.client.get_run(held.id).status == api.RUN_STATUS_QUEUED
        (tmp_path / "go").touch()
        assert system.finish(running).status == api.RUN_STATUS_DONE
        assert b"It is spent until" in system.skerry("budget", "list").stdout

        set_limit(system, name, 1_000_000)

        assert system.finish(held).status == api.RUN_STATUS_DONE
        assert system.json("budget", "list")["budgets"][0]["percent_reached"] == 0
    events = system.skerry("events").stdout.decode()
    assert [events.count(f"{name} has reached {n}%") for n in (50, 80, 100)] == [1, 1, 1]


@pytest.mark.parametrize("without_metering", [False, True])
def test_a_stopping_budget_ends_its_users_work_when_it_is_spent(system, without_metering):
    for room in (5, 15, 45):  # On a busy machine the raise may come too late, which shows nothing.
        before = spent_by_runs(system)
        with budget(system, before + room, action="stop", user="admin") as name:
            metering, run = system.pid("metering"), system.start(hog(system, "exec sleep 1000"))
            until(lambda: system.client.list_budgets()[0].HasField("exhaust_time"))
            raised = document(name, before + room + 1, action="stop", user="admin")
            system.client.apply_budget(raised)
            was_in_time = spent_by_runs(system) < before + room - 1
            outage = system.frozen("metering", metering)
            with outage if without_metering else contextlib.nullcontext():
                system.finish(run, priced=False)
            run = system.finish(run)
        if was_in_time:
            break

    assert (run.status, name in run.message) == (api.RUN_STATUS_STOPPED, True)
    assert last_attempt(run).reason == api.ATTEMPT_REASON_BUDGET
    assert cost_by_our_clock(system, run) >= room + 1


def test_max_cost_does_not_count_the_time_that_the_host_was_not_told(system):
    with system.frozen("agent-gateway"):
        run = system.client.apply_run(hog(system, "sleep 0.5", max_cost_usd="6"))
        until(
            lambda: system.sql(
                "SELECT 1 FROM runs.attempts WHERE deadline < now() AND end_time IS NULL"
            )
        )

    assert system.finish(run).status == api.RUN_STATUS_DONE


@pytest.mark.parametrize("surge", [0, 1])
def test_a_blocking_budget_pauses_a_rollout_and_the_old_replicas_serve(system, surge):
    rollout = {"max_surge": surge, "max_unavailable": "100%"}
    with App(system, replicas=2, rollout=rollout) as app:
        app.roll()
        with budget(system, 0) as name:
            app.apply({"VERSION": "v2"})
            run = app.until(lambda run: name in run.message)
            assert [job.revision for job in ready(run)] == [1, 1]
            until(lambda: not system.sql("SELECT 1 FROM runs.services WHERE awaited_since < now()"))
            assert app.get().json()["version"] == "v1"
        assert app.settled(2).revision == 2


def test_a_stopped_service_comes_back_when_its_budget_goes(system):
    with App(system) as app:
        app.roll()
        with budget(system, 0, action="stop") as name:
            run = app.until(lambda run: name in run.message and len(run.jobs[0].attempts) > 1)
            assert run.jobs[0].attempts[0].reason == api.ATTEMPT_REASON_BUDGET
        assert app.settled(1).revision == 1 and app.get().status_code == 200


def test_a_stopping_budget_gives_machines_back_and_rents_none(system, provider):
    with RentedFleet(system, provider, nodes=1) as fleet:
        run = system.start(task("exec sleep 1000"))
        with budget(system, 0, action="stop") as name:
            until(lambda: not fleet.instances() and not provider.machines())
            until(lambda: name in system.client.get_fleet(fleet.name).message)
            assert last_attempt(system.finish(run)).reason == api.ATTEMPT_REASON_BUDGET
            assert len(fleet.orders()) == 1
        until(provider.machines, "the fleet's minimum to be rented again")


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("name: ab", b"`limit: 500`"),
        ("name: ab\nlimit: -5", b"limit"),
        ("name: ab\nlimit: 5\nperiod: year", b"month"),
        ("name: ab\nlimit: 5\nuser: amdin", b"skerry project members"),
        ("name: ab\nlimit: 5\nuser: a b", b"not a valid name"),
    ],
)
def test_a_bad_budget_is_refused(system, text, remedy):
    bad = f"type: budget\n{text}".encode()
    done = system.skerry("apply", "-f", "-", "-y", stdin=bad, check=False)
    assert (done.returncode, remedy in done.stderr) == (2, True)
    assert b"skerry budget list" in system.skerry("budget", "delete", "ab", check=False).stderr
