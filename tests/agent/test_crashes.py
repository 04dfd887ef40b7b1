import json
import os
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from skerry_agent import protocol
from skerry_agent.journal import Journal
from tests.agent.driver import NOW_US, is_alive, kill, start_of, until

WAITS_FOR_GO = "mkfifo go; echo $PPID ready; cat go; exit 5"
# The last process keeps nothing of the job: not its parent, session, environment or output.
SCATTERED = """
    echo $PPID $$
    sleep 600 & echo $!
    (setsid env -i sleep 600 >/dev/null 2>&1 & echo $!)
    echo ready; wait
"""


def post_without_waiting(connection, starts) -> None:
    body = {"now_us": NOW_US, "starts": starts, "stops": []}
    connection.request("POST", protocol.COMMANDS_PATH, json.dumps(body).encode())


def test_jobs_outlive_the_shim_and_the_forker(own_agent, tmp_path):
    ends_meanwhile = own_agent.start_ready(WAITS_FOR_GO, working_dir=str(tmp_path))
    runs_on = own_agent.start_ready("echo ready; sleep 600")
    (runner,) = own_agent.printed_processes(ends_meanwhile)
    before = own_agent.states()

    kill(own_agent.forker(), own_agent.shim())
    (tmp_path / "go").write_text("unheard")
    until(lambda: not is_alive(runner))
    journaled = Journal(own_agent.attempt_folder(ends_meanwhile)).ending.read()
    own_agent.up()

    after = own_agent.states()
    assert after[runs_on] == before[runs_on]
    ended = after[ends_meanwhile]
    assert (ended["cause"], ended["exit_code"], ended["end_estimated"]) == ("exited", 5, False)
    assert ended["started_us"] == before[ends_meanwhile]["started_us"]
    assert ended["ended_us"] == journaled["ended_us"]
    assert own_agent.output(ends_meanwhile).endswith(b"ready\nunheard")
    own_agent.stop(runs_on)
    assert own_agent.exited(runs_on)["cause"] == "stopped"


