"""Under constant load, with replicas on SSH hosts, no request fails."""

import json
import os
import signal

import psutil
import pytest

from skerry.runs.v1 import runs_pb2 as api
from tests.support.fleets import SshFleet
from tests.support.jobs import is_alive
from tests.support.serving import PROBE, App, Load, live, ready
from tests.support.sshd import Sshd
from tests.support.system import System, task
from tests.support.waiting import until

pytestmark = pytest.mark.journeys


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with System(tmp_path_factory.mktemp("home")) as system:
        yield system
        assert system.logged_errors() == []


@pytest.fixture(scope="module")
def fleet(system):
    with Sshd() as first, Sshd() as second:
        behind = {**second.fleet_entry(), "proxy_jump": first.fleet_entry()}
        with SshFleet(system, first, behind) as fleet:
            fleet.last_host = second
            yield fleet


@pytest.fixture
def app(system, fleet):
    with App(system, replicas=2, probes=[PROBE]) as app:
        app.roll()
        yield app
    until(lambda: not masters(system), "the SSH masters to end")


@pytest.fixture
def bystander(system, app):
    """It keeps each host's SSH master in use, wherever the app's replicas go."""
    with App(system, replicas=2) as other:
        other.roll()
        yield


def masters(system):
    folder = str(system.home.resolve() / "run/traffic")
    found = psutil.process_iter(["name", "cwd", "cmdline"])
    ours = [one for one in found if (one.info["cwd"] or "").startswith(folder)]
    return [one for one in ours if one.info["name"] == "ssh" and "-W" not in one.info["cmdline"]]


def hosts_of(run):
    return sorted(job.attempts[-1].instance for job in live(run))


@pytest.mark.parametrize("rollouts", [2, pytest.param(20, marks=pytest.mark.faults)])
def test_rollouts_to_a_slow_warming_revision(app, rollouts):
    with Load(app) as load:
        for number in range(2, rollouts + 2):
            run = app.roll({"VERSION": f"v{number}", "WARMING": "0.7"})
            assert len(set(hosts_of(run))) == 2
        load.goes_on()

    assert len(load.answers) == rollouts + 1 and len(run.jobs) == 3


def test_a_rollout_to_a_crashing_revision_rolls_back(system, app):
    before = {job.attempts[-1].id for job in ready(app.run())}
    with Load(app) as load:
        done = app.apply_by_cli({"CRASH": "1"}, check=False)
        run = app.settled()
        load.goes_on()

    assert done.returncode == 1 and b"Revision 2 was rolled back" in done.stderr
    assert (run.revision, {job.attempts[-1].id for job in ready(run)}) == (1, before)
    assert "3 times" in next(system.client.list_revisions(app.name)).failure


def test_scaling_up_and_down_and_with_a_new_revision(app):
    with Load(app) as load:
        for count, version in [(5, "v1"), (1, "v1"), (3, "v2"), (2, "v3")]:
            run = app.roll({"VERSION": version}, replicas=count)
            assert [job.revision for job in ready(run)] == [int(version[1])] * count
            load.goes_on()


@pytest.mark.parametrize("part", ["runs", "agent-gateway"])
@pytest.mark.usefixtures("bystander")
def test_a_kill_in_the_middle_of_a_rollout(system, app, part):
    pid, before = system.pid(part), {one.pid for one in masters(system)}
    with Load(app) as load, app.http.stream("GET", app.url + "stream") as stream:
        app.apply({"VERSION": "v2", "WARMING": "0.7"}, rollout={"max_surge": 2})
        app.until(lambda run: run.service.updated_replicas)
        system.until_replaced(part, system.kill(part, pid))
        app.until(lambda run: run.service.updated_replicas == len(ready(run)) == 2)
        app.tell("finish")
        assert list(stream.iter_lines())[-1] == "the end"
        app.settled()
        app.roll({"VERSION": "v3", "WARMING": "0"})
        load.goes_on()

    assert before == {one.pid for one in masters(system)} and len(before) == 2


