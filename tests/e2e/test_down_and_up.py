"""What survives `skerry down` and `skerry up`."""

import pytest

from skerry.errors import FailedPreconditionError
from skerry.runs.v1 import runs_pb2 as api
from tests.support.jobs import assert_cost_is_right, is_alive
from tests.support.system import System, last_attempt, task
from tests.support.waiting import PATIENCE, until


def test_runs_logs_and_the_queue_survive_and_local_jobs_are_interrupted(tmp_path):
    with System(tmp_path / "home") as system:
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

        assert system.client.get_run(finished.id) == finished
        assert system.log(finished) == b"kept\xff"
        interrupted = system.finish(running)
        attempt = last_attempt(interrupted)
        assert attempt.reason == api.ATTEMPT_REASON_INTERRUPTED
        assert attempt.end_time.ToNanoseconds() < (tmp_path / "down").stat().st_mtime_ns
        until(lambda: system.client.get_run(running.id).cost_usd)
        assert_cost_is_right(system, system.client.get_run(running.id), cpus=host.total.cpus)
        assert system.log(system.finish(queued)) == b"at last\n"
        assert system.logged_errors() == []


def test_the_local_fleet_follows_the_configuration_and_old_costs_stand(tmp_path):
    with System(tmp_path) as system:
        dear = system.run(task("true"))

        system.down()
        system.configure("local_fleet: {price: 360.50}")
        system.up()
        assert system.client.get_fleet("local").instances[0].price_usd == "360.50"
        assert_cost_is_right(system, system.run(task("true")))

        system.down()
        system.configure("local_fleet: off")
        system.up()
        assert list(system.client.list_fleets()) == []
        with pytest.raises(FailedPreconditionError, match="no fleet"):
            system.client.apply_run(task("true"))
        assert system.client.get_run(dear.id).cost_usd == dear.cost_usd
