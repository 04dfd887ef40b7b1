"""A service's life on the local fleet: probes, crashes, revisions and scaling."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from skerry.errors import AlreadyExistsError, FailedPreconditionError, NotFoundError
from skerry.runs.v1 import runs_pb2 as api
from tests.support.jobs import is_alive
from tests.support.serving import PROBE, App, Load, live, ready
from tests.support.system import System, task
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.journeys


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with System(tmp_path_factory.mktemp("home")) as system:
        yield system
        assert system.logged_errors() == []


def pids(app, count):
    """By replica."""
    found = {}
    until(
        lambda: (
            found.update({(one := app.get().json())["replica"]: one["pid"]}) or len(found) == count
        )
    )
    return found


def test_apply_shows_the_difference_and_follows_the_rollout_and_rollback_undoes_it(system):
    with App(system) as app:
        assert b"revision 1 answers at http://" in app.apply_by_cli().stderr
        assert b"Nothing would change" in app.apply_by_cli().stderr

        told = app.apply_by_cli({"VERSION": "hunter2"}, stop_duration="20s").stderr.decode()
        assert "env: VERSION" in told and "stop_duration: unset -> 20s" in told
        assert "hunter2" not in told and app.get().json()["version"] == "hunter2"
        assert [one.revision for one in system.client.list_attempts(app.name)] == [2]

        assert b"In place" in app.apply_by_cli(replicas=2).stderr
        system.skerry("rollback", app.name)

        run = app.run()
        assert [job.revision for job in ready(run)] == [1, 1] and app.get().json()[
            "version"
        ] == "v1"
        history = system.json("revisions", app.name)["revisions"]
        assert [(one["revision"], one["current"], one["changed_keys"]) for one in history] == [
            (2, False, ["env", "stop_duration"]),
            (1, True, []),
        ]
        assert b"1 (current)" in system.skerry("revisions", app.name).stdout
        said = system.skerry("ssh", app.name, "--", "echo $VERSION").stdout
        assert (said, system.skerry("logs", app.name).stdout) == (b"v1\n", b"")
        with pytest.raises(FailedPreconditionError, match="no good revision before 1"):
            system.client.rollback_run(app.name)
        with pytest.raises(NotFoundError, match="no revision 9"):
            system.client.rollback_run(app.name, 9)
        with pytest.raises(AlreadyExistsError):
            system.client.apply_run(task("true", name=app.name))

    run = system.finish(run)
    attempts = [attempt for job in run.jobs for attempt in job.attempts]
    assert sum(Decimal(one.cost_usd) for one in attempts) == Decimal(run.cost_usd) > 0
    assert (run.status, run.url, len(attempts)) == (api.RUN_STATUS_STOPPED, "", 5)


def test_a_repeated_call_changes_nothing_even_after_later_ones(system):
    with App(system) as app:
        first, second, third = (app.text({"VERSION": name}) for name in "abc")
        for number, text in enumerate([first, second, third, first, second]):
            run = system.client.apply_run(text, f"{app.name}-{number % 3}")
        assert run.revision == 3

        for _ in range(2):
            run = system.client.rollback_run(app.name, request_id=app.name)
        assert run.revision == 2


def test_a_killed_replica_is_replaced_alone(system):
    with App(system, replicas=2) as app:
        app.roll()
        before = pids(app, 2)
        with Load(app) as load:
            load.goes_on()
        with Load(app, ["GET"]) as load:
            os.kill(before[0], signal.SIGKILL)
            run = app.until(lambda run: len(run.jobs[0].attempts) == len(ready(run)) == 2)
            load.goes_on()

        assert pids(app, 2)[1] == before[1]
        assert run.jobs[0].attempts[0].exit_code == 137 and run.status == api.RUN_STATUS_RUNNING


def test_a_replica_that_fails_its_probe_leaves_routing_and_returns(system):
    with App(system, replicas=2, probes=[{**PROBE, "unready_after": 2}]) as app:
        app.roll()
        before = pids(app, 2)

        app.tell("fail", 0)
        app.until(lambda run: len(ready(run)) == 1)
        until(lambda: {app.get().status_code for _ in range(40)} == {200})
        shown = " ".join(system.skerry("ps").stdout.decode().split())
        assert "GET /health: failing. Last error: It answered 500." in shown

        app.relieve("fail", 0)
        app.settled()
        until(lambda: {app.get().json().get("pid") for _ in range(40)} == set(before.values()))


def test_a_replica_that_hangs_is_replaced_and_one_that_is_slow_to_load_is_not(system):
    probe = {**PROBE, "timeout": "1s", "unready_after": 1, "restart_after": 2}
    with App(system, probes=[probe, {"type": "exec", "command": "test -n $PORT"}]) as app:
        app.tell("fail")
        app.apply(rollout={"deadline": "3s"})
        app.until(lambda run: run.service.rollout == api.ROLLOUT_STATE_STALLED)
        slow = app.until(lambda run: "It answered 500" in run.message)
        assert (len(slow.jobs[0].attempts), app.get().status_code) == (1, 503)
        assert "`rollout.deadline`" in slow.message and "no ready replica" in app.get().text
        app.relieve("fail")
        assert len(app.settled().jobs[0].attempts) == 1

        app.tell("hang", f"pid-{app.get().json()['pid']}")

        run = app.until(lambda run: len(run.jobs[0].attempts) == 2 and ready(run))
        sick = run.jobs[0].attempts[0]
        assert sick.reason == api.ATTEMPT_REASON_UNHEALTHY and "more than 1s" in sick.message


def test_a_first_revision_that_keeps_crashing_fails_with_its_last_words(system):
    with App(system) as app:
        done = app.apply_by_cli({"CRASH": "1"}, check=False)

        run = system.finish(app.run())
        assert (done.returncode, b"the model is missing" in done.stderr) == (1, True)
        assert (run.status, len(run.jobs[0].attempts)) == (api.RUN_STATUS_FAILED, 3)
        assert [one.number for one in system.client.list_attempts(app.name)] == [1, 2, 3]
        assert b"missing" in system.skerry("logs", app.name, "--attempt", "1").stdout


def test_on_a_full_fleet_the_old_revision_serves_until_room_is_made(system):
    (host,) = system.client.get_fleet("local").instances
    with App(system, resources={"cpu": host.total.cpus}) as app:
        app.roll()
        with Load(app) as load:
            app.apply({"VERSION": "v2"}, rollout={"deadline": "off"})
            stuck = app.until(lambda run: "keeps serving" in run.message)
            app.apply(rollout={"deadline": "2s"})
            run = app.until(lambda run: run.revision == 1)
            load.goes_on()
        assert "missed its `rollout.deadline`" in run.service.rollback_cause
        assert "Waiting for room" in stuck.message

        app.apply(rollout={"deadline": "off"})
        app.until(lambda run: "max_unavailable: 1" in run.message)
        assert "room" in system.client.explain_run(app.name).message
        assert app.roll(rollout={"max_unavailable": 1}).revision == 3
        assert app.get().json()["version"] == "v2"


def test_a_fixed_port_has_one_holder_and_a_replica_that_never_found_room_stops(system):
    with App(system) as scout:
        scout.roll()
        port = system.sql(f"SELECT port FROM runs.attempts WHERE run_id = '{scout.run().id}'")[0][0]
    with App(system, port=port, replicas=2) as app:
        app.apply()
        app.until(lambda run: "`port: auto`" in run.message and len(ready(run)) == 1)

        system.client.stop_run(app.name)

        run = system.client.wait_run(app.name, "finished", PATIENCE)
        assert {job.attempts[0].reason for job in run.jobs} == {api.ATTEMPT_REASON_STOPPED_BY_USER}
        until(lambda: app.get().status_code == 404)


def test_a_newer_revision_overtakes_one_in_flight(system):
    with App(system, replicas=2, probes=[PROBE]) as app:
        app.roll()
        with Load(app) as load:
            app.tell("fail", "v2")
            app.apply({"VERSION": "v2"})
            app.until(lambda run: "answered 500" in run.message)
            run = app.roll({"VERSION": "v3"})
            load.goes_on()

        assert [job.revision for job in live(run)] == [3, 3] and set(load.answers) == {"v1", "v3"}


def test_a_stream_that_outlasts_stop_duration_is_cut(system):
    with App(system, stop_duration="1s") as app:
        app.roll()
        with app.http.stream("GET", app.url + "stream"):
            pid = app.get().json()["pid"]
            app.roll({"VERSION": "v2"})
            assert not is_alive(pid)


def test_a_service_wakes_from_zero_follows_its_load_and_sleeps_again(system):
    scaling = {"metric": "rps", "target": 0.5, "window": "30s", "scale_up_delay": 0}
    with App(system, replicas="0..2", scaling={**scaling, "scale_down_delay": 0}) as app:
        app.tell("fail")
        app.apply(probes=[PROBE], model="sleepy")
        assert app.until(lambda run: run.status == api.RUN_STATUS_WAITING).jobs == []
        assert app.http.get(app.url, headers={"authorization": ""}).status_code == 401
        assert app.run().jobs == []

        with ThreadPoolExecutor(5) as pool:
            held = [pool.submit(app.http.post, app.url, content=b"x" * 300_000) for _ in range(5)]
            app.until(lambda run: "answered 500" in run.message)
            app.relieve("fail")
            assert [one.result().json()["size"] for one in held] == [300_000] * 5
        assert app.run().service.desired_replicas == 1

        with Load(app) as load:
            app.settled(2)
            load.goes_on()
        assert live(app.until(lambda run: run.status == api.RUN_STATUS_WAITING)) == []
        ask = {"url": f"{app.run().service.model_url}/embeddings", "json": {"model": "sleepy"}}
        assert app.http.post(**ask).status_code == 200
