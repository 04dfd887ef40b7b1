import os
import shlex
import subprocess
import sys

import pytest

from skerry_agent import processes, termination
from tests.agent.driver import NOW_US, is_alive, kill, start_of, until

# Reports each SIGTERM and carries on.
STUBBORN = "trap 'echo term' TERM; echo $$ ready; while :; do sleep 600 & wait; done"


def test_a_stop_reaches_the_whole_tree_and_waits_for_it(agent):
    attempt_id = agent.start_ready(
        """
        mkfifo up
        sleep 600 & echo $!
        sleep 600 & echo $!; kill -STOP $!
        (setsid env -i sleep 600 >/dev/null 2>&1 & echo $!)
        (setsid bash -c '
            trap "sleep 0.2 && echo saved; exit" TERM; sleep 600 & echo $$ > up; wait' &)
        cat up; echo ready; wait
        """,
        stop_duration_ms=None,
    )
    tree = agent.printed_processes(attempt_id)

    agent.stop(attempt_id)
    state = agent.exited(attempt_id)

    assert (state["cause"], state["exit_code"]) == ("stopped", 143)
    assert len(tree) == 4 and not any(map(is_alive, tree))
    assert agent.output(attempt_id).endswith(b"saved\n")


def test_a_stop_misses_no_child_of_a_job_that_keeps_forking(agent):
    script = "for i in $(seq 300); do sleep 600 & [ $i = 5 ] && echo ready; done; wait"
    for _ in range(10):
        attempt_id = agent.start_ready(script, stop_duration_ms=None)
        agent.stop(attempt_id)
        # A child that missed the signal would keep the attempt running.
        assert agent.exited(attempt_id)["cause"] in ("stopped", "exited")


# What bash does now and then, since it blocks SIGTERM around each fork: it forks with the signal
# on its way, and then dies of it.
_LATE_FORKER = """
import os, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.write(1, b"ready\\n")
while signal.SIGTERM not in signal.sigpending():
    time.sleep(0.005)
sys.stdin.read()
os.fork()
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
time.sleep(600)
"""
LATE_FORKER = shlex.join([sys.executable, "-c", _LATE_FORKER])


@pytest.mark.parametrize(
    "script",
    [f"exec {LATE_FORKER}", f"{LATE_FORKER}; true", f"trap true TERM; {LATE_FORKER} | cat"],
    ids=["the shell", "its child", "a child of a shell with a handler"],
)
def test_a_stop_reaches_the_child_of_a_process_that_forks_with_the_signal_blocked(agent, script):
    attempt_id = agent.start_ready(script, stop_duration_ms=None)

    agent.stop(attempt_id)

    assert agent.exited(attempt_id)["cause"] == "stopped"


def test_following_up_on_such_a_child_spares_a_handler_and_its_clean_up(agent):
    # The forker goes on once the clean-up has begun, which then lasts until the late child is gone.
    attempt_id = agent.start_ready(
        f"""
        mkfifo begun lives
        save() {{ echo term; (exec 3>&-; cat <&5 && echo saved) & exec 3>&-; wait $!; }}
        {LATE_FORKER} <begun 4>lives &
        exec 3>begun 5<lives
        trap save TERM
        echo armed
        wait
        """,
        stop_duration_ms=None,
    )
    agent.await_output(attempt_id, b"armed")

    agent.stop(attempt_id)
    agent.exited(attempt_id)

    assert agent.output(attempt_id).split()[2:] == [b"term", b"saved"]


def test_a_stop_spares_a_clean_up_that_a_handler_leaves_behind(agent):
    attempt_id = agent.start_ready(
        """
        trap '(sleep 0.2 && echo saved) & exit' TERM
        mkfifo never; echo ready; while :; do read -t 0.05 <>never; done
        """,
        stop_duration_ms=None,
    )

    agent.stop(attempt_id)
    agent.exited(attempt_id)

    assert agent.output(attempt_id) == b"ready\nsaved\n"


def test_a_job_that_outlasts_its_grace_is_killed_however_often_the_stop_is_repeated(agent):
    attempt_id = agent.start_ready(STUBBORN, stop_duration_ms=500)

    until(lambda: agent.stop(attempt_id) or agent.states()[attempt_id]["phase"] == "exited")

    state = agent.exited(attempt_id)
    assert (state["cause"], state["exit_code"]) == ("stopped", 137)
    assert agent.output(attempt_id).count(b"term") <= 1  # None, if the job was slow to wake.


