"""What survives `skerry down` and `skerry up`."""

from datetime import UTC

import pytest

from skerry.errors import FailedPreconditionError
from skerry.runs.v1 import runs_pb2 as api
from skerry_chassis.charging import LONGEST_CHARGED_DISPATCH
from skerry_chassis.times import utc_now
from tests.support.jobs import assert_cost_is_right, is_alive
from tests.support.system import PRICED, System, last_attempt, task
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.journeys


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with System(tmp_path_factory.mktemp("home")) as system:
        yield system


@pytest.fixture
def system(started):
    """With its local fleet at the usual price."""
    if (started.home / "config.yml").read_text() != PRICED:
        started.down()
        started.configure(PRICED)
        started.up()
    return started


def test_runs_logs_and_the_queue_survive_and_local_jobs_are_interrupted(system, tmp_path):
    (host,) = system.client.get_fleet("local").instances
    finished = system.run(task(r"printf 'kept\377'"))
    everything = {"cpu": {"count": {"min": host.total.cpus}}}
    commands = ("trap 'echo last words; exit' TERM", "echo $$", "sleep 1000 & wait")
    running = system.start(task(*commands, resources=everything))
    queued = system.client.apply_run(task("echo at last"))

    with system.background("logs", "-f", running.name) as follower:
        shell = int(follower.stdout.readline())
        system.down()
        assert not is_alive(shell)
        (tmp_path / "down").touch()
        system.up()
        assert follower.communicate(timeout=PATIENCE)[0] == b"last words\n"

    assert system.finish(finished) == finished
    assert system.log(finished) == b"kept\xff"
    interrupted = system.finish(running)
    attempt = last_attempt(interrupted)
    assert attempt.reason == api.ATTEMPT_REASON_INTERRUPTED
    assert attempt.end_time.ToNanoseconds() < (tmp_path / "down").stat().st_mtime_ns
    assert_cost_is_right(system, interrupted, cpus=host.total.cpus)
    assert system.log(system.finish(queued)) == b"at last\n"
    assert system.logged_errors() == []


def test_a_run_that_was_placed_but_not_started_does_not_pay_for_the_time_down(system):
    with system.frozen("agent-gateway"):
        run = system.client.apply_run(task("true"))
        until(lambda: system.client.get_run(run.id).status == api.RUN_STATUS_PROVISIONING)
        placed = last_attempt(system.client.get_run(run.id)).start_time.ToDatetime(UTC)
        until(lambda: utc_now() - placed > LONGEST_CHARGED_DISPATCH)
        system.kill("agent-gateway")
    system.down()
    system.up()

    run = system.finish(run)
    assert last_attempt(run).start_time.ToDatetime(UTC) > placed + LONGEST_CHARGED_DISPATCH
    assert_cost_is_right(system, run)


def test_the_local_fleet_follows_the_configuration_and_old_costs_stand(system):
    dear = system.run(task("true"))

    system.down()
    system.configure("local_fleet: {price: 360.50}")
    system.up()
    assert system.client.get_fleet("local").instances[0].price_usd == "360.50"
    assert_cost_is_right(system, system.run(task("true")))

    system.down()
    system.configure("local_fleet: off")
    system.up()
    until(lambda: list(system.client.list_fleets()) == [])
    with pytest.raises(FailedPreconditionError, match="no fleet"):
        system.client.apply_run(task("true"))
    assert system.finish(dear).cost_usd == dear.cost_usd


def test_an_instance_goes_only_once_its_output_has_been_collected(system):
    run = system.start(task("trap 'seq 3000000; exit' TERM", "echo 0", "sleep 1000 & wait"))
    until(lambda: system.log(run))
    system.down()
    system.configure("local_fleet: off")

    system.up()

    until(lambda: system.sql("SELECT DISTINCT phase FROM fleets.instances") == [("terminated",)])
    assert system.log(run) == b"".join(b"%d\n" % number for number in range(3000001))