def test_each_job_runs_once_wherever_in_a_burst_the_shim_is_killed(own_agent, tmp_path):
    starts = []
    for folders_before_the_kill in (1, 10, 20):
        burst = [start_of(f"echo {len(starts) + n} >> {tmp_path}/runs") for n in range(20)]
        wanted = len(starts) + folders_before_the_kill
        starts += burst
        victims = [own_agent.shim(), own_agent.forker()][: 1 + folders_before_the_kill // 20]
        with own_agent.connect() as connection:
            post_without_waiting(connection, burst)
            until(lambda n=wanted: len(os.listdir(own_agent.folder / "attempts")) >= n)
            kill(*victims)
        own_agent.up()
        assert own_agent.send(burst) == {}

    with own_agent.events() as events:
        assert {events.exited(start["attempt_id"])["exit_code"] for start in starts} == {0}
    assert sorted(map(int, (tmp_path / "runs").read_text().split())) == list(range(len(starts)))


@pytest.mark.parametrize("fate", ["resumes", "dies", "dies with the shim"])
def test_a_start_that_is_waiting_in_the_forker_runs_once(own_agent, tmp_path, fate):
    start = start_of(f"echo ran >> {tmp_path}/runs")
    forker = own_agent.forker()
    forker.suspend()
    with own_agent.connect() as first, ThreadPoolExecutor() as pool:
        post_without_waiting(first, [start])
        until((own_agent.attempt_folder(start["attempt_id"]) / "runner.sock").exists)
        own_agent.host()
        if fate != "dies":
            kill(own_agent.shim())
        if fate != "resumes":
            kill(forker)
        own_agent.up()
        repeated = pool.submit(own_agent.send, [start])
        if fate == "resumes":
            forker.resume()
        assert repeated.result() == {}

    assert own_agent.exited(start["attempt_id"])["exit_code"] == 0
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_stop_that_the_runner_never_heard_is_delivered_by_the_next_shim(own_agent):
    attempt_id = own_agent.start_ready("echo ready; sleep 600")
    kill(own_agent.shim())
    Journal(own_agent.attempt_folder(attempt_id)).stop.write({"abort": True, "ordered_us": NOW_US})

    own_agent.up()

    assert own_agent.exited(attempt_id)["cause"] == "aborted"


@pytest.mark.parametrize("shim_dies_too", [False, True])
def test_a_killed_runner_takes_its_job_along_and_no_other(own_agent, shim_dies_too):
    start = start_of(SCATTERED)
    victim, bystander = start["attempt_id"], own_agent.start_ready(SCATTERED)
    own_agent.send([start])
    own_agent.await_output(victim, b"ready")
    runner, shell, *rest = own_agent.printed_processes(victim)
    spared = own_agent.printed_processes(bystander)

    if shim_dies_too:
        kill(own_agent.forker(), own_agent.shim())
        kill(runner)
        kill(shell)
        own_agent.up()
    else:
        kill(runner)
    state = own_agent.exited(victim)

    assert (state["cause"], state["exit_code"], state["end_estimated"]) == (
        "interrupted",
        None,
        True,
    )
    assert state["ended_us"] > state["started_us"] and "was killed" in state["message"]
    assert state["log_size"] == len(own_agent.output(victim))
    assert not any(map(is_alive, [shell, *rest])) and all(map(is_alive, spared))
    assert own_agent.send([start]) == {}
    assert own_agent.states()[victim] == state


@pytest.mark.parametrize("rebooted", [False, True])
def test_a_job_that_vanished_ends_at_its_last_heartbeat_and_a_reused_pid_is_spared(
    own_agent, rebooted
):
    attempt_id = own_agent.start_ready("echo $PPID $$ ready; exec sleep 600")
    job = own_agent.printed_processes(attempt_id)
    kill(own_agent.shim())
    kill(*job)
    journal = Journal(own_agent.attempt_folder(attempt_id))
    heartbeat = journal.heartbeat.read()
    if rebooted:
        journal.anchor.write({**journal.anchor.read(), "boot_id": "an earlier boot"})

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        earlier = heartbeat["shell_birth"] - 1
        journal.heartbeat.write({**heartbeat, "shell_pid": stranger.pid, "shell_birth": earlier})
        own_agent.up()
        state = own_agent.exited(attempt_id)

    assert stranger.returncode == 0
    assert (state["cause"], state["end_estimated"]) == ("interrupted", True)
    assert state["ended_us"] == heartbeat["alive_us"]
    assert ("restarted" in state["message"]) == rebooted


def test_a_damaged_journal_is_never_run_again_and_harms_no_other(own_agent, tmp_path):
    damages = [b"", bytes(4096), os.urandom(4096), None]
    starts = [start_of(f"echo ran >> {tmp_path}/runs") for _ in range(len(damages) + 1)]
    own_agent.send(starts)
    *damaged, intact = (own_agent.exited(start["attempt_id"]) for start in starts)
    kill(own_agent.shim())
    for state, damage in zip(damaged, damages, strict=True):
        path = own_agent.attempt_folder(state["attempt_id"]) / "journal"
        path.unlink() if damage is None else path.write_bytes(damage)

    own_agent.up()
    assert own_agent.send(starts) == {}

    assert own_agent.exited(intact["attempt_id"]) == intact
    for state in damaged:
        after = own_agent.exited(state["attempt_id"])
        assert after["cause"] == "interrupted" and "damaged" in after["message"]
    assert (tmp_path / "runs").read_text() == "ran\n" * len(starts)


def test_a_start_that_the_disk_refuses_is_an_error_and_can_be_repeated(own_agent, tmp_path):
    large = start_of(f"echo ran >> {tmp_path}/runs # {'x' * 100_000}")
    small = start_of("true")
    forker = own_agent.forker()
    forker.rlimit(resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))

    errors = own_agent.send([large, small])

    assert errors == {large["attempt_id"]: "The host could not record the command: File too large."}
    assert own_agent.exited(small["attempt_id"])["exit_code"] == 0
    assert large["attempt_id"] not in own_agent.states()
    kill(forker)
    assert own_agent.send([large]) == {}
    assert own_agent.exited(large["attempt_id"])["exit_code"] == 0
    assert (tmp_path / "runs").read_text() == "ran\n"
