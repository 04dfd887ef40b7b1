import os
import pwd
import signal
import subprocess

import pytest

from skerry_agent.processes import read_proc
from tests.agent.driver import NOW_US, is_alive, start_of, until


def test_a_job_reports_its_output_exit_code_and_times(agent):
    state, output = agent.run("echo out; echo err >&2; exit 3")

    assert output == b"out\nerr\n"
    started, ended = state.pop("started_us"), state.pop("ended_us")
    assert NOW_US <= started <= ended < NOW_US + 3600 * 10**6
    folder = agent.attempt_folder(state.pop("attempt_id"))
    assert state == {
        "phase": "exited",
        "received_us": NOW_US,
        "exit_code": 3,
        "cause": "exited",
        "message": "",
        "end_estimated": False,
        "log_size": 8,
        "log_acked": 0,
        "labels": None,
        "working_dir": str(folder / "work"),
        "progress": "",
        "health": None,
        "at_gate": False,
    }


@pytest.mark.parametrize(("script", "code"), [("kill -KILL $$", 137), ("kill 0", 143), ("", 0)])
def test_a_signal_shows_in_the_exit_code(agent, script, code):
    state, _ = agent.run(script)
    assert (state["cause"], state["exit_code"]) == ("exited", code)


def test_the_environment_is_the_standard_one_under_the_jobs_own(agent):
    _, output = agent.run("cat /proc/$$/environ; true", env={"A": "é\n=", "LANG": "C"})

    account = pwd.getpwuid(os.getuid())
    assert dict(entry.split("=", 1) for entry in output.decode().split("\0")[:-1]) == {
        "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": account.pw_dir,
        "USER": account.pw_name,
        "LANG": "C",
        "PYTHONUNBUFFERED": "1",
        "A": "é\n=",
        "CUDA_VISIBLE_DEVICES": "",
        "ROCR_VISIBLE_DEVICES": "",
    }


def test_a_job_inherits_nothing_from_whoever_started_the_agent(make_agent):
    agent = make_agent()
    hostile = "trap '' HUP INT USR1 USR2 TERM; umask 077; ulimit -Sn 777; exec 7</dev/null; \"$@\""
    environment = {**os.environ, "SERVER_SECRET": "x"}
    subprocess.run(["bash", "-c", hostile, "-", *agent.command_line("start")], env=environment)

    _, output = agent.run(
        "umask; ulimit -Sn; echo ${SERVER_SECRET:-none}; readlink /proc/self/fd/0\n"
        "ls /proc/self/fd; grep -E 'Sig(Ign|Blk)' /proc/self/status | cut -f2"
    )

    *plain, blocked, ignored = output.decode().split()
    assert plain == ["0022", "777", "none", "/dev/null", "0", "1", "2", "3"]
    # The C library keeps the signals from 32 up to SIGRTMIN to itself.
    reserved = sum(1 << number - 1 for number in range(32, signal.SIGRTMIN))
    assert (int(blocked, 16), int(ignored, 16) & ~reserved) == (0, 0)
    assert "SERVER_SECRET" not in agent.shim().environ()


def test_secrets_reach_no_file_and_no_command_line(agent):
    marker = "marker-" + os.urandom(8).hex()
    running = agent.start_ready("echo $$ ready; sleep 600", env={"TOKEN": marker})
    failed, _ = agent.run("true", env={"TOKEN": marker + "\0", f"A={marker}": ""})

    (shell,) = agent.printed_processes(running)
    assert shell.environ()["TOKEN"] == marker
    assert marker not in failed["message"]
    lines = [read_proc(process.pid, "cmdline") for process in [shell, *agent.processes()]]
    assert lines[0] and marker.encode() not in b" ".join(lines)
    until(lambda: not os.listdir(agent.folder / "trash"))
    files = [path for path in agent.folder.rglob("*") if path.is_file()]
    assert not any(marker.encode() in path.read_bytes() for path in files)


def test_a_script_may_be_larger_than_an_argument(agent):
    _, output = agent.run(f"# {'x' * (1 << 20)}\necho done")
    assert output == b"done\n"


