"""A task's life, through the real services."""

from datetime import timedelta

import pytest

from skerry.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError
from skerry.runs.v1 import runs_pb2 as api
from tests.support.jobs import assert_cost_is_right, gate, is_alive, whole_host
from tests.support.system import last_attempt, task, unique_name
from tests.support.waiting import until


def history(system, run):
    events = reversed(list(system.client.list_events(run.id)))
    return [api.RunStatus.Name(event.status).removeprefix("RUN_STATUS_") for event in events]


def until_logged(system, run, text):
    until(lambda: text in system.log(run), f"{text} in the log")


def test_a_task_gives_its_output_cost_and_history(system):
    run = system.run(task("echo out", "echo err >&2"))

    attempt = last_attempt(run)
    assert (run.status, run.user, run.project) == (api.RUN_STATUS_DONE, "admin", "main")
    assert (attempt.exit_code, attempt.reason) == (0, api.ATTEMPT_REASON_COMPLETED)
    assert system.log(run) == b"out\nerr\n"
    assert history(system, run) == ["QUEUED", "PROVISIONING", "RUNNING", "DONE"]
    assert_cost_is_right(system, run)
    (listed,) = [one for one in system.client.list_runs() if one.id == run.id]
    (metered,) = system.client.get_run_costs([run.id])
    assert listed.cost_usd == metered.cost_usd == run.cost_usd
    assert metered.duration == run.duration


def test_the_first_failing_command_ends_the_task_with_its_code(system):
    run = system.run(task("echo before", "(exit 7)", "echo after"))

    assert run.status == api.RUN_STATUS_FAILED
    assert (last_attempt(run).exit_code, last_attempt(run).reason) == (7, api.ATTEMPT_REASON_ERROR)
    assert system.log(run) == b"before\n"


def test_a_job_sees_its_own_environment_and_none_of_the_servers(system, tmp_path):
    folder = tmp_path / "made for 'the' job"
    run = system.run(task("pwd", "env", env={"TEXT": "a $b `c` é"}, working_dir=str(folder)))

    where, *lines = system.log(run).decode().splitlines()
    seen = dict(line.split("=", 1) for line in lines)
    assert where == str(folder)
    assert seen["TEXT"] == "a $b `c` é"
    assert seen["SKERRY_RUN_NAME"] == seen["DSTACK_RUN_NAME"] == run.name
    assert (seen["SKERRY_ATTEMPT"], seen["CUDA_VISIBLE_DEVICES"]) == ("1", "")
    assert not {"SKERRY_HOME", "SKERRY_DATABASE_URL", "PYTEST_VERSION"} & seen.keys()
    assert dict(run.spec.env) == {"TEXT": ""}


def test_a_job_that_cannot_start_says_why(system):
    run = system.run(task("true", working_dir="/dev/null/inside"))

    assert run.status == api.RUN_STATUS_FAILED
    assert last_attempt(run).reason == api.ATTEMPT_REASON_START_FAILED
    assert "/dev/null/inside" in run.message


def test_a_run_waits_for_room_and_starts_when_there_is_some(system, tmp_path):
    first = system.start(task(gate(tmp_path / "go"), resources=whole_host(system)))
    second = system.client.apply_run(task("true"))

    until(lambda: "Waiting for room" in system.client.get_run(second.id).message)
    waiting = system.client.get_run(second.id)
    assert (waiting.status, waiting.cost_usd) == (api.RUN_STATUS_QUEUED, "0.00")
    (tmp_path / "go").touch()

    first, second = system.finish(first), system.finish(second)
    assert second.status == api.RUN_STATUS_DONE
    freed, placed = last_attempt(first).end_time, last_attempt(second).start_time
    assert freed.ToDatetime() <= placed.ToDatetime()
    assert_cost_is_right(system, first, cpus=whole_host(system).cpu.count.min)


def test_a_queued_run_that_is_stopped_never_runs_and_costs_nothing(system, tmp_path):
    first = system.start(task(gate(tmp_path / "go"), resources=whole_host(system)))
    second = system.client.apply_run(task(f"touch {tmp_path}/ran"))

    system.client.stop_run(second.id)
    second = system.finish(second)
    (tmp_path / "go").touch()
    system.finish(first)
    system.run(task("true", resources=whole_host(system)))

    assert (second.status, second.cost_usd) == (api.RUN_STATUS_STOPPED, "0.00")
    assert system.log(second) == b""
    assert not (tmp_path / "ran").exists()


