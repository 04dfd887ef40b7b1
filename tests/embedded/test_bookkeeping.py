"""The supervisor's rules for restarts, logs and telling its own processes from others."""

import os
import signal
import subprocess
import sys

from skerry_embedded import logs, processes
from skerry_embedded.envoy.program import find_program
from skerry_embedded.layout import Home
from skerry_embedded.processes import Process
from skerry_embedded.state import PartState, State
from skerry_embedded.supervisor import restart_delay
from tests.embedded.homes import until

IDLER = [sys.executable, "-c", "import sys; sys.stdin.read()"]


def test_the_first_restart_is_at_once_and_later_ones_back_off():
    delays = [restart_delay(deaths) for deaths in (1, 2, 3, 4, 8, 100_000)]
    assert delays == [0, 0.25, 0.5, 1, 10, 10]


def test_a_full_log_is_trimmed_under_its_writer(tmp_path):
    log = tmp_path / "runs.log"
    with log.open("ab", buffering=0) as writer:
        writer.write(b"x" * 2 * logs.LIMIT_BYTES + b"before\n")
        logs.trim(log)
        writer.write(b"after\n")

    older = (tmp_path / "runs.log.1").read_bytes()
    assert len(older) == logs.LIMIT_BYTES
    assert older.endswith(b"before\n")
    assert log.read_bytes() == b"after\n"


def test_down_spares_a_stranger_that_has_a_recorded_pid(server):
    home = Home(server.home)
    home.create()
    with subprocess.Popen(IDLER, stdin=subprocess.PIPE) as stranger:
        before_reboot = Process(stranger.pid, "another-boot/1")
        State(before_reboot, True, {"runs": PartState(before_reboot)}).save(home)

        assert "is not up" in server.fail("status")
        assert "is not up" in server.succeed("down")
        assert stranger.poll() is None


def test_a_process_that_ignores_the_request_is_killed():
    with subprocess.Popen(IDLER, stdin=subprocess.PIPE) as child:
        process = until(lambda: Process.find(child.pid))
        processes.end([process], signal.SIGWINCH, patience=0)
        assert not process.is_alive()
    assert child.returncode == -signal.SIGKILL


def test_a_native_envoy_on_the_path_wins_over_a_script(tmp_path, monkeypatch):
    for folder, content in (("script", b"#!/bin/sh\n"), ("native", b"\x7fELF")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "envoy").write_bytes(content)
        (tmp_path / folder / "envoy").chmod(0o755)
    monkeypatch.delenv("SKERRY_ENVOY", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}/script{os.pathsep}{tmp_path}/native")

    assert find_program() == tmp_path / "native" / "envoy"