def test_a_fresh_working_folder_goes_with_the_attempt_and_a_named_one_stays(agent, tmp_path):
    fresh, output = agent.run("ls -A; pwd")
    named, _ = agent.run("touch made", working_dir=str(tmp_path / "a" / "b"))
    assert os.path.isdir(output.strip())

    agent.forget(fresh["attempt_id"], named["attempt_id"])

    assert not os.path.exists(output.strip())
    assert (tmp_path / "a" / "b" / "made").exists()


@pytest.mark.parametrize(
    ("fields", "hint"),
    [
        ({"working_dir": "relative"}, "Give an absolute path"),
        ({"working_dir": "/dev/null/below"}, "Not a directory"),
        ({"working_dir": "/" + "é" * 5000}, "Set working_dir"),
        ({"working_dir": "/a\0b"}, "not a valid path"),
        ({"env": {"A=B": "c"}}, "Rename it"),
        ({"env": {"A": "\0"}}, "'A' has a NUL"),
        ({"env": {"A": "x" * (4 << 20)}}, "Pass large values in files"),
    ],
)
def test_a_job_that_cannot_start_says_why(agent, fields, hint):
    with agent.events() as events:
        attempt_id = agent.start("true", **fields)
        state = events.exited(attempt_id)

    assert (state["cause"], state["started_us"], state["exit_code"]) == ("start_failed", None, None)
    assert hint in state["message"]
    assert [s["phase"] for s in events.history if s["attempt_id"] == attempt_id] == ["exited"]


def test_leftovers_are_ended_and_the_shells_exit_code_stands(agent, tmp_path):
    attempt_id = agent.start_ready(
        """
        mkfifo up
        (trap 'echo polite; exit' TERM; echo $BASHPID > up; sleep 600 & wait) &
        cat up
        (setsid bash -c 'trap "" TERM; echo $$ > up; exec sleep 600' &)
        cat up
        mkfifo go; echo ready; cat go; exit 7
        """,
        working_dir=str(tmp_path),
    )
    leftovers = agent.printed_processes(attempt_id)

    (tmp_path / "go").write_text("")
    state = agent.exited(attempt_id)

    assert (state["cause"], state["exit_code"]) == ("exited", 7)
    assert len(leftovers) == 2 and not any(map(is_alive, leftovers))
    assert agent.output(attempt_id).endswith(b"polite\n")


def test_a_repeated_start_runs_once_even_after_forget(agent, tmp_path):
    start = start_of(f"echo ran >> {tmp_path}/runs")

    assert agent.send([start, start]) == {}
    state = agent.exited(start["attempt_id"])
    assert agent.send([start]) == {}
    assert agent.states()[start["attempt_id"]] == state
    agent.forget(start["attempt_id"])
    assert agent.send([start]) == {}
    agent.stop(start["attempt_id"])

    assert start["attempt_id"] not in agent.states()
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_forget_leaves_a_running_attempt_alone(agent):
    attempt_id = agent.start_ready("echo ready; sleep 600")
    agent.forget(attempt_id)
    assert agent.states()[attempt_id]["phase"] == "running"


def test_descriptors_processes_and_disk_return_to_where_they_began(own_agent):
    def footprint():
        return (
            own_agent.shim().num_fds(),
            own_agent.forker().num_fds(),
            len(own_agent.shim().children(recursive=True)),
            sorted(name for _, dirs, files in os.walk(own_agent.folder) for name in dirs + files),
        )

    own_agent.forget(own_agent.run("true")[0]["attempt_id"])
    until(lambda: not os.listdir(own_agent.folder / "trash") and footprint()[2] == 1)
    shim_descriptors, forker_descriptors, *before = footprint()

    starts = [start_of("echo hello; mkdir -p a/b; touch a/b/c") for _ in range(100)]
    with own_agent.events() as events:
        assert own_agent.send(starts) == {}
        assert {events.exited(start["attempt_id"])["exit_code"] for start in starts} == {0}
    own_agent.forget(*events.states)

    until(lambda: own_agent.shim().num_fds() <= shim_descriptors)
    until(lambda: own_agent.forker().num_fds() <= forker_descriptors)
    # The first tombstone's file has been sealed meanwhile.
    before[-1] = sorted([*before[-1], str(NOW_US)])
    until(lambda: list(footprint()[2:]) == before)
    assert own_agent.states() == {}
    assert own_agent.shim().memory_info().rss <= 30 << 20