def test_stops_that_race_with_starts_leave_nothing_held(system):
    runs = []
    for lead in range(12):
        runs.append(system.client.apply_run(task("sleep 1000")))
        for _ in range(lead):  # Each stop lands at a later step of the start.
            system.client.get_run(runs[-1].id)
        system.client.stop_run(runs[-1].id)

    assert {system.finish(run).status for run in runs} == {api.RUN_STATUS_STOPPED}
    until(lambda: system.client.get_fleet("local").instances[0].job_count == 0)


def test_a_stop_reaches_the_whole_tree_and_kills_what_ignores_it(system):
    polite = "trap 'echo goodbye; exit' TERM; echo polite $$; while :; do sleep 0.05; done"
    stubborn = "trap '' TERM; echo stubborn $$; while :; do sleep 0.05; done"
    spec = task('setsid sh -c "$A" 2>/dev/null &', '(sh -c "$B" &)', "sleep 1000")
    spec.env.update(A=polite, B=stubborn)
    spec.stop_duration.FromSeconds(5)
    run = system.start(spec)
    until(lambda: system.log(run).count(b"\n") == 2)
    pids = [int(line.split()[1]) for line in system.log(run).splitlines()]

    assert system.client.stop_run(run.id).status == api.RUN_STATUS_STOPPING
    run = system.finish(run)

    assert run.status == api.RUN_STATUS_STOPPED
    assert last_attempt(run).reason == api.ATTEMPT_REASON_STOPPED_BY_USER
    assert b"goodbye\n" in system.log(run)
    assert not any(map(is_alive, pids))
    assert run.duration.ToTimedelta() >= timedelta(seconds=5)
    assert_cost_is_right(system, run)


def test_an_abort_cuts_a_stop_short(system):
    spec = task("trap 'echo ignored' TERM", "echo ready", "while :; do sleep 0.05; done")
    spec.stop_duration.FromSeconds(-1)
    run = system.start(spec)
    until_logged(system, run, b"ready")
    system.client.stop_run(run.id)
    until_logged(system, run, b"ignored")

    system.client.stop_run(run.id, abort=True)

    attempt = last_attempt(system.finish(run))
    assert (attempt.reason, attempt.exit_code) == (api.ATTEMPT_REASON_ABORTED, 137)


def test_max_duration_stops_a_task(system):
    run = system.run(task("sleep 1000", max_duration={"nanos": 300_000_000}))

    assert run.status == api.RUN_STATUS_STOPPED
    assert last_attempt(run).reason == api.ATTEMPT_REASON_MAX_DURATION


def test_a_name_is_taken_while_its_run_is_active_and_then_means_the_newest(system, tmp_path):
    spec = task(gate(tmp_path / "go"))
    first = system.start(spec)
    with pytest.raises(AlreadyExistsError, match="still active"):
        system.client.apply_run(spec)
    (tmp_path / "go").touch()
    system.finish(first)

    second = system.run(spec)

    assert second.id != first.id
    assert system.client.get_run(spec.name).id == second.id
    assert system.client.get_run(first.id).id == first.id


def test_a_request_id_makes_one_run_and_refuses_other_content(system):
    request_id, spec = unique_name("request"), task("true", name="", env={"A": "1", "B": "2"})
    first = system.finish(system.client.apply_run(spec, request_id))

    again = system.client.apply_run(spec, request_id)

    assert (again.id, again.name, again.spec.name) == (first.id, first.name, first.name)
    with pytest.raises(InvalidArgumentError, match="another configuration"):
        system.client.apply_run(task("false", name=""), request_id)


def test_a_run_that_could_never_fit_is_refused_and_leaves_nothing(system):
    spec = task("true", resources={"memory": {"min_gb": 1_000_000}})

    with pytest.raises(FailedPreconditionError, match="No fleet could ever hold"):
        system.client.apply_run(spec)

    assert spec.name not in {run.name for run in system.client.list_runs()}


def test_a_megabyte_of_commands_runs(system):
    run = system.run(task(*[f": {'x' * 100_000}"] * 9, "echo whole"))

    assert system.log(run) == b"whole\n"