def test_an_abort_escalates_a_stop_that_would_never_kill(agent):
    attempt_id = agent.start_ready(STUBBORN, stop_duration_ms=None)
    agent.stop(attempt_id)
    agent.await_output(attempt_id, b"term")
    agent.stop(attempt_id)
    assert agent.states()[attempt_id]["phase"] == "running"

    agent.stop(attempt_id, abort=True)

    state = agent.exited(attempt_id)
    assert (state["cause"], state["exit_code"]) == ("aborted", 137)
    assert agent.output(attempt_id).count(b"term") == 1


def test_a_start_after_its_stop_never_runs(own_agent, tmp_path):
    late, together = (start_of(f"touch {tmp_path}/ran") for _ in range(2))
    own_agent.stop(late["attempt_id"])
    kill(own_agent.shim())
    own_agent.up()

    stop = {"attempt_id": together["attempt_id"], "abort": True}
    assert own_agent.send([late, together], [stop]) == {}

    states = own_agent.states().values()
    assert [(s["cause"], s["started_us"], s["ended_us"]) for s in states] == 2 * [
        ("stopped", None, NOW_US)
    ]
    assert not (tmp_path / "ran").exists()


def test_a_tombstone_lasts_a_day_by_the_control_planes_clock(own_agent):
    day_us = 24 * 3600 * 10**6
    start = start_of("true")
    own_agent.stop(start["attempt_id"])
    own_agent.forget(start["attempt_id"])
    kill(own_agent.shim())
    own_agent.up()

    for now_us in (NOW_US, NOW_US + day_us):
        assert own_agent.send([start], now_us=now_us) == {}
        assert own_agent.states() == {}

    own_agent.send(now_us=NOW_US + day_us + 1)
    assert os.listdir(own_agent.folder / "tombstones") == []


def test_the_runner_enforces_max_duration_with_no_shim(own_agent):
    attempt_id = own_agent.start("sleep 600", max_duration_ms=300)
    kill(own_agent.shim())

    until(lambda: not own_agent.processes())
    own_agent.up()

    state = own_agent.states()[attempt_id]
    assert (state["cause"], state["exit_code"]) == ("max_duration", 143)


def test_the_stop_command_interrupts_every_job_and_tells_the_stream(own_agent):
    polite = own_agent.start_ready("echo $$ ready; sleep 600")
    stubborn = own_agent.start_ready(STUBBORN, stop_duration_ms=200)
    shells = own_agent.printed_processes(polite) + own_agent.printed_processes(stubborn)

    with own_agent.events() as events:
        own_agent.down()
        assert own_agent.processes() == [] and not any(map(is_alive, shells))
        told = {attempt_id: events.exited(attempt_id) for attempt_id in (polite, stubborn)}

    assert [(s["cause"], s["exit_code"]) for s in told.values()] == [
        ("interrupted", 143),
        ("interrupted", 137),
    ]
    assert "Run it again" in told[polite]["message"]
    own_agent.up()
    assert own_agent.states() == told


def test_the_stop_command_needs_no_shim(own_agent):
    supervised = own_agent.start_ready("echo $$ ready; sleep 600")
    orphaned = own_agent.start_ready("echo $$ ready; sleep 600")
    shells = [own_agent.printed_processes(attempt_id)[0] for attempt_id in (supervised, orphaned)]
    kill(own_agent.shim())
    kill(shells[1].parent())

    own_agent.down()

    assert own_agent.processes() == [] and not any(map(is_alive, shells))
    own_agent.up()
    assert [state["cause"] for state in own_agent.states().values()] == 2 * ["interrupted"]


_STOP_WITH_A_STALLED_SCAN = """
import os, subprocess, time
from skerry_agent import processes, termination

job = subprocess.Popen(["sh", "-c", "read go; sleep 600 & echo forked; wait"], stdin=-1, stdout=-1)
scan, clock = processes.scan, time.monotonic

def stalled_scan():
    table, processes.scan = scan(), scan
    os.write(job.stdin.fileno(), b"go\\n")
    job.stdout.readline()
    time.monotonic = lambda: clock() + 1
    return table

processes.scan = stalled_scan
termination.Termination().signal_the_rest()
job.stdout.read()  # It ends only when the late child is gone too.
"""


def test_a_stop_finds_a_child_that_was_forked_while_a_busy_host_stalled_the_scan():
    command = [sys.executable, "-c", _STOP_WITH_A_STALLED_SCAN]

    assert subprocess.run(command, timeout=90).returncode == 0


def test_a_child_that_ends_during_the_freeze_brings_no_second_round(monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as brief:
        seen = processes.look_up(brief.pid)
    tables = iter([[seen]])
    monkeypatch.setattr(processes, "scan", lambda: next(tables, []))
    ending = termination.Termination()

    ending.signal_the_rest()

    assert seen.alive and not ending.is_watching