def test_a_long_stream_outlives_its_replicas_scale_down(app):
    with app.http.stream("GET", app.url + "stream") as stream:
        lines = stream.iter_lines()
        busy = json.loads(next(lines))["replica"]

        app.apply(replicas=0)

        run = app.until(lambda run: len(live(run)) == 1)
        assert [(job.replica, job.draining) for job in live(run)] == [(busy, True)]
        assert app.get().status_code == 503
        app.tell("finish")
        assert list(lines) == ["the end"]
    reasons = {job.attempts[-1].reason for job in app.settled(0).jobs}
    assert reasons == {api.ATTEMPT_REASON_SCALED_DOWN}


def test_a_killed_master_and_a_killed_envoy_come_back(system, app):
    with Load(app, ["GET"]) as load:
        os.kill(old := masters(system)[0].pid, signal.SIGKILL)
        until(lambda: len({one.pid for one in masters(system)} - {old}) == 2)
        load.goes_on()
    until(lambda: len({app.get().json()["replica"] for _ in range(30)}) == 2)

    system.until_replaced("envoy", system.kill("envoy"))

    until(lambda: app.get().status_code == 200)


def test_a_master_that_hangs_is_replaced_and_not_left_behind(system, fleet):
    with App(system) as app:
        app.roll(replicas=2)
        (hung := masters(system)[0]).suspend()

        app.roll({"VERSION": "2"})

        assert not is_alive(hung.pid)
        until(lambda: len({app.get().json()["replica"] for _ in range(30)}) == 2)
        (last := masters(system)[0]).suspend()
    until(lambda: not is_alive(last.pid), "the master to be killed")


@pytest.mark.faults
def test_a_master_that_hangs_is_replaced_though_no_replica_comes_or_goes(system, app):
    (hung := masters(system)[0]).suspend()

    until(lambda: not is_alive(hung.pid), "the master to be killed")

    until(lambda: len({app.get().json()["replica"] for _ in range(30)}) == 2)


def test_a_replica_whose_host_is_cut_off_is_not_ready_and_is_the_first_to_go(app, fleet):
    near = fleet.instances()[0].name
    try:
        fleet.last_host.cut()
        run = app.until(lambda run: run.service.ready_replicas == 1 and "reach" in run.message)
        assert "1 of 2 replicas are ready" in run.message and "cannot reach" in run.message
        with Load(app) as load:
            app.apply(replicas=1)
            run = app.until(
                lambda run: any(job.status == api.JOB_STATUS_STOPPING for job in run.jobs)
            )
            load.goes_on()
        assert [job.attempts[-1].instance for job in ready(run)] == [near]
    finally:
        fleet.last_host.restore()
    app.settled(1)


def test_a_service_answers_as_soon_as_the_server_is_up_again(system, app):
    masters(system)[0].suspend()
    system.down()
    assert masters(system) == []
    system.up()
    app.url = app.run().url

    assert app.get().status_code in (200, 503)
    until(lambda: app.get().status_code == 200)


def test_a_service_that_spilled_onto_a_second_host_gives_that_host_up(system, fleet):
    cpus = fleet.instances()[0].total.cpus
    third = {"resources": {"cpu": round(cpus * 0.3, 2)}}
    with App(system, **third) as a, App(system, **third) as b, App(system, **third) as c:
        (shared,) = {host for app in (a, b, c) for host in hosts_of(app.roll())}
        assert len(set(hosts_of(a.roll(replicas=2)))) == 2
        assert hosts_of(a.roll(replicas=1)) == [shared]

        # A task counts too, so now it is the first host that can be emptied.
        other = next(one.name for one in fleet.instances() if one.name != shared)
        b.roll(replicas=2)
        c.roll(replicas=0)
        a.roll(replicas=0)
        system.start(task("sleep 1000", instances=[{"name": other}]))
        assert hosts_of(b.roll(replicas=1)) == [other]
