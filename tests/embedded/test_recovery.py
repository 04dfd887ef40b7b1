"""Stopping the server, and starting it after it was not stopped."""

import json
import signal
import subprocess

import pytest

from skerry.home import Credentials, write_credentials
from tests.embedded.homes import SKERRY, is_gone, kill, until
from tests.support.ports import free_ports

pytestmark = pytest.mark.journeys


def start_job(server, folder) -> int:
    """Start a task that never ends, and return its pid."""
    pid_file, task = folder / "job.pid", folder / "task.yml"
    command = f"echo $$ > '{pid_file}'; exec sleep infinity"
    task.write_text(json.dumps({"type": "task", "name": "job", "commands": [command]}))
    server.succeed("apply", "-f", str(task), "-y", "-d")
    return int(until(lambda: pid_file.exists() and pid_file.read_text()))


def test_after_the_supervisor_is_killed_up_spares_the_jobs_and_down_ends_them(server, tmp_path):
    up = ("up", "--detach", "--port", str(free_ports(3)[0]))
    server.succeed(*up)
    job = start_job(server, tmp_path)
    status, token, old = server.status(), server.token(), server.parts()
    shim = old.pop("shim")

    kill(status["pid"])
    assert "its supervisor died" in server.fail("status")
    server.refuse_up(SKERRY_ENVOY="/bin/false")
    server.succeed(*up)

    assert all(is_gone(part["pid"]) for part in old.values())
    assert server.healthy_parts()["shim"]["pid"] == shim["pid"]
    assert server.token() == token
    assert not is_gone(job)

    kill(server.status()["pid"])
    assert server.succeed("down") == "Skerry is down.\n"
    assert is_gone(job)
    assert server.processes() == []


def test_ctrl_c_acts_as_down_and_a_power_cut_is_survived(server, tmp_path):
    server.up()
    status = server.status()
    for pid in [status["pid"], *(part["pid"] for part in status["processes"])]:
        kill(pid)
    assert (server.home / "postgres" / "postmaster.pid").exists()
    write_credentials(server.home, Credentials(status["api"], "no-longer-valid"))

    command = [*SKERRY, "up", "--port", "0"]
    with subprocess.Popen(command, env=server.environment, stdout=subprocess.PIPE) as up:
        try:
            assert b"Skerry is up at" in up.stdout.readline()
            assert server.status()["pid"] == up.pid
            job = start_job(server, tmp_path)
        finally:
            up.send_signal(signal.SIGINT)
            up.communicate()

    assert up.returncode == 0
    assert is_gone(job)
    assert server.processes() == []
    assert "is not up" in server.fail("status")
