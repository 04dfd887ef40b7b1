"""Losing a part delays work, and never fails, loses or repeats it."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from skerry.runs.v1 import runs_pb2 as api
from tests.support.jobs import assert_cost_is_right, gate, is_alive
from tests.support.system import System, last_attempt, task
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.journeys

PARTS = ("runs", "fleets", "metering", "agent-gateway", "postgres", "envoy", "shim")


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with System(tmp_path_factory.mktemp("home")) as system:
        yield system
        assert system.logged_errors() == []


@pytest.mark.parametrize("part", PARTS)
def test_a_job_outlives_the_death_of_any_part(system, tmp_path, part):
    run = system.start(
        task(
            f"echo ran >> {tmp_path}/starts",
            "echo before",
            gate(tmp_path / "killed"),
            "echo during",
            gate(tmp_path / "back"),
            "printf after",
            "exit 5",
        )
    )
    with system.background("logs", "-f", run.name) as follower:
        assert follower.stdout.readline() == b"before\n"
        pid = system.kill(part)
        (tmp_path / "killed").touch()
        system.until_replaced(part, pid)
        (tmp_path / "back").touch()

        assert follower.communicate(timeout=PATIENCE)[0] == b"during\nafter"
        assert follower.returncode == 0

    run = system.finish(run)
    assert (run.status, last_attempt(run).exit_code) == (api.RUN_STATUS_FAILED, 5)
    assert (tmp_path / "starts").read_text() == "ran\n"
    assert system.log(run) == b"before\nduring\nafter"
    assert_cost_is_right(system, run)


@pytest.mark.parametrize("part", ["runs", "fleets", "agent-gateway", "shim"])
def test_a_job_that_ends_unheard_is_charged_only_until_it_really_ended(system, tmp_path, part):
    run = system.start(task("echo $$", gate(tmp_path / "go")))
    shell = int(until(lambda: system.log(run)))

    with system.frozen(part):
        (tmp_path / "go").touch()
        until(lambda: not is_alive(shell))
        (tmp_path / "ended").touch()
        pid = system.kill(part)
        (tmp_path / "killed").touch()
    system.until_replaced(part, pid)

    run = system.finish(run)
    assert run.status == api.RUN_STATUS_DONE
    # File times come from a coarser clock, so compare with the later file.
    assert last_attempt(run).end_time.ToNanoseconds() < (tmp_path / "killed").stat().st_mtime_ns
    assert_cost_is_right(system, run)


@pytest.mark.parametrize("part", ["metering", "fleets"])
def test_a_cost_that_the_ledger_lacks_is_unknown_and_not_wrong(system, tmp_path, part):
    run = system.start(task(gate(tmp_path / "go")))

    with system.frozen(part):
        (tmp_path / "go").touch()
        finished = system.finish(run, priced=False)

    assert (finished.status, finished.cost_usd) == (api.RUN_STATUS_DONE, "")
    assert not finished.HasField("duration")
    assert_cost_is_right(system, system.finish(run))


def test_runs_start_without_metering(system):
    with system.frozen("metering"):
        run = system.finish(system.client.apply_run(task("true")), priced=False)

    assert (run.status, run.cost_usd) == (api.RUN_STATUS_DONE, "")
    assert_cost_is_right(system, system.finish(run))


@pytest.mark.parametrize("rounds", [1, pytest.param(8, marks=pytest.mark.faults)])
@pytest.mark.timeout(900)
def test_killing_each_part_during_a_burst_loses_and_repeats_nothing(system, tmp_path, rounds):
    def submit():
        spec = task(f"echo $SKERRY_RUN_NAME >> {tmp_path}/starts", "echo $SKERRY_RUN_NAME")
        return system.client.apply_run(spec)

    chance, runs = random.Random(rounds), []
    with ThreadPoolExecutor(4) as pool:
        for part in [part for _ in range(rounds) for part in chance.sample(PARTS, len(PARTS))]:
            victim = system.pid(part)
            burst = [pool.submit(submit) for _ in range(24)]
            burst[chance.randrange(4, 16)].result()
            system.kill(part, victim)
            runs += [submitted.result() for submitted in burst]
            system.until_replaced(part, victim)

    for run in runs:
        run = system.finish(run)
        assert (run.status, system.log(run)) == (api.RUN_STATUS_DONE, f"{run.name}\n".encode())
        assert_cost_is_right(system, run)
    starts = Counter((tmp_path / "starts").read_text().split())
    assert starts == Counter(run.name for run in runs)
    until(lambda: system.client.get_fleet("local").instances[0].job_count == 0)
